# Open the descriptors of a File. It is compiled so that no interrupt can come between a descriptor and its owner.

from libc.errno cimport EINVAL, EISDIR, ENOSYS, EOPNOTSUPP, EPERM, ESPIPE, ESTALE

import os
import stat


cdef extern from "<sys/ioctl.h>":
    int ioctl(int descriptor, unsigned long request, ...)

cdef extern from "<linux/fs.h>":
    const unsigned long FS_IOC_GETVERSION

# Truncation waits until the file is known to be usable, and O_APPEND would ignore offsets.
cdef dict MODES = {
    "r": os.O_RDONLY,
    "r+": os.O_RDWR,
    "w": os.O_WRONLY | os.O_CREAT,
    "w+": os.O_RDWR | os.O_CREAT,
    "a+": os.O_RDWR | os.O_CREAT,
}

# How a file system says that it can only replace a file as it is opened, as object stores do.
cdef tuple ONLY_REPLACES = (ENOSYS, EOPNOTSUPP, EPERM, EINVAL)


cdef object named(object error, object path):
    """Name the file in the failure of a call that was given only its descriptor."""
    if isinstance(error, OSError) and error.errno is not None and error.filename is None:
        error.filename = path
    return error


cdef str plain_mode(str mode):
    plain = mode.replace("b", "", 1)
    if plain not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    return plain


cdef int open_descriptor(object path, object flags) except -1:
    try:
        descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)  # or a FIFO would wait for its other end
    except BlockingIOError:  # another process has a lease, and has been told to give it up
        descriptor = os.open(path, flags | os.O_NOCTTY, 0o666)
    try:
        kind = os.fstat(descriptor).st_mode
        if stat.S_ISDIR(kind):
            raise OSError(EISDIR, os.strerror(EISDIR))
        if stat.S_ISFIFO(kind):
            raise OSError(ESPIPE, "a pipe has no offsets")
        os.set_blocking(descriptor, True)
    except BaseException as error:
        os.close(descriptor)
        raise named(error, path)
    return descriptor


cdef int open_in_mode(object path, str mode) except -1:
    """It empties an existing file only if the file system will not open it otherwise."""
    try:
        return open_descriptor(path, MODES[mode])
    except OSError as error:
        if not mode.startswith("w") or error.errno not in ONLY_REPLACES:
            raise
    return open_descriptor(path, MODES[mode] | os.O_TRUNC)


cdef int open_direct(object path, str mode, int beside) except -1:
    """A second descriptor of the file `beside`, with O_DIRECT."""
    try:
        descriptor = open_descriptor(path, MODES[mode] & ~os.O_CREAT | os.O_DIRECT)
    except OSError as error:
        if error.errno != EINVAL:
            raise
        raise OSError(EINVAL, "its file system refuses O_DIRECT: leave out direct=True", path) from None
    try:
        if not os.path.sameopenfile(descriptor, beside):
            raise OSError(ESTALE, "the file was replaced while it was being opened")
    except BaseException as error:
        os.close(descriptor)
        raise named(error, path)
    return descriptor


cdef int reopen_direct(object path, str mode, int descriptor) except -1:
    """As open_direct, though the file may have been renamed since it was opened."""
    itself = f"/proc/self/fd/{descriptor}"
    try:
        return open_direct(itself if os.path.exists(itself) else path, mode, descriptor)
    except OSError as error:
        error.filename = path
        raise


cdef int replace_by_opening(object path, str mode, int descriptor) except -1:
    reopened = open_descriptor(path, MODES[mode] | os.O_TRUNC)
    try:
        return os.dup2(reopened, descriptor, inheritable=False)
    finally:
        os.close(reopened)


cdef int empty_if_regular(object path, str mode, int descriptor) except -1:
    facts = None
    try:
        facts = os.fstat(descriptor)
        if stat.S_ISREG(facts.st_mode):
            os.ftruncate(descriptor, 0)
    except OSError as error:
        if facts is None or error.errno not in ONLY_REPLACES:
            raise named(error, path)
        if facts.st_size:
            replace_by_opening(path, mode, descriptor)
    return 0


cdef tuple lasting_identity(int descriptor):
    """A removed file's inode is soon reused, and then has another generation. Not every file system gives that."""
    cdef long generation = 0
    facts = os.fstat(descriptor)
    if ioctl(descriptor, FS_IOC_GETVERSION, &generation) == 0:
        return facts.st_ino, generation
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


cdef object present_name(int descriptor, object path):
    """An absolute path of the open file, though that may have been renamed, or the current folder changed."""
    for name in (os.path.abspath(path), os.path.realpath(f"/proc/self/fd/{descriptor}")):
        if os.path.exists(name) and os.path.samestat(os.stat(name), os.fstat(descriptor)):
            return name
    raise OSError(ESTALE, "the file has been removed or replaced since it was opened, so it cannot be opened again")


def size_of(descriptor):
    facts = os.fstat(descriptor)
    return os.lseek(descriptor, 0, os.SEEK_END) if stat.S_ISBLK(facts.st_mode) else facts.st_size
