include "_slot_count.pxi"

# One pointer for each function in include/abi; NULL until its library is loaded.
cdef void* slots[SLOT_COUNT]
