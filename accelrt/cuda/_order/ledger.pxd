cimport cython
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.ranges cimport StampedRanges
from accelrt._core.span cimport Place
from accelrt._core.status cimport Status
from accelrt._core.threads cimport atomic_load
from accelrt.cuda._context cimport ContextState
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.raw cimport CUevent, CUstream

# A stream gets a checkpoint once it has taken on this many holds, or bytes, since its last one.
cdef enum:
    CHECKPOINT_HOLDS = 256
    CHECKPOINT_BYTES = 8 << 20
    CROWD = 16  # streams may come and go, each below those limits, so this many that are not known to be done are asked


@cython.final
cdef class Hold:
    cdef object source  # the object whose identity is its key
    cdef object owner   # keeps the bytes; None for a Tracked memory that is still alive
    cdef char* ptr
    cdef int64_t extent
    cdef bytes parts    # the Places within those bytes that are meant; None for all of them
    cdef int64_t epoch


@cython.final
cdef class Checkpoint:
    cdef ContextState* context
    cdef CUevent event
    cdef int64_t epoch
    cdef int64_t holds   # how many were taken on since the checkpoint before
    cdef int64_t nbytes

    cdef bint reached(self, bint wait) except -1


@cython.final
cdef class Ledger:
    cdef StreamState state
    cdef object __weakref__
    cdef object owner       # a weak reference to the Stream that made it; None for another library's stream
    cdef object lender      # keeps another library's stream alive; None if only its handle is known
    cdef bint per_thread
    cdef bint is_counted    # in foreign_count
    cdef bint lasting       # its handle is known to stay valid
    cdef bint vouched       # its handle has been given to accelrt since a wrapper was last closed
    cdef uint64_t wrappers
    cdef uint64_t finished  # the stream is destroyed, and its work done
    cdef dict workspaces    # weakly, the one that the graphs of each handle on this stream share

    cdef int64_t epoch
    cdef int64_t last_used  # the newest epoch with noted work
    cdef int64_t done       # the work of this epoch, and of those before it, is complete
    cdef dict held
    cdef char* lowest       # the holds that other objects may overlap lie between these
    cdef char* highest
    cdef StampedRanges index  # the epochs of the holds by address, once scanning them has become dear; or None
    cdef int64_t scans        # since holds were last let go
    cdef list checkpoints
    cdef int64_t unchecked_holds
    cdef int64_t unchecked_bytes

    cdef bint is_valid(self) noexcept
    cdef bint is_kept(self) noexcept
    cdef bint is_reachable(self) except -1
    cdef Status capture(self) except -1
    cdef int hold(self, object source, object owner, char* ptr, int64_t extent) except -1
    cdef int file_hold(self, object key, Hold hold, bint exposed) except -1
    cdef int64_t last_use_of(self, const char* ptr, int64_t extent) except -1
    cdef int index_holds(self) except -1
    cdef bint has_orphans(self) except -1
    cdef int64_t mark(self) noexcept
    cdef int release(self, int64_t epoch) except -1
    cdef int let_go(self, int64_t epoch) except -1
    cdef Checkpoint checkpoint_after(self, int64_t epoch)
    cdef Checkpoint new_checkpoint(self)
    cdef int add_checkpoint(self) except -1
    cdef int poll(self) except -1
    cdef int limit_held(self) except -1
    cdef int drain(self) except -1
    cdef Checkpoint checkpoint_for(self, int64_t epoch)
    cdef int wait_through(self, int64_t epoch) except -1
    cdef int wait_at(self, Checkpoint checkpoint) except -1


cdef class Tracked:
    cdef char* ptr
    cdef int64_t nbytes
    cdef Ledger ledger   # of its latest use, or None
    cdef int64_t epoch
    cdef dict earlier    # the epoch of its last use in each other ledger, or None
    cdef bint exposed    # others know its address
    cdef tuple groups    # each of these Tracked stands for it, so their uses are its own too; or None
    cdef bytes parts     # if it stands for others, their Places; or None
    cdef Place hull      # of those

    cdef Hold hold_until(self, int64_t epoch, object owner)
    cdef int note(self, Ledger ledger) except -1
    cdef int list_uses(self) except -1
    cdef int expose(self) except -1
    cdef int stand_for(self, list members) except -1
    cdef int leave_group(self, Tracked group) except -1
    cdef list latest(self)
    cdef dict uses(self)
    cdef bint await_only_use(self) except -1
    cdef int hand_over(self) except -1


# The ledgers that hold something. Being here keeps that of another library's stream alive.
cdef set holding
cdef Py_ssize_t crowd  # when there are more than this many, each is asked what it has finished
cdef uint64_t foreign_count  # of the ledgers of other libraries' streams, apart from the default ones

cdef Ledger new_ledger(ContextState* context, int priority)
cdef Ledger foreign_ledger(ContextState* context, CUstream handle)
cdef Ledger default_ledger(ContextState* context, CUstream handle)
cdef dict uses_of_bytes(const char* ptr, int64_t extent)
cdef int thin_out_holding() except -1
cdef int reclaim() except -1
cdef bint reclaim_waiting() except -1


cdef inline Ledger on_this_thread(Ledger ledger):
    """The handle of the per-thread default stream means another stream on each thread."""
    return default_ledger(ledger.state.context, ledger.state.handle) if ledger.per_thread else ledger


cdef inline Ledger ledger_of(StreamState* stream):
    return on_this_thread(<Ledger>stream.ledger)


cdef inline int note_use(Ledger ledger, Tracked memory) except -1:
    """Call this after the enqueue."""
    if memory.ledger is not ledger or memory.epoch != ledger.epoch:
        memory.note(ledger)
    return 0


cdef inline bint wants_checkpoint(Ledger ledger) noexcept:
    return ledger.unchecked_holds >= CHECKPOINT_HOLDS or ledger.unchecked_bytes >= CHECKPOINT_BYTES


cdef inline int after_work(Ledger ledger, bint took_holds) except -1:
    """Call this once an operation has noted and held its arrays."""
    # Another thread cannot name a per-thread stream, and a bare handle with no wrapper may be destroyed unannounced.
    # accelrt's own arrays are spared the event for as long as there are too few such handles to pile up.
    cdef bint may_pile_up = took_holds or atomic_load(&foreign_count) > CROWD
    if ledger.per_thread or (may_pile_up and not ledger.is_kept()) or wants_checkpoint(ledger):
        ledger.limit_held()
    return thin_out_holding() if len(holding) > crowd else 0
