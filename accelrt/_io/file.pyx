"""A file, and the route by which it reaches device memory."""

cimport cython
from cpython.object cimport PyObject
from libc.errno cimport EINTR, errno
from libc.stdint cimport uintptr_t
from posix.stat cimport fstat, struct_stat
from posix.unistd cimport close

from accelrt._core.arguments cimport as_count
from accelrt._core.neuron_memory cimport NeuronMemory
from accelrt._core.resource cimport HOST_RUNTIME, Resource, close_resource, enter, leave
from accelrt._core.signals cimport Watch
from accelrt._core.span cimport READABLE, WRITABLE, Span
from accelrt._core.status cimport NOT_WRITABLE, check, first_failure, refused, stash_exception, system_failure
from accelrt._io.array_requests cimport RowRequests
from accelrt._io.devices cimport devices, settle, take
from accelrt._io.engines.choice cimport default_scheduler, open_default_scheduler
from accelrt._io.engines.rows cimport close_mappings
from accelrt._io.engines.system_calls cimport has_direct_descriptor, keep_direct_descriptor, system_calls_engine
from accelrt._io.requests cimport check_io
from accelrt._io.state cimport Transfer, main_descriptor
from accelrt._io.transfer cimport describe_tensor_transfer, describe_transfer, file_transfer

import os

from accelrt._core.setup_lock import setup_lock

include "descriptors.pxi"


cdef extern from "<sys/vfs.h>" nogil:
    struct statfs:
        long f_type
    int fstatfs(int descriptor, statfs* facts)

cdef enum:
    FUSE_SUPER_MAGIC = 0x65735546
    TMPFS_MAGIC = 0x01021994


cdef void learn_file_system(FileState* file) noexcept nogil:
    cdef struct_stat facts
    cdef statfs system
    if fstat(file.descriptor, &facts) == 0:
        file.inode = facts.st_ino
    if fstatfs(file.descriptor, &system) == 0:
        file.in_order, file.in_memory = system.f_type == FUSE_SUPER_MAGIC, system.f_type == TMPFS_MAGIC


cdef Status close_descriptor(int descriptor) noexcept nogil:
    if descriptor < 0 or close(descriptor) == 0 or errno == EINTR:
        return 0
    return system_failure(errno)


cdef Status destroy_file(Resource* resource) noexcept nogil:
    cdef FileState* file = <FileState*>resource
    cdef Status status = 0 if file.deregister == NULL else file.deregister(file)
    close_mappings(file)
    status = first_failure(status, close_descriptor(file.direct_descriptor))
    return first_failure(status, close_descriptor(file.descriptor))


cdef Status prepare_late(PyObject* file, int device) noexcept nogil:
    with gil:
        try:
            return (<File>file).prepare(device)
        except BaseException as error:
            return stash_exception(error)


cdef File file_to_write(int descriptor, object path):
    """A File with a copy of a descriptor that has no name yet. Errors call it `path`."""
    cdef File file = File.__new__(File)
    file.set_up(path, "w", "posix")
    open_default_scheduler()
    file.state.descriptor = os.dup(descriptor)
    with nogil:
        learn_file_system(&file.state)
    return file


@cython.final
cdef class File(Handle):
    """File(path, mode="r", backend="auto", device=None, *, direct=False, cached=False)\n--\n
    The file at `path`, read and written at offsets, into and out of any host or device array. Threads may share it.

    `mode` is "r", "r+", "w" or "w+" (which truncate), or "a+" (which creates and keeps).
    `backend` "auto" moves host memory with system calls, and device memory with cuFile where that is direct;
    "cufile" sends everything through cuFile or raises; "posix" never uses it.
    `device` prepares for that device now, and not at the first transfer.
    A large read of what is not in the page cache bypasses it. With `direct` all transfers do, and with `cached` none.
    """

    def __init__(self, path, str mode="r", str backend="auto", device=None, *, bint direct=False, bint cached=False):
        plain = plain_mode(mode)
        if direct and cached:
            raise ValueError("cached=True and direct=True exclude each other")
        if backend not in ("auto", "cufile", "posix"):
            raise ValueError(f"backend must be auto, cufile or posix, not {backend!r}")
        path = os.fspath(path)
        self.set_up(path, mode, backend)
        self.state.keeps_to_cache = cached
        try:
            # Whatever can fail without the file does so before one is created.
            open_default_scheduler()
            if device is not None:
                devices().prepare(device)
            if backend == "cufile":
                devices().open_cufile()
            self.state.descriptor = open_in_mode(path, plain)
            with nogil:
                learn_file_system(&self.state)
            if direct:
                self.state.direct = True
                self.state.direct_descriptor = open_direct(path, plain, self.state.descriptor)
            if backend == "cufile":
                busy_device = devices().force_cufile(self, &self.state)
                device = busy_device if device is None else device
            if device is not None:
                self.choose_route(device)
            if plain.startswith("w"):
                empty_if_regular(path, plain, self.state.descriptor)
        except BaseException:
            self.shut()
            raise
        if backend == "cufile":
            self.state.for_host = self.state.for_devices

    cdef int set_up(self, object path, str mode, str backend) except -1:
        self.begin(&self.state.resource, HOST_RUNTIME, NULL, destroy_file)
        self.path, self.mode, self.backend = path, mode, backend
        self.state.descriptor = self.state.direct_descriptor = -1
        self.state.readable, self.state.writable = plain_mode(mode) != "w", plain_mode(mode) != "r"
        self.state.for_host, self.state.prepare, self.state.owner = &system_calls_engine, prepare_late, <PyObject*>self
        return 0

    cdef int shut(self) except -1:
        cdef Status status
        with nogil:
            status = close_resource(&self.state.resource)
        return <int>check_io(self, status)

    cdef int prepare(self, object device) except -1:
        devices().prepare(device)
        return self.choose_route(device)

    cdef int choose_route(self, object device) except -1:
        """The caller has entered the file, or is its constructor."""
        with setup_lock():
            if self.decided is None:
                self.decided = devices().decide_route(self, &self.state, self.backend, device)
        return 0

    cdef int allow_direct(self) except -1:
        """For a queue's direct requests on a file that was not opened so. The caller has entered the file."""
        if not has_direct_descriptor(&self.state):
            keep_direct_descriptor(&self.state, reopen_direct(self.path, plain_mode(self.mode), self.state.descriptor))
        return 0

    cdef Status transfer(
        self, object buf, object offset, object size, object buf_offset, object stream, bint write
    ) except -1:
        cdef Span span
        cdef Transfer transfer
        cdef Watch watch = Watch(0)
        cdef Status status
        if isinstance(buf, NeuronMemory):
            if stream is not None:
                raise TypeError("stream must be None for a Neuron tensor")
            describe_tensor_transfer(&transfer, <NeuronMemory>buf, offset, size, buf_offset, write)
        else:
            owner = take(buf, &span, READABLE if write else WRITABLE, "buf")
            describe_transfer(&transfer, &span, offset, size, buf_offset, write)
            settle(owner, &span, stream)
        with nogil:
            status = file_transfer(&self.state, &transfer, &watch)
        return status if status >= 0 else check_io(self, status)

    def read(self, buf, offset=0, *, size=None, buf_offset=0, stream=None):
        """Fill `buf` from `offset` in the file, and return the byte count, which is short only at the end of the file.

        `size` and `buf_offset`, in bytes, choose a part of `buf`. It first waits for `stream`; by default, for
        every stream that may still be using `buf`.
        """
        return self.transfer(buf, offset, size, buf_offset, stream, False)

    def write(self, buf, offset=0, *, size=None, buf_offset=0, stream=None):
        """Write all of `buf` at `offset`, or raise. It takes what read() takes, and returns the byte count."""
        return self.transfer(buf, offset, size, buf_offset, stream, True)

    def read_many(self, requests, *, stream=None):
        """Read each (buf, offset), in no set order, and return the counts. It raises only once all have settled.

        A request may go on with size and buf_offset. The exception's `results` has the count or the failure of each.
        """
        return self.gather(requests, False, stream, None, 0).run()

    def write_many(self, requests, *, stream=None):
        """Write each (buf, offset), as read_many reads them."""
        return self.gather(requests, True, stream, None, 0).run()

    def read_rows(self, out, offsets, *, stream=None):
        """Fill each out[i] from offsets[i] in the file, and return the bytes of all. A short row raises EOFError."""
        return self.gather_rows(out, offsets, False, stream, None, 0).run()[0]

    def write_rows(self, x, offsets, *, stream=None):
        """Write each x[i] at offsets[i], and return the bytes of all. Rows that would overlap are refused."""
        return self.gather_rows(x, offsets, True, stream, None, 0).run()[0]

    cdef int begin_requests(self, Requests requests, bint write, stream, after, priority) except -1:
        self.require_open()
        requests.begin(None, default_scheduler, write, priority)
        requests.stream, requests.after = stream, after
        return requests.use_file(self, &self.state)

    cdef Requests gather_rows(self, array, offsets, bint write, stream, after, priority):
        cdef RowRequests requests = RowRequests.__new__(RowRequests)
        try:
            self.begin_requests(requests, write, stream, after, priority)
            requests.add_rows(&self.state, array, offsets)
        except BaseException:
            requests.let_go()
            raise
        return requests

    cdef Requests gather(self, requests, bint write, stream, after, priority):
        cdef tuple entries = tuple(requests)
        cdef Requests gathered = Requests.__new__(Requests)
        gathered.make_room(len(entries))
        self.begin_requests(gathered, write, stream, after, priority)
        try:
            for entry in entries:
                if not isinstance(entry, (tuple, list)) or not 2 <= len(entry) <= 4:
                    raise TypeError("it must be (buf, offset), which size and buf_offset may follow")
                gathered.add_entry(&self.state, NULL, entry, 0)
        except BaseException as error:
            gathered.refuse(error)
        return gathered

    cdef object submit(self, buf, offset, size, buf_offset, bint write, stream, after, priority):
        cdef Requests requests = Requests.__new__(Requests)
        requests.make_room(1)
        self.begin_requests(requests, write, stream, after, priority)
        requests.single = True
        requests.add(&self.state, NULL, buf, offset, size, buf_offset)
        return requests.submit()

    def submit_read(self, buf, offset=0, *, size=None, buf_offset=0, stream=None, after=None, priority=0):
        """Start read() on the default queue, and return a Future. It holds `buf`, and finishes even after close().

        `after` and `priority` are as for Queue.read.
        """
        return self.submit(buf, offset, size, buf_offset, False, stream, after, priority)

    def submit_write(self, buf, offset=0, *, size=None, buf_offset=0, stream=None, after=None, priority=0):
        """Start write(), and return a Future. Leave `buf` unchanged until it is done."""
        return self.submit(buf, offset, size, buf_offset, True, stream, after, priority)

    def submit_read_many(self, requests, *, stream=None, after=None, priority=0):
        """Start read_many(), and return a Future."""
        return self.gather(requests, False, stream, after, priority).submit()

    def submit_write_many(self, requests, *, stream=None, after=None, priority=0):
        """Start write_many(), and return a Future."""
        return self.gather(requests, True, stream, after, priority).submit()

    def submit_read_rows(self, out, offsets, *, stream=None, after=None, priority=0):
        """Start read_rows(), and return a Future. The offsets are copied, so they may change at once."""
        return self.gather_rows(out, offsets, False, stream, after, priority).submit()

    def submit_write_rows(self, x, offsets, *, stream=None, after=None, priority=0):
        """Start write_rows(), and return a Future."""
        return self.gather_rows(x, offsets, True, stream, after, priority).submit()

    cdef object with_descriptor(self, object function, tuple arguments):
        cdef Status status
        check(enter(&self.state.resource))
        try:
            result = function(self.state.descriptor, *arguments)
        except OSError as error:
            raise named(error, self.path)
        finally:
            with nogil:
                status = leave(&self.state.resource, 0)
        check_io(self, status)
        return result

    @property
    def size(self):
        """Its length in bytes, now."""
        return self.with_descriptor(size_of, ())

    def sync(self):
        """Wait until what was written is on the storage."""
        self.with_descriptor(os.fsync, ())

    def truncate(self, size):
        """Cut or extend it to `size` bytes."""
        self.require_open()
        if not self.state.writable:
            check(refused(NOT_WRITABLE))
        self.with_descriptor(os.ftruncate, (as_count(size, "size"),))

    def fileno(self):
        """Its descriptor, which has O_DIRECT if that was asked for."""
        self.require_open()
        return main_descriptor(&self.state)

    @property
    def route(self):
        """How it reaches device memory: "cufile" or "posix". Asking decides that, and may initialise CUDA."""
        self.with_descriptor(lambda descriptor: self.choose_route(None), ())
        return self.decided[0]

    @property
    def route_reason(self):
        """Why it takes that route, whether GPUDirect Storage is active, and how that is known."""
        return self.route and self.decided[1]

    @property
    def handle(self):
        """The CUfileHandle_t, as an integer; or None if its route is not cuFile. Asking decides the route."""
        self.require_open()
        return <uintptr_t>self.state.handle if self.route == "cufile" else None

    def __reduce__(self):
        self.require_open()
        if self.state.writable:
            raise TypeError(f"only a File that is open as 'r' can be pickled, but {self.path!r} is {self.mode!r}")
        path, identity = self.with_descriptor(lambda own: (present_name(own, self.path), lasting_identity(own)), ())
        options = {"direct": self.state.direct, "cached": self.state.keeps_to_cache}
        return reopen, (path, self.mode, self.backend, options, identity)

    def __repr__(self):
        return f"<accelrt.cufile.File {self.path!r}, {'closed' if self.closed else repr(self.mode)}>"


def reopen(path, mode, backend, options, identity):
    """A pickled File. Another file of the same name would give its readers other data."""
    cdef File file = File(path, mode, backend, **options)
    if lasting_identity(file.state.descriptor) != identity:
        file.close()
        raise OSError(ESTALE, "the file was replaced after it was pickled", path)
    return file
