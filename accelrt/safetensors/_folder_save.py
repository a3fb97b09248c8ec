"""The steps of a save into a folder that do not depend on the checkpoint's format."""

import errno
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from accelrt._core.scope import Scope, scoped
from accelrt._io.replacement import sync_name
from accelrt.errors import Busy
from accelrt.safetensors._commit import FolderSave, Switch

_MARKER = re.compile(r"\.accelrt-\w+-([0-9a-f]{8})\.tmp")
_ATTEMPTS = 1000  # each of which fails only because another saver has just succeeded


def make_folder(folder: Path, sync: bool) -> None:
    if folder.is_file():
        raise FileExistsError(errno.EEXIST, "this checkpoint needs a folder, and this is a file", str(folder))
    absent = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.resolve().mkdir(parents=True, exist_ok=True)
    for made in absent if sync else ():
        sync_name(made)


def live_tokens(folder: Path) -> set[str]:
    """Of the savers that may still be at work there."""
    return {match[1] for match in map(_MARKER.fullmatch, os.listdir(folder)) if match}


def require_writable(paths: Iterable[Path]) -> None:
    """Of the checkpoint that is to be replaced. A link is itself replaced, and a file may go meanwhile."""
    for path in paths:
        if path.is_file() and not (path.is_symlink() or os.access(path, os.W_OK)) and path.exists():
            raise PermissionError(errno.EACCES, "the checkpoint there is read-only", str(path))


def remove_abandoned(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # it may be another user's
            path.unlink()


def commit(saving: FolderSave, plan: Callable[[Scope], tuple[Switch, Switch | None]], sync: bool) -> None:
    for _ in range(_ATTEMPTS):
        saving.look()
        if scoped(lambda scope: saving.commit(*plan(scope), sync)):
            return
    raise Busy(f"the checkpoint in {saving.path} keeps changing, so this save was not made")
