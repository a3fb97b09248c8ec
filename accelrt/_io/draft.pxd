from libc.stdint cimport int64_t, uint64_t
from posix.types cimport gid_t, mode_t, uid_t

from accelrt._core.status cimport Status

# Who may use some files. All zeros is no file at all.
cdef struct Access:
    bint known
    uid_t owner
    gid_t group
    mode_t mode
    char* acl  # or NULL
    ssize_t acl_size


cdef Status add_file(Access* access, const char* path) noexcept nogil
cdef void forget(Access* access) noexcept nogil

cdef enum:
    PATH_BYTES = 4096
    HIDDEN_NAME_BYTES = 32

# A writer's intent to replace one file. The folder's identity and `name` say which, however it was spelled.
cdef struct Claim:
    const char* path      # absolute, and past any link that is followed
    char* owned_path      # or NULL
    const char* name      # the end of `path`
    uint64_t device
    uint64_t folder
    Status status         # why it cannot be written, or 0
    bint replaces
    bint only_new         # it gives way to a file that is there
    int64_t size          # of the new file
    int64_t hole          # the first offset at which the old file must have no bytes
    int64_t old_size

    # Set by enlist_claim.
    void* contest
    uint64_t ticket
    uint64_t generation
    Claim* earlier
    Claim* later

# Places among the writers of files that are not looked up yet. All zeros is none.
cdef struct Reservation:
    uint64_t ticket  # the first
    uint64_t generation
    Reservation* earlier
    Reservation* later

cdef enum Turn:
    MAY_PUBLISH
    SUPERSEDED         # a later writer has published,
    SUPERSEDED_SYNCED  # and its file is on the storage


cdef char* joined(const char* folder, size_t length, const char* name) noexcept nogil
# Call withdraw_claim afterwards, whatever its status. Without `follow` a symbolic link is itself replaced.
cdef void look_up(Claim* claim, const char* path, bint follow, const Claim* previous) noexcept nogil
cdef int compare_claims(const Claim* one, const Claim* other) noexcept nogil
cdef void copy_folder(const Claim* claim, char* folder) noexcept nogil
cdef void enlist_claim(Claim* claim) noexcept nogil
# A claim whose ticket is set from a reservation takes that place. Cancelling it again does nothing.
cdef void reserve(Reservation* reservation, int64_t count) noexcept nogil
cdef void cancel_reservation(Reservation* reservation) noexcept nogil
cdef void withdraw_claim(Claim* claim) noexcept nogil
# Call end_turn after MAY_PUBLISH.
cdef Turn take_turn(Claim* claim) noexcept nogil
cdef void end_turn(Claim* claim, bint published, bint synced) noexcept nogil


cdef inline bint share_a_folder(const Claim* one, const Claim* other) noexcept nogil:
    return one.device == other.device and one.folder == other.folder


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
cdef Status make_folders(const char* path, bint sync) noexcept nogil

cdef Status lock_file(int descriptor, bint wait) noexcept nogil
cdef void unlock_file(int descriptor) noexcept nogil
cdef bint sweep(const Claim* claim, bint thoroughly) noexcept nogil
