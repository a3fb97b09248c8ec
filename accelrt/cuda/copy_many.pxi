# Many copies in one call.

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from accelrt._core cimport vendor
from accelrt._core.span cimport READABLE, WRITABLE, Span
from accelrt._core.status cimport OUT_OF_MEMORY, Status, is_unsupported, refused
from accelrt.cuda._moves cimport Copy, Walk, enqueue_copy, has_host_end, may_be_partly_pinned
from accelrt.cuda._order.ledger cimport Ledger
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.stream_steps cimport is_legacy
from accelrt.cuda._order.work cimport Operand, Operands, Work, begin_operands, end_operands, enqueue
from accelrt.raw cimport (
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
    CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    CUdevice,
    CUdeviceptr,
    CUmemcpyAttributes,
    CUpointer_attribute,
    CUstream,
)


# The step that enqueues many contiguous copies: neighbours merged, and in one driver call where that is allowed.
#
# The driver runs a batch in no order. So copies that depend on one another go one by one, in the order given.

cdef extern from * nogil:
    int trailing_zeros "__builtin_ctzll" (uint64_t bits)

cdef enum:
    DIGIT_BITS = 8
    DIGITS = 1 << DIGIT_BITS

cdef struct Allocation:
    char* start
    size_t size


cdef Copy** sorted_by_target(Copy** copies, Copy** spare, int64_t count) noexcept nogil:
    """Returns one of the two. It is a radix sort, since comparing would cost more than all the rest of the call."""
    cdef int64_t[<int>DIGITS] places
    cdef uint64_t differing = 0
    cdef int64_t index, total
    cdef int shift, digit
    for index in range(count):
        differing |= <uintptr_t>copies[index].target ^ <uintptr_t>copies[0].target
    while differing:
        shift = trailing_zeros(differing)
        differing &= ~(<uint64_t>(DIGITS - 1) << shift)
        memset(places, 0, sizeof(places))
        for index in range(count):
            places[<uintptr_t>copies[index].target >> shift & DIGITS - 1] += 1
        total = 0
        for digit in range(<int>DIGITS):
            places[digit], total = total, total + places[digit]
        for index in range(count):
            digit = <uintptr_t>copies[index].target >> shift & DIGITS - 1
            spare[places[digit]] = copies[index]
            places[digit] += 1
        copies, spare = spare, copies
    return copies


cdef bint is_written(Copy** by_target, int64_t count, const char* start, int64_t nbytes) noexcept nogil:
    """The targets are sorted, and do not overlap."""
    cdef int64_t low = 0, high = count, middle
    if start + nbytes <= by_target[0].target or start >= by_target[count - 1].target + by_target[count - 1].nbytes:
        return False
    while low < high:
        middle = (low + high) // 2
        if by_target[middle].target + by_target[middle].nbytes <= start:
            low = middle + 1
        else:
            high = middle
    return by_target[low].target < start + nbytes


cdef bint are_independent(Copy** by_target, int64_t count) noexcept nogil:
    cdef int64_t index
    for index in range(1, count):
        if by_target[index - 1].target + by_target[index - 1].nbytes > by_target[index].target:
            return False
    for index in range(count):
        if is_written(by_target, count, by_target[index].source, by_target[index].nbytes):
            return False
    return True


cdef Status look_up(Allocation* found, const char* address) noexcept nogil:
    """All is 0 for ordinary host memory."""
    cdef CUpointer_attribute[2] attributes = [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE]
    cdef (void*)[2] values = [&found.start, &found.size]
    if found.start <= address < found.start + found.size:
        return 0
    found[0] = Allocation(NULL, 0)
    return vendor.cuPointerGetAttributes(2, attributes, values, <CUdeviceptr>address)


cdef Status continues_at(Allocation* last, const char* seam) noexcept nogil:
    """1 if both sides are of one allocation. Two may lie side by side, and a copy must not run across them."""
    cdef Status status = look_up(last, seam - 1)
    cdef char* start = last.start
    return status or look_up(last, seam) or last.start == start


cdef Status merge_neighbours(Copy** by_target, int64_t count) noexcept nogil:
    """Returns how many are left."""
    cdef Allocation of_target = Allocation(NULL, 0), of_source = Allocation(NULL, 0)
    cdef Copy* last
    cdef Copy* copy
    cdef int64_t kept = 1, index
    cdef Status joins
    for index in range(1, count):
        last, copy, joins = by_target[kept - 1], by_target[index], 0
        if last.target + last.nbytes == copy.target and last.source + last.nbytes == copy.source:
            joins = continues_at(&of_target, copy.target)
            if joins > 0:
                joins = continues_at(&of_source, copy.source)
        if joins < 0:
            return joins
        if joins:
            last.nbytes += copy.nbytes
        else:
            by_target[kept] = copy
            kept += 1
    return kept


cdef Status enqueue_at_once(CUstream stream, Copy** copies, int64_t count, CUdeviceptr* room) noexcept nogil:
    cdef CUdeviceptr* targets = room
    cdef CUdeviceptr* sources = room + count
    cdef size_t* sizes = <size_t*>(room + 2 * count)
    cdef CUmemcpyAttributes attributes
    cdef size_t first = 0
    cdef int64_t index
    memset(&attributes, 0, sizeof(attributes))
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM  # any other may read what is not yet written
    for index in range(count):
        targets[index], sources[index] = <CUdeviceptr>copies[index].target, <CUdeviceptr>copies[index].source
        sizes[index] = copies[index].nbytes
    return vendor.cuMemcpyBatchAsync_v2(targets, sources, sizes, count, &attributes, &first, 1, stream)


cdef Status takes_host_addresses() noexcept nogil:
    """1 if a batch on the current device can name registered memory as the host does. A single copy always can."""
    cdef CUdevice device = 0
    cdef int can = 0
    return (
        vendor.cuCtxGetDevice(&device)
        or vendor.cuDeviceGetAttribute(&can, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device)
        or can != 0
    )


cdef Status enqueue_independent(
    CUstream stream, bint is_capturing, Copy** by_target, int64_t count, CUdeviceptr* room
) noexcept nogil:
    cdef Status status = merge_neighbours(by_target, count)
    cdef int64_t index
    if status < 0:
        return status
    count = status
    cdef const Copy* with_host = by_target[0]
    for index in range(count):
        with_host = with_host if has_host_end(with_host) else by_target[index]
    # The driver takes no batch on the legacy stream, nor in a capture, and has none of this form before CUDA 13.
    if count > 1 and not is_capturing and not is_legacy(stream):
        status = takes_host_addresses() if has_host_end(with_host) else 1
        if status:
            status = enqueue_at_once(stream, by_target, count, room) if status > 0 else status
            if not (is_unsupported(status) or may_be_partly_pinned(status, with_host)):
                return status
    status = 0
    for index in range(count):
        status = status or enqueue_copy(stream, by_target[index], NULL)
    return status


cdef Status enqueue_batch(CUstream stream, bint is_capturing, Copy* copies, int64_t count) noexcept nogil:
    """It may change `copies`."""
    cdef int64_t index, filled = 0
    cdef Status status = 0
    # For each copy: two places in the sort, and the driver's target, source and size.
    cdef Copy** room = <Copy**>malloc(5 * max(count, 1) * sizeof(Copy*))
    cdef Copy** by_target
    if room == NULL:
        return refused(OUT_OF_MEMORY)
    for index in range(count):
        if copies[index].nbytes:
            room[filled] = &copies[index]
            filled += 1
    by_target = sorted_by_target(room, room + count, filled)
    if filled and are_independent(by_target, filled):
        status = enqueue_independent(stream, is_capturing, by_target, filled, <CUdeviceptr*>(room + 2 * count))
    else:
        for index in range(count):
            status = status or enqueue_copy(stream, &copies[index], NULL)
    free(room)
    return status


# Many copies in one call.

# A pair with a view in it, which is no part of a batch.
cdef struct Strided:
    int64_t number
    Walk walk
    Strided* later


@cython.final
@cython.internal
cdef class Copies:
    cdef Copy* copies
    cdef int64_t count
    cdef Operand* operands  # there may be more than Operands has room for
    cdef Strided* strided
    cdef Strided** end_of_strided

    def __dealloc__(self):
        cdef Strided* done
        while self.strided != NULL:
            done, self.strided = self.strided, self.strided.later
            PyMem_Free(done)
        PyMem_Free(self.copies)
        PyMem_Free(self.operands)

    cdef int add_strided(self, const Walk* walk) except -1:
        cdef Strided* added = <Strided*>PyMem_Malloc(sizeof(Strided))
        if added == NULL:
            raise MemoryError
        added.number, added.walk, added.later = self.count, walk[0], NULL
        self.end_of_strided[0] = added
        self.end_of_strided = &added.later
        return 0

    cdef int add(self, Operands* operands, object target, object source) except -1:
        cdef Span to, origin
        cdef Walk walk
        take_end(operands, target, &to, WRITABLE, "target")
        forget_repeat(operands)
        take_end(operands, source, &origin, READABLE, "source")
        forget_repeat(operands)
        prepare_copy(&self.copies[self.count], &walk, &to, &origin)
        require_copy_stream(operands.stream, &to, &origin)
        if walk.ndim:
            self.add_strided(&walk)
        self.count += 1
        return 0


cdef inline void forget_repeat(Operands* operands) noexcept:
    """Pages of one pool share a Memory, which needs to be held only once."""
    cdef Operand* newest = &operands.items[operands.count - 1]
    cdef int earlier
    for earlier in range(max(operands.count - 3, 0), operands.count - 1):
        if operands.items[earlier].owner == newest.owner:
            Py_XDECREF(newest.owner)
            operands.count -= 1
            return


cdef int take_pairs(Operands* operands, Copies many, tuple pairs) except -1:
    operands.items = many.operands
    for pair in pairs:
        if type(pair) is not tuple or len(<tuple>pair) != 2:
            raise TypeError(f"pair {many.count} must be a tuple (target, source), not {type(pair).__name__}")
        try:
            many.add(operands, (<tuple>pair)[0], (<tuple>pair)[1])
        except (OverflowError, TypeError, ValueError) as error:
            if len(error.args) == 1:
                error.args = (f"{error}, in pair {many.count}",)
            raise
    return 0


cdef Status copies_step(const Work* work, void* details) noexcept nogil:
    cdef Copy* copies = (<Copies>details).copies
    cdef Strided* strided = (<Copies>details).strided
    cdef CUstream stream = work.stream.handle
    cdef bint is_capturing = work.capture != 0
    cdef int64_t done = 0
    cdef Status status = 0
    while status == 0 and strided != NULL:
        status = enqueue_batch(stream, is_capturing, copies + done, strided.number - done)
        status = status or enqueue_copy(stream, &copies[strided.number], &strided.walk)
        done, strided = strided.number + 1, strided.later
    return status or enqueue_batch(stream, is_capturing, copies + done, (<Copies>details).count - done)


def copy_many_async(pairs, stream):
    """Enqueue copy_async(target, source) for each pair, with the same result. All are checked before any is enqueued.

    Neighbours are merged, and where the driver allows it they all go in one call.
    """
    cdef Ledger ledger = as_ledger(stream, 0)
    # The tuples keep every array referenced, whatever happens to the caller's lists meanwhile.
    cdef tuple given = tuple([tuple(pair) if type(pair) is list else pair for pair in pairs])
    cdef Copies many = Copies.__new__(Copies)
    many.copies = <Copy*>PyMem_Malloc(len(given) * sizeof(Copy))
    many.operands = <Operand*>PyMem_Malloc(2 * len(given) * sizeof(Operand))
    many.end_of_strided = &many.strided
    if many.copies == NULL or many.operands == NULL:
        raise MemoryError
    cdef Operands operands
    begin_operands(&operands, &ledger.state)
    try:
        take_pairs(&operands, many, given)
        enqueue(&operands, &ledger.state.resource, copies_step, <PyObject*>many)
    finally:
        end_operands(&operands)
