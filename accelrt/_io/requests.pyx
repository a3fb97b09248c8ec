"""The requests of one call: checked now, and run together, at once or in the background."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT32_MAX, uintptr_t
from libc.stdlib cimport free, malloc

from accelrt._core.neuron_memory cimport (
    TRANSFER,
    NeuronMemory,
    Touch,
    await_work,
    book,
    end_booking,
    sort_footprint,
    use_tensor,
)
from accelrt._core.resource cimport Handle, enter, leave, leave_unless_last
from accelrt._core.signals cimport Watch
from accelrt._core.span cimport HOST, READABLE, WRITABLE
from accelrt._core.status cimport check, exception_for, first_failure
from accelrt._core.threads cimport Py_IsFinalizing
from accelrt._io.devices cimport devices, may_be_in_use, take
from accelrt._io.engines.paths cimport paths_engine, withdraw_all
from accelrt._io.indexes cimport absolute
from accelrt._io.outcome cimport Outcome, finished, submit_work
from accelrt._io.scheduler cimport abort_job, finish_at_once, is_inherited, run_job, start_job, submit_job
from accelrt._io.state cimport Job, Request
from accelrt._io.transfer cimport admit, admit_path, describe_tensor_transfer, describe_transfer

import os
from concurrent.futures import CancelledError
from operator import index as as_integer

from accelrt._io.future import Future


cdef object io_error(object path, Status status):
    """The exception for a status, which names the file if it is an OSError."""
    error = exception_for(status)
    if isinstance(error, OSError) and error.errno:
        error.filename = path
    return error


cdef Status check_io(object owner, Status status) except -1:
    if status < 0:
        raise io_error(owner.path, status)
    return status


cdef int as_priority(object priority) except? -1:
    if not hasattr(priority, "__index__"):
        raise TypeError(f"priority must be an integer, not {type(priority).__name__}")
    if abs(as_integer(priority)) > INT32_MAX:
        raise OverflowError("priority does not fit in 32 bits")
    return as_integer(priority)


cdef object first_error(list results):
    """The failure to raise, with `results`; or None. A cause comes before a cancellation."""
    errors = [result for result in results if type(result) is not int]
    if not errors:
        return None
    error = min(errors, key=lambda error: isinstance(error, CancelledError))
    error.results = results
    return error


@cython.no_gc_clear
cdef class Requests(Submitted):
    """It holds its buffers, and keeps its files open, until it is over."""

    cdef int begin(self, object queue, Scheduler* scheduler, bint write, object priority) except -1:
        self.noticed.job.write, self.noticed.job.priority = write, as_priority(priority)
        self.queue, self.buffers, self.files, self.device = queue, [], [], HOST
        check(enter(&scheduler.resource))
        self.scheduler = scheduler
        return 0

    cdef int make_room(self, int64_t capacity) except -1:
        self.noticed.job.requests = <Request*>malloc(sizeof(Request) * (capacity + 1))
        if self.noticed.job.requests == NULL:
            raise MemoryError
        return 0

    cdef int use_file(self, object owner, FileState* file) except -1:
        if file == self.last_file:
            return 0
        if self.files and self.file_set is None:
            self.file_set = {<uintptr_t>self.last_file}
        if self.file_set is None or <uintptr_t>file not in self.file_set:
            check(enter(&file.resource))
            self.files.append(owner)
            self.first_path = self.first_path or owner.path
            if self.file_set is not None:
                self.file_set.add(<uintptr_t>file)
        self.last_file = file
        return 0

    cdef const char* use_path(self, object path) except NULL:
        cdef bytes encoded
        if self.paths is None:
            self.paths = {}
        try:
            path = os.fspath(path)
        except TypeError:
            raise TypeError(f"file must be a cufile.File or a path, not {type(path).__name__}") from None
        encoded = self.paths.get(path)
        if encoded is None:
            encoded = self.paths[path] = absolute(path)
        return encoded

    cdef int add(self, FileState* file, const char* path, buf, offset, size, buf_offset) except -1:
        cdef Job* job = &self.noticed.job
        cdef Request* request = &job.requests[job.count]
        if isinstance(buf, NeuronMemory):
            describe_tensor_transfer(&request.transfer, <NeuronMemory>buf, offset, size, buf_offset, job.write)
            owner = use_tensor(<NeuronMemory>buf)
            self.footprint.count += 1
        else:
            owner = self.take_array(&request.transfer, buf, offset, size, buf_offset)
        request.file, request.path, request.transfer.direct = file, path, self.direct
        check(admit(file, &request.transfer) if file != NULL else admit_path(&request.transfer))
        request.engine = request.transfer.engine if file != NULL else &paths_engine
        if request.transfer.device >= 0:
            self.device = request.transfer.device
        self.buffers.append(owner)
        job.count += 1
        return 0

    cdef object take_array(self, Transfer* transfer, buf, offset, size, buf_offset):
        """Describe its transfer, note what that has to wait for, and return what keeps its memory."""
        cdef bint write = self.noticed.job.write
        cdef Span span
        owner = take(buf, &span, READABLE if write else WRITABLE, "buf")
        describe_transfer(transfer, &span, offset, size, buf_offset, write)
        self.follow_users(owner, &span)
        return owner

    cdef int follow_users(self, object owner, const Span* span) except -1:
        if self.stream is None and self.after is None and may_be_in_use(owner, span):
            if self.awaited is None:
                self.awaited = devices().new_awaited()
            self.awaited.add(owner, span)
        return 0

    cdef int add_entry(self, FileState* file, const char* path, object entry, Py_ssize_t start) except -1:
        """`entry` has buf and offset from `start`, and then perhaps size and buf_offset."""
        cdef Py_ssize_t length = len(entry) - start
        size = entry[start + 2] if length > 2 else None
        return self.add(file, path, entry[start], entry[start + 1], size, entry[start + 3] if length > 3 else 0)

    cdef int refuse(self, object error) except -1:
        """Give up on a request that was being added, and say which it was."""
        self.let_go()
        if type(error) in (OverflowError, TypeError, ValueError) and not self.single:
            raise type(error)(f"request {self.noticed.job.count}: {error}") from None
        raise error

    cdef int gather_waits(self) except -1:
        if self.stream is None and self.after is None:
            return 0
        self.awaited = devices().new_awaited()
        return self.awaited.add_named(self.stream, self.after, self.device)

    cdef list results(self):
        """The count or the exception of each request."""
        cdef Job* job = &self.noticed.job
        cdef list results = []
        cdef dict names = None
        cdef Request* request
        cdef int64_t index
        for index in range(job.count):
            request = &job.requests[index]
            if request.transfer.result >= 0:
                results.append(request.transfer.result)
            elif request.file != NULL:
                results.append(io_error((<object>request.file.owner).path, request.transfer.result))
            else:
                names = names or {encoded: given for given, encoded in self.paths.items()}
                results.append(io_error(names[<bytes>request.path], request.transfer.result))
        return results

    cdef object run(self):
        cdef Watch watch = Watch(0)
        cdef Status status
        try:
            self.gather_waits()
            if self.awaited is not None:
                self.awaited.wait()
            if self.footprint.count:
                self.follow_transfers()
            with nogil:
                status = start_job(&self.noticed.job) or run_job(self.scheduler, &self.noticed.job, &watch)
            check(status)
            results = self.results()
        finally:
            status = self.let_go()
        if (error := first_error(results)) is not None:
            raise error
        if status < 0:
            raise self.closing_error(status)
        return results

    cdef int follow_transfers(self) except -1:
        """Find its footprint on Neuron tensors, and wait for the submitted transfers that conflict with it."""
        cdef Job* job = &self.noticed.job
        cdef Touch* touch = <Touch*>PyMem_Malloc(self.footprint.count * sizeof(Touch))
        cdef const Transfer* transfer
        cdef int64_t index
        if touch == NULL:
            raise MemoryError
        self.footprint.touches, self.footprint.written = touch, 0 if job.write else self.footprint.count
        for index in range(job.count):
            transfer = &job.requests[index].transfer
            if transfer.tensor != NULL:
                touch.start = transfer.tensor.place + <uintptr_t>transfer.ptr
                touch.end = touch.start + transfer.size
                touch += 1
        with nogil:
            sort_footprint(&self.footprint)
            await_work(&self.footprint, TRANSFER)
        return 0

    cdef object submit(self):
        cdef Job* job = &self.noticed.job
        cdef bint held, is_done
        cdef Status status
        try:
            self.gather_waits()
            if self.awaited is not None and not self.awaited.pin():
                self.awaited = None
            held = self.awaited is not None
            with nogil:
                status = start_job(job)
                is_done = status == 0 and not held and finish_at_once(self.scheduler, job)
            check(status)
            if self.footprint.count:
                self.follow_transfers()
                book(&job.booking, &self.footprint, TRANSFER)
        except BaseException:
            self.let_go()
            raise
        future = Outcome.__new__(Future)
        return finished(future, self) if is_done else submit_work(future, self, self.scheduler, "transfer")

    cdef Status start(self) noexcept:
        cdef Awaited awaited = self.awaited
        cdef bint held = awaited is not None
        with nogil:
            return awaited.submit(&self.noticed.job) if held else submit_job(&self.noticed.job, False)

    cdef bint stop(self, bint only_unstarted) noexcept:
        cdef Awaited awaited
        with cython.critical_section(self):
            awaited = self.awaited
        cdef bint held = awaited is not None and not is_inherited(&self.noticed.job)
        with nogil:
            return (held and awaited.withdraw()) or abort_job(&self.noticed.job, only_unstarted)

    cdef object result(self):
        cdef Awaited awaited
        with cython.critical_section(self):
            files, awaited = self.files, self.awaited  # another thread may let go of them meanwhile
        if files is None:
            return None
        results = self.results()
        if awaited is not None:
            awaited.finish()
        return first_error(results) or (results[0] if self.single else results)

    cdef object closing_error(self, Status status):
        return io_error(self.first_path, status)

    cdef Status let_go(self) noexcept:
        """A failure is that of closing a file whose last user this was."""
        cdef Scheduler* scheduler
        cdef list files
        cdef Handle owner
        cdef Status status = 0
        with cython.critical_section(self):
            scheduler, files, _awaited = self.scheduler, self.files, self.awaited
            self.scheduler, self.files, self.awaited = NULL, None, None
        if scheduler == NULL:
            return 0
        self.buffers = self.stream = self.after = None
        if self.footprint.touches != NULL:
            end_booking(&self.noticed.job.booking)  # if it was never submitted
        if self.noticed.job.claims.items != NULL or self.noticed.job.is_paged:
            withdraw_all(&self.noticed.job.claims)
        for owner in files:
            if not leave_unless_last(owner.resource):
                with nogil:
                    status = first_failure(status, leave(owner.resource, 0))
        if not leave_unless_last(&scheduler.resource):
            with nogil:
                leave(&scheduler.resource, 0)
        return status

    def __dealloc__(self):
        if not Py_IsFinalizing():
            self.let_go()
            free(self.noticed.job.requests)
            PyMem_Free(self.footprint.touches)
