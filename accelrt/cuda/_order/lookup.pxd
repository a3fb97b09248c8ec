from libc.stdint cimport uintptr_t

from accelrt._core.resource cimport Handle, is_open
from accelrt._core.status cimport CLOSED, check, refused
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._order.ledger cimport Ledger, on_this_thread
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.raw cimport CUstream


cdef class StreamHandle(Handle):
    cdef Ledger ledger
    cdef StreamState* state  # the ledger's, or for a wrapper one that depends on it


cdef uintptr_t handle_of(object stream) except? 0
cdef Ledger make_known(Ledger ledger)
cdef Ledger known_ledger(CUstream handle, ContextState* context)
cdef Ledger ledger_at(CUstream handle, ContextState* context)
cdef Ledger find_ledger(object source, object device, int default_device)
cdef list client_ledgers(int device)


cdef inline Ledger as_ledger(object stream, int device):
    """That of a `stream=` argument. A default stream that names no device is taken to be on `device`."""
    cdef Ledger ledger
    if isinstance(stream, StreamHandle):
        (<StreamHandle>stream).require_open()
        ledger = on_this_thread((<StreamHandle>stream).ledger)
    else:
        ledger = find_ledger(stream, None, max(device, 0))
    if not is_open(&ledger.state.resource):
        check(refused(CLOSED))
    return ledger
