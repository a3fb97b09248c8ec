cdef int usable_cpus() noexcept nogil
