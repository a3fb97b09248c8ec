# What only the launch of a kernel from Triton needs: scratch memory, and arguments as Triton's launcher takes them.

from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from accelrt._core.arguments cimport multiply_overflows
from accelrt._core.status cimport NOT_AS_COMPILED, Status, refused, stash_exception
from accelrt.cuda._memory cimport Memory, allocate, allocate_on
from accelrt.cuda._order.capture cimport Capture, capture_on
from accelrt.cuda._order.ledger cimport Ledger, ledger_of
from accelrt.cuda._order.work cimport Operands, Work, add_operand, hold_in_capture

cdef enum:
    TRITON_HIDDEN = 2  # pointers to its scratch memory, and to a profiler's
    ALLOCATION_ALIGNMENT = 256

cdef frozenset OPTIONS = frozenset(["shared_memory", "cluster", "cooperative", "programmatic"])


cdef Status check_multiples(const KernelState* kernel, void** addresses) noexcept nogil:
    cdef uint64_t value
    cdef int index
    for index in range(kernel.count - kernel.hidden_count):
        value = 0
        memcpy(&value, addresses[index], min(kernel.slots[index].size, 8))
        if value & (kernel.slots[index].multiple - 1):
            return refused(NOT_AS_COMPILED)
    return 0


cdef inline char* scratch_in(Memory memory, const KernelState* kernel) noexcept:
    return memory.ptr + -<uintptr_t>memory.ptr % kernel.scratch_alignment


cdef Status find_graphs_scratch(const Work* work, const Launch* launch, char** address) noexcept with gil:
    """A graph may run beside the call that it captured. Its launches on one stream run in turn, and so can share."""
    cdef Ledger ledger
    cdef Capture capture
    cdef Memory memory
    try:
        ledger = ledger_of(work.stream)
        capture = capture_on(ledger, work.capture)
        memory = capture.scratch.get(ledger)
        if memory is None or memory.nbytes < launch.scratch_bytes:
            memory = capture.scratch[ledger] = allocate(work.stream.context, launch.scratch_bytes, False)
            hold_in_capture(ledger, work.capture, memory)
        address[0] = scratch_in(memory, launch.kernel)
    except BaseException as error:
        return stash_exception(error)
    return 0


cdef Status launch_in_capture(const Work* work, const Launch* launch) noexcept nogil:
    cdef (void*)[<int>MAX_SLOTS] addresses
    cdef char* scratch = NULL
    memcpy(addresses, launch.addresses, launch.kernel.count * sizeof(void*))
    addresses[launch.kernel.count - TRITON_HIDDEN] = &scratch
    return find_graphs_scratch(work, launch, &scratch) or launch_on(
        launch.kernel, &launch.geometry, work.stream.handle, addresses
    )


cdef int add_scratch(Operands* operands, Launch* launch, char* values, bint is_bound) except -1:
    """Fill the arguments that Triton adds. Scratch memory for one launch comes from the pool, and costs no wait."""
    cdef const KernelState* kernel = launch.kernel
    cdef const Slot* hidden = &kernel.slots[kernel.count - TRITON_HIDDEN]
    cdef int64_t nbytes = 0, alignment = kernel.scratch_alignment
    cdef char* address = NULL
    cdef Memory memory
    if multiply_overflows(kernel.scratch_bytes, product(launch.geometry.grid), &nbytes):
        raise OverflowError("the scratch memory for that grid does not fit in 64 bits")
    if nbytes:
        nbytes += alignment if alignment > ALLOCATION_ALIGNMENT else 0
    launch.scratch_bytes = nbytes
    if nbytes and (is_bound or not ledger_of(operands.stream).capture()):
        if is_bound:
            memory = allocate(kernel.context, nbytes, False)
        else:
            memory = allocate_on(ledger_of(operands.stream), nbytes)
        add_operand(operands, memory, None, memory.ptr, nbytes, memory.device, True)
        address = scratch_in(memory, kernel)
    (<char**>(values + hidden[0].offset))[0], (<char**>(values + hidden[1].offset))[0] = address, NULL
    return 0


cdef inline bint needs_arranging(Kernel kernel, PyObject** given, Py_ssize_t count, PyObject* keywords) except -1:
    if not kernel.state.of_triton:
        return False
    if keywords != NULL and not OPTIONS.issuperset(<tuple>keywords):
        return True
    return callable(<object>given[1]) or count - 3 not in kernel.forms


cdef object call_arranged(Kernel kernel, str method, PyObject** given, Py_ssize_t count, PyObject* keywords):
    """Call it again, with each of Triton's arguments in its place."""
    cdef tuple names = () if keywords == NULL else <tuple>keywords
    cdef list values = [<object>given[index] for index in range(count + len(names))]
    cdef dict by_name = dict(zip(names, values[count:]))
    cdef dict options = {name: by_name.pop(name) for name in OPTIONS.intersection(names)}
    grid, arguments = kernel.arrange(values[1], tuple(values[3:count]), by_name)
    if callable(grid):
        raise TypeError("the function that gives the grid must return numbers")
    return getattr(kernel, method)(values[0], grid, values[2], *arguments, **options)
