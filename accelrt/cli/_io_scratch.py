"""The files that `accelrt bench io` works on: the user's, which is only read, or scratch files of its own."""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from accelrt.cli._text import size_text

_CHUNK = 4 << 20


def _noise(size: int) -> Iterator[memoryview]:
    """No two chunks are alike, so a block from the wrong place is never taken for the right one."""
    words = np.random.default_rng().integers(1 << 63, size=-(-min(size, _CHUNK) // 8))
    return ((words + number).view("uint8").data for number in count())


def _require_room(folder: Path, nbytes: int) -> None:
    total, _, free = shutil.disk_usage(folder)
    if total and free < nbytes:  # some file systems report no sizes
        reason = f"the scratch files need {size_text(nbytes)} and {size_text(free)} is free: lower --size or --files"
        raise OSError(errno.ENOSPC, reason, str(folder))


@contextmanager
def files_for(path: Path, file_count: int, size: int, writing_flag: str | None) -> Iterator[list[Path]]:
    if os.path.lexists(path) and not path.is_dir():
        if writing_flag:
            raise FileExistsError(errno.EEXIST, f"{writing_flag} never overwrites a file: pass a folder", str(path))
        if file_count > 1:
            raise NotADirectoryError(errno.ENOTDIR, "--files makes scratch files: pass a folder", str(path))
        yield [path]
        return
    parent = path if path.is_dir() else path.parent
    _require_room(parent, file_count * size)
    with TemporaryDirectory(dir=parent, prefix="accelrt-bench-") as folder:
        paths, chunks = [Path(folder, f"{number}.bin") for number in range(file_count)], _noise(size)
        for each in paths:
            with each.open("xb") as file:
                for start in range(0, size, _CHUNK):
                    file.write(next(chunks)[: size - start])
                file.flush()
                os.fsync(file.fileno())
        yield paths


def bring_into_cache(paths: Sequence[Path]) -> None:
    chunk = bytearray(_CHUNK)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(chunk):
                pass
