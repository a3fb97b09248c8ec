"""Transfers that are checked now and run together, at once or in the background."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from accelrt._core.resource cimport enter, leave
from accelrt._core.signals cimport Watch
from accelrt._core.span cimport READABLE, WRITABLE, Span
from accelrt._core.status cimport check, exception_for
from accelrt._core.threads cimport Py_IsFinalizing
from accelrt.cuda._operand cimport take
from accelrt.cuda._waits cimport may_be_in_use
from accelrt.cufile._transfer cimport admit, describe_transfer, transfer_all


cdef object io_error(object owner, Status status):
    """The exception for a status, which names the file if it is an OSError."""
    error = exception_for(status)
    if isinstance(error, OSError) and error.errno:
        error.filename = owner.path
    return error


cdef Status check_io(object owner, Status status) except -1:
    if status < 0:
        raise io_error(owner, status)
    return status


cdef Requests requests_for(object owner, FileState* file, Py_ssize_t capacity):
    cdef Requests requests = Requests.__new__(Requests)
    requests.items = <Transfer*>PyMem_Malloc(sizeof(Transfer) * (capacity + 1))
    if requests.items == NULL:
        raise MemoryError
    check(enter(&file.resource))
    requests.owner, requests.file, requests.buffers = owner, file, []
    return requests


cdef Requests gather(object owner, FileState* file, object requests, object stream, bint write):
    cdef tuple entries = tuple(requests)
    cdef Requests gathered = requests_for(owner, file, len(entries))
    cdef Py_ssize_t length
    for entry in entries:
        length = len(entry) if isinstance(entry, (tuple, list)) else 0
        try:
            if not 2 <= length <= 4:
                raise TypeError("it must be (buf, offset), which size and buf_offset may follow")
            gathered.add(
                entry[0], entry[1], entry[2] if length > 2 else None, entry[3] if length > 3 else 0, stream, write
            )
        except BaseException as error:
            gathered.finish()
            if type(error) in (OverflowError, TypeError, ValueError):
                raise type(error)(f"request {gathered.count}: {error}") from None
            raise
    return gathered


@cython.final
@cython.no_gc_clear
cdef class Requests:
    """It holds its buffers, and keeps its file open, until it has run."""

    cdef int add(self, object buf, object offset, object size, object buf_offset, object stream, bint write) except -1:
        cdef Span span
        owner = take(buf, &span, READABLE if write else WRITABLE, "buf")
        describe_transfer(&self.items[self.count], &span, offset, size, buf_offset, write)
        check(admit(self.file, &self.items[self.count]))
        if may_be_in_use(owner, &span, stream):
            if self.waits is None:
                self.waits = Waits.__new__(Waits)
            self.waits.add(owner, &span, stream)
        self.buffers.append(owner)
        self.count += 1
        return 0

    def run(self):
        cdef Watch watch = Watch(0)
        cdef Status status
        if self.file == NULL:
            raise TypeError("these requests have run")
        try:
            if self.waits is not None:
                self.waits.wait()
            with nogil:
                status = transfer_all(self.file, self.items, self.count, &watch)
        finally:
            closed = self.finish()
        check(status)
        counts = [check_io(self.owner, self.items[index].result) for index in range(self.count)]
        check_io(self.owner, closed)
        return counts

    def run_single(self):
        return self.run()[0]

    cdef object submit(self, bint single):
        from accelrt.cufile._background import executor

        if self.waits is not None:
            self.waits.pin()
        return executor().submit(self.run_single if single else self.run)

    cdef Status finish(self) noexcept:
        cdef FileState* file = self.file
        cdef Status status = 0
        self.file, self.buffers, self.waits = NULL, None, None
        if file != NULL:
            with nogil:
                status = leave(&file.resource, 0)
        return status

    def __dealloc__(self):
        if not Py_IsFinalizing():
            self.finish()
        PyMem_Free(self.items)
