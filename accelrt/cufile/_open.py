"""Open the descriptors of a File."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

# Truncation waits until the file is known to be usable, and O_APPEND would ignore offsets.
MODES = {
    "r": os.O_RDONLY,
    "r+": os.O_RDWR,
    "w": os.O_WRONLY | os.O_CREAT,
    "w+": os.O_RDWR | os.O_CREAT,
    "a+": os.O_RDWR | os.O_CREAT,
}

# How a file system says that it can only replace a file as it is opened, as object stores do.
_ONLY_REPLACES = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EINVAL)


@contextmanager
def naming(path: str | bytes) -> Iterator[None]:
    """Name the file in the failure of a call that was given only its descriptor."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = path
        raise


def plain_mode(mode: str) -> str:
    plain = mode.replace("b", "", 1)
    if plain not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    return plain


def open_descriptor(path: str | bytes, flags: int) -> int:
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)  # or a FIFO would wait for its other end
    try:
        kind = os.fstat(descriptor).st_mode
        if stat.S_ISDIR(kind):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        if stat.S_ISFIFO(kind):
            raise OSError(errno.ESPIPE, "a pipe has no offsets", path)
        os.set_blocking(descriptor, True)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def open_in_mode(path: str | bytes, mode: str) -> int:
    """It empties an existing file only if the file system will not open it otherwise."""
    try:
        return open_descriptor(path, MODES[mode])
    except OSError as error:
        if not mode.startswith("w") or error.errno not in _ONLY_REPLACES:
            raise
    return open_descriptor(path, MODES[mode] | os.O_TRUNC)


def open_direct(path: str | bytes, flags: int, beside: int) -> int:
    """A second descriptor of the file `beside`, with O_DIRECT."""
    try:
        descriptor = open_descriptor(path, flags & ~os.O_CREAT | os.O_DIRECT)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise OSError(errno.EINVAL, "its file system refuses O_DIRECT: leave out direct=True", path) from None
    if not os.path.sameopenfile(descriptor, beside):
        os.close(descriptor)
        raise OSError(errno.ESTALE, "the file was replaced while it was being opened", path)
    return descriptor


def reopen_direct(path: str | bytes, flags: int, descriptor: int) -> int:
    """As open_direct, though the file may have been renamed since it was opened."""
    itself = f"/proc/self/fd/{descriptor}"
    try:
        return open_direct(itself if os.path.exists(itself) else path, flags, descriptor)
    except OSError as error:
        error.filename = path
        raise


def empty_if_regular(path: str | bytes, flags: int, descriptor: int) -> None:
    with naming(path):
        facts = os.fstat(descriptor)
        if not stat.S_ISREG(facts.st_mode):
            return
        try:
            os.ftruncate(descriptor, 0)
        except OSError as error:
            if error.errno not in _ONLY_REPLACES:
                raise
            if facts.st_size:
                _reopen(path, flags | os.O_TRUNC, descriptor)


def _reopen(path: str | bytes, flags: int, descriptor: int) -> None:
    reopened = open_descriptor(path, flags)
    try:
        os.dup2(reopened, descriptor, inheritable=False)
    finally:
        os.close(reopened)


def size_of(descriptor: int) -> int:
    facts = os.fstat(descriptor)
    return os.lseek(descriptor, 0, os.SEEK_END) if stat.S_ISBLK(facts.st_mode) else facts.st_size
