"""Faulting in fresh memory 4 KiB at a time costs more than reading a cached file into it."""

from libc.stdint cimport uintptr_t
from posix.mman cimport MADV_HUGEPAGE, madvise
from posix.unistd cimport _SC_PAGESIZE, sysconf

from accelrt._core.span cimport WRITABLE, Span, host_span_from


def prefer_huge_pages(array):
    """NumPy asks only from 4 MiB on, and leaves out the first page, which keeps neighbouring arrays apart."""
    cdef Span span
    host_span_from(array, &span, WRITABLE, "array")
    cdef uintptr_t into_page = <uintptr_t>span.ptr % sysconf(_SC_PAGESIZE)
    madvise(span.ptr - into_page, span.nbytes + into_page, MADV_HUGEPAGE)  # only advice, so a refusal is fine
