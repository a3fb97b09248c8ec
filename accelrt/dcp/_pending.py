"""This process's latest background save, which a later save or load must not overtake."""

import os
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

_latest: "tuple[str, Future[Any]] | None" = None


def follow(folder: Path, future: "Future[Any]") -> "list[Future[Any]]":
    """Make it the latest. Returns what it must wait for."""
    global _latest
    earlier, _latest = _latest, (os.path.realpath(folder), future)
    return [] if earlier is None else [earlier[1]]


def wait_for_save(folder: Path | None = None) -> None:
    """For one to that folder, or else to any. Its failure is left to its own future."""
    if (latest := _latest) is not None and (folder is None or latest[0] == os.path.realpath(folder)):
        wait([latest[1]])


def _forget() -> None:
    global _latest
    _latest = None


os.register_at_fork(after_in_child=_forget)
