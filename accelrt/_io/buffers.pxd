from libc.stdint cimport int64_t

from accelrt._core.status cimport Status
from accelrt._io.state cimport FileState, Loan, Pool, Transfer


cdef void open_pool(Pool* pool, Status (*allocate)(Pool* pool, void** slab) noexcept nogil) noexcept nogil
cdef void free_idle(Pool* pool, void (*release)(Pool* pool, void* slab) noexcept nogil) noexcept nogil

# At most RUN_BYTES. A thread that waits must have no other loan, and must end this one itself.
cdef void borrow(Pool* pool, Loan* loan, int64_t nbytes, bint write, int priority) noexcept nogil
cdef bint try_to_borrow(Pool* pool, Loan* loan, int64_t nbytes, bint write, int priority) noexcept nogil
cdef Status find_memory(Loan* loan) noexcept nogil
cdef void give_back(Loan* loan) noexcept nogil

cdef void lay_out(
    const FileState* file, const Transfer* items, Transfer* staged, int count, char* buffer
) noexcept nogil
