"""Bound calls: an operation whose arguments were taken and checked once."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core.resource cimport CUDA_RUNTIME, is_open
from accelrt._core.status cimport CLOSED, check, refused
from accelrt.cuda._order.bundle cimport Bundle, bundle_of, enqueue_bundle
from accelrt.cuda._order.work cimport Operand, memory_of

cdef enum:
    DETAILS_ALIGNMENT = 128  # that of a tensor map


cdef Call new_call(
    const Operands* operands, Stream stream, object maker, Resource* entered, Enqueue step, size_t size, str label
):
    """It keeps the operands. The caller then fills `size` bytes of details, which are what the step is given."""
    cdef Call call = Call.__new__(Call)
    cdef const Operand* operand
    cdef list accesses = []
    cdef int index
    for index in range(operands.count):
        operand = &operands.items[index]
        accesses.append((memory_of(operand, stream.state), <uintptr_t>operand.ptr, operand.extent, operand.written))
    call.stream, call.maker, call.label, call.room = stream, maker, label, bytearray(size + DETAILS_ALIGNMENT)
    call.state.entered, call.state.stream, call.state.step = entered, stream.state, step
    call.state.details = <char*>call.room + -<uintptr_t><char*>call.room % DETAILS_ALIGNMENT
    call.begin(&call.state.resource, CUDA_RUNTIME, NULL, NULL)
    call.own((bundle_of([access[0] for access in accesses]), accesses))
    return call


@cython.final
cdef class Call(Handle):
    """Call()\n--\n
    What `bind` returns: work for one `stream`, with its arguments fixed. It keeps its arrays. Threads may share it.
    """

    def __init__(self):
        raise TypeError("make a Call with the bind() of a Blas, a layer, a cuDNN operation or a Kernel")

    cdef list accesses(self):
        """Each array's memory, address and extent, and whether it is written."""
        self.require_open()
        return self.owned()[1]

    @cython.boundscheck(False)
    def execute(self):
        """Enqueue the work, as the call that was bound would."""
        cdef tuple holdings
        with cython.critical_section(self):
            holdings = self.holdings
        if holdings is None or not is_open(&self.state.resource):
            check(refused(CLOSED))
        cdef const CallState* call = &self.state
        check(enqueue_bundle(<Bundle>holdings[0], call.entered, call.stream, call.step, call.details))

    def __repr__(self):
        return f"<accelrt.cuda.Call: {self.label}{', closed' if self.closed else ''}>"
