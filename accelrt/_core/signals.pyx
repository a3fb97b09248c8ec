"""The slow path of signals.pxd."""

from cpython.exc cimport PyErr_CheckSignals
from posix.unistd cimport getpid

from accelrt._core.status cimport stash_exception


cdef extern from "<sys/syscall.h>" nogil:
    enum:
        SYS_gettid
    long syscall(long number)


cdef Status check_signals() noexcept with gil:
    try:
        return PyErr_CheckSignals()
    except BaseException as error:
        return stash_exception(error)


cdef Status run_signal_handlers() noexcept nogil:
    """Python runs handlers on the main thread alone, so no other waits for the GIL."""
    return check_signals() if syscall(SYS_gettid) == getpid() else 0
