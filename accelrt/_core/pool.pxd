# Called by each thread that takes part, until nothing is left to do.
ctypedef void (*Work)(void* argument, bint is_caller) noexcept nogil

cdef int pool_size() noexcept nogil
cdef void run_together(Work work, void* argument, int threads) noexcept nogil
