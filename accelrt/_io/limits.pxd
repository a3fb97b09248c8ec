cdef int copier_count() noexcept nogil
cdef int thread_setting() noexcept nogil
