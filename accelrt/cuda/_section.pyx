"""The slow path of _section.pxd, which the first call in each capture takes."""

cimport cython

from accelrt._core.status cimport keep_exception
from accelrt.cuda._capture cimport Capture, capture_on
from accelrt.cuda._ledger cimport Ledger, ledger_of
from accelrt.cuda._memory cimport Memory, allocate


cdef int take_scratch(Section* section, Status number, int64_t nbytes) except -1:
    cdef Ledger ledger = ledger_of(section.stream)
    cdef Capture capture = capture_on(ledger, number)
    cdef Memory memory = None
    with cython.critical_section(capture):
        if capture.workspace is not None and (<Memory>capture.workspace).nbytes == nbytes:
            if (<Memory>capture.workspace).context == section.stream.context:
                memory, capture.workspace = capture.workspace, None
    if memory is None:
        memory = allocate(section.stream.context, nbytes, False)
    capture.held[memory] = ledger
    section.scratch = Scratch(number, memory.ptr, nbytes)
    return 0


cdef Status renew_scratch(Section* section, Status capture, int64_t nbytes) noexcept nogil:
    with gil:
        try:
            return take_scratch(section, capture, nbytes)
        except BaseException as error:
            return keep_exception(error)
