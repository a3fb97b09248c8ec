cimport cython
from libc.stdint cimport uint64_t

cdef enum:
    NESTING_LIMIT = 127


@cython.final
cdef class Scanner:
    cdef bytearray source      # its bytes are followed by a NUL, which no loop passes
    cdef const char* start
    cdef const char* at
    cdef const char* end
    cdef str subject           # what errors call the text
    cdef bint takes_nan        # as Python's json writes it
    cdef int depth
    cdef char[<int>NESTING_LIMIT] closers

    cdef int fail(self, str expected) except -1
    cdef int refuse(self, str cause) except -1
    cdef char peek(self) noexcept
    cdef bint enter(self) except -1
    cdef bint has_more(self) except -1
    cdef str key(self)
    cdef str text(self)
    cdef bint word(self, const char* word) noexcept
    cdef bint size(self, uint64_t* value) noexcept
    cdef int skip_digits(self) except -1
    cdef int skip_number(self) except -1
    cdef int skip_until(self, const char* limit) except -1
    cdef int skip(self) except -1
    cdef int finish(self) except -1


cdef Scanner scan(bytearray source, str subject, bint takes_nan)
