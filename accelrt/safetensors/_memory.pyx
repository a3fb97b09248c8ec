"""What checkpoints need of an array's raw memory."""

cimport cython
from libc.stdint cimport uintptr_t
from posix.mman cimport MADV_HUGEPAGE, MAP_FAILED, MAP_PRIVATE, PROT_READ, madvise, mmap, munmap
from posix.uio cimport iovec
from posix.unistd cimport _SC_PAGESIZE, getpid, sysconf

from accelrt._core.dtypes cimport OPAQUE, dtype_facts, dtype_name
from accelrt._core.span cimport HOST, READABLE, STRIDED, WRITABLE, Span, host_span_from, shape_of, strides_of
from accelrt._io.devices cimport settle, take


cdef extern from "<sys/uio.h>" nogil:
    ssize_t process_vm_readv(int, const iovec* local, unsigned long, const iovec* remote, unsigned long, unsigned long)


cdef int MADV_POPULATE_READ = 22  # since Linux 5.14, so older headers lack it


cdef void advise(uintptr_t address, size_t size, int advice) noexcept nogil:
    """A refusal is fine."""
    cdef uintptr_t into_page = address % sysconf(_SC_PAGESIZE)
    madvise(<void*>(address - into_page), size + into_page, advice)


def prefer_huge_pages(array):
    """Faulting in fresh memory 4 KiB at a time costs more than reading a cached file into it.

    NumPy asks only from 4 MiB on, and leaves out the first page, which keeps neighbouring arrays apart.
    """
    cdef Span span
    host_span_from(array, &span, READABLE, "array")
    advise(<uintptr_t>span.ptr, span.nbytes, MADV_HUGEPAGE)


def page_in(uintptr_t address, size_t size):
    """Have the kernel read and map a stretch of a mapped file. It is harmless at any address."""
    with nogil:
        advise(address, size, MADV_POPULATE_READ)


def describe(array, str name, bint writable):
    """What keeps its memory; its address, shape, strides (None if contiguous) and item size; its dtype and device."""
    cdef Span span
    owner = take(array, &span, STRIDED | (WRITABLE if writable else READABLE), name)
    if span.dtype == OPAQUE:
        raise TypeError(f"{name} has a dtype that safetensors cannot hold: {getattr(array, 'dtype', 'unknown')}")
    strides = None if span.contiguous else strides_of(&span)
    itemsize, device = dtype_facts[<int>span.dtype].itemsize, None if span.device == HOST else span.device
    return owner, <uintptr_t>span.ptr, shape_of(&span), strides, itemsize, dtype_name(span.dtype), device


def wait_for(array):
    """Wait for the streams that may be using it."""
    cdef Span span
    owner = take(array, &span, STRIDED, "array")
    settle(owner, &span, None)


@cython.final
cdef class Mapped:
    """A file that is kept by a mapping, which takes no descriptor. Python's mmap keeps one."""

    cdef void* start
    cdef size_t size

    def __cinit__(self, int descriptor, size_t size):
        with nogil:
            self.start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0)
        self.size = 0 if self.start == MAP_FAILED else size

    def read(self, array, size_t offset):
        """Whether it could fill the array. The kernel copies, since a truncated file would kill the process."""
        cdef Span span
        _owner = host_span_from(array, &span, WRITABLE, "array")
        cdef iovec local = iovec(span.ptr, span.nbytes), remote = iovec(<char*>self.start + offset, span.nbytes)
        cdef ssize_t count = offset + span.nbytes <= self.size
        with nogil:
            while local.iov_len and count > 0:
                count = max(process_vm_readv(getpid(), &local, 1, &remote, 1, 0), 0)
                local = iovec(<char*>local.iov_base + count, local.iov_len - count)
                remote = iovec(<char*>remote.iov_base + count, local.iov_len)
        return local.iov_len == 0

    def __dealloc__(self):
        if self.size:
            with nogil:
                munmap(self.start, self.size)
