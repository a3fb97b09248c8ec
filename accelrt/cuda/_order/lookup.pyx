"""Find the one ledger of a stream, however it is named: by accelrt's Stream, another library's object or a handle."""

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.status cimport Status
from accelrt._core.threads cimport atomic_load
from accelrt.cuda._context cimport PUSHED, primary_context, restore
from accelrt.cuda._driver cimport ensure_init
from accelrt.cuda._order.ledger cimport default_ledger, foreign_ledger
from accelrt.raw cimport CU_STREAM_PER_THREAD, CUcontext, CUdevice

from _weakref import ref

from accelrt.cuda._clients import current_streams, keeps_its_handle

# Weakly, by handle. The default streams are not here.
cdef dict known = {}


cdef class StreamHandle(Handle):
    """The part of a Stream that the modules below it need."""


cdef uintptr_t handle_of(object stream) except? 0:
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        return as_count((protocol() if callable(protocol) else protocol)[1], "stream")
    # Older torch and CuPy, and a bare handle.
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not hasattr(handle, "__index__") or hasattr(stream, "shape"):
        raise TypeError(f"stream must be a CUDA stream or its handle, not {type(stream).__name__}")
    return as_count(handle, "stream")


cdef ContextState* context_of(CUstream stream) except NULL:
    cdef CUcontext owner = NULL
    cdef CUdevice device = 0
    cdef Status status
    ensure_init()
    with nogil:
        status = vendor.cuStreamGetCtx(stream, &owner) or vendor.cuCtxPushCurrent_v2(owner)
        if status == 0:
            status = restore(PUSHED, vendor.cuCtxGetDevice(&device))
    check(status)
    cdef ContextState* context = primary_context(device)
    if context.handle != owner:
        raise ValueError("stream belongs to a private context; accelrt works in the primary one")
    return context


cdef Ledger make_known(Ledger ledger):
    key = <uintptr_t>ledger.state.handle
    known[key] = ref(ledger, lambda dead: known.pop(key, None) if known.get(key) is dead else None)
    return ledger


cdef Ledger known_ledger(CUstream handle, ContextState* context):
    """None unless the handle is known to be valid. `context` is only for a default stream."""
    if <uintptr_t>handle <= CU_STREAM_PER_THREAD:
        return default_ledger(context, handle)
    cdef Ledger ledger = remembered(handle)
    return ledger if ledger is not None and ledger.is_valid() else None


cdef Ledger remembered(CUstream handle):
    reference = known.get(<uintptr_t>handle)
    cdef Ledger ledger = reference() if reference is not None else None
    return ledger if ledger is not None and not atomic_load(&ledger.finished) else None


cdef Ledger ledger_at(CUstream handle, ContextState* context):
    """For a handle that has just been given to accelrt, and so is valid."""
    cdef Ledger ledger = known_ledger(handle, context)
    if ledger is not None:
        return ledger
    context = context_of(handle)
    ledger = remembered(handle)
    if ledger is None or ledger.state.context != context:  # the driver gives a handle out again
        ledger = make_known(foreign_ledger(context, handle))
    ledger.vouched = True
    return ledger


cdef Ledger find_ledger(object source, object device, int default_device):
    """`device` is the one that the caller insists on, or None."""
    cdef CUstream handle = <CUstream>handle_of(source)
    if <uintptr_t>handle <= CU_STREAM_PER_THREAD:
        # Every device has default streams with these handles. torch's object says whose it is.
        device = getattr(source, "device_index", default_device) if device is None else device
        return default_ledger(primary_context(device), handle)
    cdef Ledger ledger = ledger_at(handle, NULL)
    if device is not None and primary_context(device) != ledger.state.context:
        raise ValueError(f"device is {device}, but the stream is on device {ledger.state.context.device}")
    if ledger.owner is None and not hasattr(source, "__index__") and not isinstance(source, StreamHandle):
        if type(source) is type(ledger.lender) or keeps_its_handle(source):
            ledger.lender = source
    return ledger


cdef list client_ledgers(int device):
    """Those of the streams that other libraries are on now."""
    cdef list ledgers = [find_ledger(stream, None, device) for stream in current_streams(device)]
    cdef Ledger ledger
    for ledger in ledgers:
        ledger.lasting |= ledger.lender is not None
    return ledgers
