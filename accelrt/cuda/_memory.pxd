cimport cython
from libc.stdint cimport int64_t

from accelrt._core.status cimport Status
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._dispose cimport Release
from accelrt.cuda._stream cimport Stream, StreamState


@cython.final
cdef class Memory:
    cdef char* ptr
    cdef int64_t nbytes
    cdef ContextState* context
    cdef int device          # HOST when it is pinned
    cdef bint readonly
    cdef Release release     # frees `ptr`; NULL when it is borrowed
    cdef object lender       # keeps borrowed memory alive
    cdef Stream stream       # where accelrt last used it, or None
    cdef int64_t position    # where that stream holds it

    cdef int used_on(self, Stream stream) except -1
    cdef Stream last_stream(self)
    cdef int settle(self) except -1


cdef struct Copy:
    char* target
    char* source
    int64_t nbytes
    int target_device
    int source_device

cdef struct Fill:
    char* target
    int64_t nbytes
    int itemsize
    unsigned int pattern[4]


cdef Memory allocate(ContextState* context, int64_t nbytes, bint pinned)
cdef Memory borrow_memory(ContextState* context, object lender, char* ptr, int64_t nbytes, int device)
cdef Memory handle_keeper(ContextState* context, Release release)
cdef Status free_pinned(void* address) noexcept nogil
cdef Status copy_on(StreamState* stream, const Copy* copy) noexcept nogil
cdef Status copy_blocking(ContextState* context, const Copy* copy) noexcept nogil
cdef Status fill_on(StreamState* stream, const Fill* fill) noexcept nogil
cdef Status fill_blocking(ContextState* context, const Fill* fill) noexcept nogil
