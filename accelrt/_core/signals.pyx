"""The slow path of signals.pxd."""

from cpython.exc cimport PyErr_CheckSignals
from posix.unistd cimport getpid

from accelrt._core.status cimport keep_exception


cdef extern from "<sys/syscall.h>" nogil:
    enum:
        SYS_gettid
    long syscall(long number)


cdef Status run_signal_handlers() noexcept nogil:
    if syscall(SYS_gettid) != getpid():  # Python runs handlers on the main thread alone
        return 0
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            return keep_exception(error)
    return 0
