# Take a torch tensor. The exchange API hands out any tensor's address, whether or not its values are there.

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t, uintptr_t

from accelrt._core cimport dlpack
from accelrt._core.dtypes cimport COMPLEX128, COMPLEX64, OPAQUE
from accelrt._core.threads cimport atomic_store_pointer

import sys

cdef enum:
    OFFSET_BITS = 42  # no offset into a tensor is larger, and most addresses are

# What is learnt from the first tensor, so that later ones cost no look-up of an attribute and no call into Python.
cdef struct Torch:
    bint is_learnt
    dlpack.DLExchange* exchange
    Py_ssize_t record_offset  # see negation_bit in torch_tensors.py
    Py_ssize_t keys_offset
    uint64_t negation

cdef Torch torch


cdef int learn_torch() except -1:
    from accelrt._core.torch_tensors import negation_bit, plain_types

    torch.is_learnt = True
    types = plain_types()
    if not types or exchange_api(<type>types[0]) == NULL or (bit := negation_bit()) is None:
        return 0
    torch.exchange = exchange_api(<type>types[0])
    torch.record_offset, torch.keys_offset, torch.negation = bit
    for index in range(2):
        atomic_store_pointer(&tensor_types[index], <void*>types[index])  # the cache of plain_types keeps them
    return 0


cdef inline int check_values(object tensor, const Span* span, bint is_negated, str name) except -1:
    if is_negated or (span.dtype in (COMPLEX64, COMPLEX128, OPAQUE) and tensor.is_conj()):
        refuse_tensor(tensor, name)
    elif <uintptr_t>span.ptr >> OFFSET_BITS == 0 and span.nbytes:  # with no storage, its offset is its address
        refuse_tensor(tensor, name)
    return 0


cdef int refuse_tensor(object tensor, str name) except -1:
    from accelrt._core.torch_tensors import obstacle

    if cause := obstacle(tensor):
        raise ValueError(f"{name} {cause}") from None
    return 0


cdef object from_torch(dlpack.DLExchange* exchange, object tensor, Span* span, str name, object consumer):
    """Any tensor, of any version of torch."""
    if not torch.is_learnt and sys.modules.get("torch") is not None:
        learn_torch()
    try:
        if exchange != NULL:
            owner = from_dlpack_exchange(exchange, tensor, span, name)
        else:
            owner = from_dlpack_method(tensor.detach(), span, name, consumer)
    except (BufferError, RuntimeError, ValueError):
        refuse_tensor(tensor, name)
        raise
    check_values(tensor, span, tensor.is_neg(), name)
    return owner


cdef void delete_export(PyObject* capsule) noexcept:
    cdef dlpack.DLManagedTensorVersioned* managed = <dlpack.DLManagedTensorVersioned*>dlpack.capsule_pointer(
        capsule, NULL
    )
    managed.deleter(managed)


cdef object from_plain_tensor(object tensor, Span* span, str name):
    """It leaves out the stream, which a caller with several tensors asks for once."""
    cdef dlpack.DLManagedTensorVersioned* managed = NULL
    cdef const char* record = (<char**>(<char*><PyObject*>tensor + torch.record_offset))[0]
    try:
        torch.exchange.export_tensor(<PyObject*>tensor, &managed)
        owner = dlpack.new_capsule(managed, NULL, delete_export)
        from_dltensor(&managed.tensor, span, name)
    except (BufferError, RuntimeError, ValueError):
        refuse_tensor(tensor, name)
        raise
    span.readonly, span.stream = False, NULL
    check_values(tensor, span, (<uint64_t*>(record + torch.keys_offset))[0] & torch.negation != 0, name)
    return owner


cdef void* torch_stream(int device) except NULL:
    return current_stream(torch.exchange, dlpack.DL_CUDA, device)
