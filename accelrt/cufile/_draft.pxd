from accelrt._core.status cimport Status
from accelrt.cufile._access cimport Access
from accelrt.cufile._claim cimport PATH_BYTES, Claim, Turn
from accelrt.cufile._leftovers cimport HIDDEN_NAME_BYTES

cdef struct Draft:
    Claim* claim
    const Access* inherited  # from other files than the one that has its name; or NULL
    int descriptor
    bint named               # it exists under `temporary`
    bint published
    char folder[<int>PATH_BYTES]
    char temporary[<int>PATH_BYTES + <int>HIDDEN_NAME_BYTES]


# Call discard_draft afterwards, whatever these return.
cdef Status open_draft(Draft* draft, Claim* claim, const Access* inherited, bint named) noexcept nogil
cdef Status publish_draft(Draft* draft, bint sync) noexcept nogil
cdef void discard_draft(Draft* draft) noexcept nogil

# The parts of publish_draft, for a caller whose turn has more in it.
cdef Status take_name(Draft* draft, bint sync) noexcept nogil
cdef Status give_way(Draft* draft, Turn turn, bint sync) noexcept nogil
cdef Status sync_folder(const char* folder) noexcept nogil
