"""The files that `accelrt bench io` works on: the user's, which is only read, or scratch files of its own."""

import errno
import os
import resource
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from accelrt.cli._text import size_text

_CHUNK = 4 << 20
_OTHER_DESCRIPTORS = 256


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
def _tidying_up_when_told_to_end() -> Iterator[None]:
    """As by `timeout`, a job scheduler or a lost terminal."""
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) is signal.SIG_DFL]
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, lambda received, _: sys.exit(128 + received)))
        yield


def _allow_descriptors(file_count: int) -> None:
    """A direct file takes two."""
    needed, (soft, hard) = 2 * file_count + _OTHER_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)
    if file_count > 1 and needed > hard:
        raise ValueError(f"{file_count} files need {needed} descriptors: lower --files, or raise `ulimit -Hn`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(needed, hard)), hard))


@contextmanager
def files_for(path: Path, file_count: int, size: int, writing_flag: str | None) -> Iterator[list[Path]]:
    if os.path.lexists(path) and not path.is_dir():
        if writing_flag:
            raise FileExistsError(f"{writing_flag} never overwrites a file, and {path} is one: pass a folder")
        if file_count > 1:
            raise NotADirectoryError(f"--files makes scratch files, and {path} is a file: pass a folder")
        yield [path]
        return
    parent = path if path.is_dir() else path.parent
    _require_room(parent, file_count * size)
    _allow_descriptors(file_count)
    with _tidying_up_when_told_to_end(), TemporaryDirectory(dir=parent, prefix="accelrt-bench-") as folder:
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
