# Know a file by its identity, and let the writers of one file end in the order in which they were submitted.
#
# No writer waits for an earlier one, which may be behind a stream or a priority. It publishes when it is ready, and the
# earlier one then finds that it is superseded, as it would have been a moment after publishing.
#
# A writer may reserve its place, and say which file it means later. What is published meanwhile is remembered for it.

from libc.errno cimport EINVAL, EISDIR, ELOOP, ENAMETOOLONG, ENOENT, errno
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset, strcmp, strcpy, strlen, strncmp, strrchr
from posix.stat cimport S_ISDIR, S_ISLNK, S_ISREG, lstat, stat, struct_stat
from posix.stdlib cimport realpath
from posix.unistd cimport readlink

from accelrt._core.status cimport LEAVES_HOLE, OUT_OF_MEMORY, Status, refused, system_failure
from accelrt._core.threads cimport (
    pthread_atfork,
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)


cdef extern from "<search.h>" nogil:
    void* tsearch(const void* key, void** root, int (*compare)(const void*, const void*) noexcept nogil)
    void* tdelete(const void* key, void** root, int (*compare)(const void*, const void*) noexcept nogil)

cdef enum:
    LINK_LIMIT = 40  # as the kernel's

# The claims on one file.
cdef struct Contest:
    Claim* latest
    uint64_t published  # the ticket of the last to have done so
    int64_t hole        # in its file
    bint synced
    bint publishing

# It stands in for a contest's last claim, for as long as an earlier reservation may join that contest.
cdef struct Memo:
    Claim claim
    uint64_t published
    Memo* next

cdef pthread_mutex_t mutex  # never held across a system call
cdef pthread_cond_t turn_ended
cdef void* contests
cdef uint64_t tickets = 0, generation = 0
cdef Reservation* oldest
cdef Reservation* newest
cdef Memo* first_memo
cdef Memo* last_memo


cdef void start_afresh() noexcept nogil:
    global contests, generation, oldest, newest, first_memo
    pthread_mutex_init(&mutex, NULL)
    pthread_cond_init(&turn_ended, NULL)
    contests, generation, oldest, newest, first_memo = NULL, generation + 1, NULL, NULL, NULL


start_afresh()
pthread_atfork(NULL, NULL, start_afresh)


# Which file a path means.

cdef char* joined(const char* folder, size_t length, const char* name) noexcept nogil:
    """The first `length` bytes of `folder`, a slash and `name`, to be freed; or NULL."""
    cdef char* path = <char*>malloc(length + strlen(name) + 2)
    if path != NULL:
        memcpy(path, folder, length)
        path[length] = b"/"
        strcpy(path + length + 1, name)
    return path


cdef Status move_to(Claim* claim, char* path) noexcept nogil:
    if path == NULL:
        return system_failure(errno)
    free(claim.owned_path)
    claim.path = claim.owned_path = path
    return 0


cdef Status follow_links(Claim* claim, struct_stat* old) noexcept nogil:
    """1 if they end at something, which `old` then describes. Else the path is where open() would create a file."""
    cdef char[<int>PATH_BYTES] text
    cdef ssize_t length
    cdef size_t kept
    if stat(claim.path, old) == 0:
        return move_to(claim, realpath(claim.path, NULL)) or 1
    if errno != ENOENT:
        return system_failure(errno)
    for _ in range(<int>LINK_LIMIT):
        length = readlink(claim.path, text, sizeof(text) - 1)
        if length < 0:
            return 0 if errno in (ENOENT, EINVAL) else system_failure(errno)
        text[length] = 0
        kept = 0 if text[0] == b"/" else strrchr(claim.path, b"/") - claim.path
        if move_to(claim, joined(claim.path, kept, text + (text[0] == b"/"))) < 0:
            return refused(OUT_OF_MEMORY)
    return system_failure(ELOOP)


cdef Status find_file(Claim* claim, bint follow) noexcept nogil:
    """A folder or a device is never replaced."""
    cdef struct_stat old
    cdef Status found
    if lstat(claim.path, &old) != 0:
        return 0 if errno == ENOENT else system_failure(errno)
    if S_ISLNK(old.st_mode) and follow:
        found = follow_links(claim, &old)
        if found <= 0:
            return found
    if not (S_ISREG(old.st_mode) or S_ISLNK(old.st_mode)):
        return system_failure(EISDIR if S_ISDIR(old.st_mode) else EINVAL)
    claim.replaces, claim.old_size = True, old.st_size
    return 0


cdef void copy_folder(const Claim* claim, char* folder) noexcept nogil:
    """With its last slash, into PATH_BYTES."""
    memcpy(folder, claim.path, claim.name - claim.path)
    folder[claim.name - claim.path] = 0


cdef Status find_folder(Claim* claim, const Claim* previous) noexcept nogil:
    cdef char[<int>PATH_BYTES] folder
    cdef struct_stat facts
    if strlen(claim.path) >= PATH_BYTES:
        return system_failure(ENAMETOOLONG)
    claim.name = strrchr(claim.path, b"/") + 1
    cdef ssize_t length = claim.name - claim.path
    if previous != NULL and previous.status == 0 and previous.name - previous.path == length:
        if strncmp(previous.path, claim.path, length) == 0:
            claim.device, claim.folder = previous.device, previous.folder
            return 0
    copy_folder(claim, folder)
    if stat(folder, &facts) != 0:
        return system_failure(errno)
    claim.device, claim.folder = facts.st_dev, facts.st_ino
    return 0


cdef void look_up(Claim* claim, const char* path, bint follow, const Claim* previous) noexcept nogil:
    """`path` is absolute. `previous` may be a claim that was just looked up, which saves a look at the same folder."""
    memset(claim, 0, sizeof(Claim))
    claim.path, claim.hole = path, INT64_MAX
    claim.status = find_file(claim, follow) or find_folder(claim, previous)
    if claim.status < 0:
        claim.name = claim.path


cdef int compare_claims(const Claim* one, const Claim* other) noexcept nogil:
    if one.device != other.device:
        return 1 if one.device > other.device else -1
    if one.folder != other.folder:
        return 1 if one.folder > other.folder else -1
    return strcmp(one.name, other.name)


# The order of a file's writers.

cdef int compare_contests(const void* one, const void* other) noexcept nogil:
    return compare_claims((<Contest*>one).latest, (<Contest*>other).latest)


cdef Contest* contest_for(Claim* claim) noexcept nogil:
    """A new one has the claim as its latest. NULL if there is no memory."""
    cdef Contest* fresh = <Contest*>calloc(1, sizeof(Contest))
    if fresh == NULL:
        return NULL
    fresh.latest = claim
    cdef Contest** found = <Contest**>tsearch(fresh, &contests, compare_contests)
    if found == NULL or found[0] != fresh:
        free(fresh)
    return NULL if found == NULL else found[0]


cdef bint leaves_hole(const Claim* claim, const Claim* earlier) noexcept nogil:
    """In the file that is there, or in one that is on its way."""
    while claim.hole != INT64_MAX and earlier != NULL and earlier.size <= claim.hole:
        earlier = earlier.earlier
    return claim.hole < claim.old_size or (earlier != NULL and claim.hole < earlier.size)


cdef void enlist_claim(Claim* claim) noexcept nogil:
    """Take the next place among the file's writers, or else set the status."""
    global tickets
    if claim.status == 0 and leaves_hole(claim, NULL):
        claim.status = refused(LEAVES_HOLE)
    if claim.status < 0:
        return
    pthread_mutex_lock(&mutex)
    cdef Contest* contest = contest_for(claim)
    if contest == NULL:
        claim.status = refused(OUT_OF_MEMORY)
    elif contest.latest != claim and leaves_hole(claim, contest.latest):
        claim.status = refused(LEAVES_HOLE)
    else:
        if contest.latest != claim:
            claim.earlier, contest.latest.later, contest.latest = contest.latest, claim, claim
        tickets += claim.ticket == 0
        claim.contest, claim.ticket, claim.generation = contest, claim.ticket or tickets, generation
    pthread_mutex_unlock(&mutex)


cdef inline Contest* contest_of(const Claim* claim) noexcept nogil:
    """In a forked child, the parent's claims have none."""
    return <Contest*>claim.contest if claim.generation == generation else NULL


cdef void leave_contest(Claim* claim) noexcept nogil:
    cdef Contest* contest = <Contest*>claim.contest
    if claim.earlier == NULL and claim.later == NULL:
        tdelete(contest, &contests, compare_contests)
        free(contest)
    else:
        (&contest.latest if claim.later == NULL else &claim.later.earlier)[0] = claim.earlier
        if claim.earlier != NULL:
            claim.earlier.later = claim.later


cdef void remember(Contest* contest) noexcept nogil:
    global first_memo, last_memo
    cdef Claim* claim = contest.latest
    cdef Memo* memo = <Memo*>calloc(1, sizeof(Memo) + strlen(claim.name) + 1)
    if memo == NULL:
        return
    memo.claim.device, memo.claim.folder, memo.published = claim.device, claim.folder, contest.published
    memo.claim.name, memo.claim.contest = strcpy(<char*>(memo + 1), claim.name), contest
    memo.claim.earlier, claim.later, contest.latest = claim, &memo.claim, &memo.claim
    (&first_memo if first_memo == NULL else &last_memo.next)[0] = memo
    last_memo = memo


cdef void withdraw_claim(Claim* claim) noexcept nogil:
    """Calling it again does nothing."""
    cdef Contest* contest = contest_of(claim)
    if contest != NULL:
        pthread_mutex_lock(&mutex)
        if oldest != NULL and oldest.ticket < contest.published == claim.ticket:
            remember(contest)
        leave_contest(claim)
        pthread_mutex_unlock(&mutex)
    free(claim.owned_path)
    claim.contest = claim.owned_path = NULL


cdef void reserve(Reservation* reservation, int64_t count) noexcept nogil:
    global tickets, oldest, newest
    pthread_mutex_lock(&mutex)
    reservation[0] = Reservation(tickets + 1, generation, newest, NULL)
    (&oldest if newest == NULL else &newest.later)[0] = reservation
    newest, tickets = reservation, tickets + count
    pthread_mutex_unlock(&mutex)


cdef void cancel_reservation(Reservation* reservation) noexcept nogil:
    global oldest, newest, first_memo
    cdef Memo* memo
    if reservation.generation != generation:
        return
    pthread_mutex_lock(&mutex)
    (&oldest if reservation.earlier == NULL else &reservation.earlier.later)[0] = reservation.later
    (&newest if reservation.later == NULL else &reservation.later.earlier)[0] = reservation.earlier
    while first_memo != NULL and (oldest == NULL or first_memo.published <= oldest.ticket):
        memo, first_memo = first_memo, first_memo.next
        leave_contest(&memo.claim)
        free(memo)
    pthread_mutex_unlock(&mutex)
    reservation.generation = 0


cdef Turn take_turn(Claim* claim) noexcept nogil:
    """It waits only for a writer that is in the midst of publishing."""
    cdef Contest* contest = contest_of(claim)
    cdef Turn turn = MAY_PUBLISH
    if contest == NULL:
        return turn
    pthread_mutex_lock(&mutex)
    while contest.publishing:
        pthread_cond_wait(&turn_ended, &mutex)
    if contest.published > claim.ticket:
        turn = SUPERSEDED_SYNCED if contest.synced else SUPERSEDED
        if contest.hole < claim.size:  # it was still a reservation when the later one looked for holes
            claim.status = refused(LEAVES_HOLE)
    contest.publishing = turn == MAY_PUBLISH
    pthread_mutex_unlock(&mutex)
    return turn


cdef void end_turn(Claim* claim, bint published, bint synced) noexcept nogil:
    cdef Contest* contest = contest_of(claim)
    if contest == NULL:
        return
    pthread_mutex_lock(&mutex)
    if published and not claim.only_new:  # which would have given way to an earlier writer
        contest.published, contest.hole, contest.synced = claim.ticket, claim.hole, synced
    contest.publishing = False
    pthread_cond_broadcast(&turn_ended)
    pthread_mutex_unlock(&mutex)
