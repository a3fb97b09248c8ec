# Name the hidden files of writers, and remove those whose writer is dead.
#
# A writer holds a lock on its hidden file, which the kernel gives up however the process ends. Some network mounts keep
# their locks to one machine, so the name also says which boot of which machine made the file.

from libc.errno cimport EAGAIN, EBADF, errno
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdio cimport snprintf
from libc.string cimport strcmp, strlen, strncmp
from libc.time cimport time
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY, O_RDWR, open
from posix.stat cimport S_ISREG, struct_stat
from posix.unistd cimport close, getpid, read

from accelrt._core.status cimport Status, system_failure
from accelrt._core.threads cimport atomic_add, atomic_load, atomic_store
from accelrt._io.threads cimport microseconds_now


cdef extern from "<dirent.h>" nogil:
    ctypedef struct DIR:
        pass
    struct dirent:
        char d_name[1]
    DIR* opendir(const char* path)
    dirent* readdir(DIR* folder)
    int dirfd(DIR* folder)
    long telldir(DIR* folder)
    void seekdir(DIR* folder, long position)
    int closedir(DIR* folder)

cdef extern from "<fcntl.h>" nogil:
    enum:
        AT_SYMLINK_NOFOLLOW
        O_NOFOLLOW
    int openat(int folder, const char* name, int flags)
    int fstatat(int folder, const char* name, struct_stat* facts, int flags)
    int unlinkat(int folder, const char* name, int flags)

cdef extern from "<sys/file.h>" nogil:
    enum:
        LOCK_EX
        LOCK_NB
        LOCK_UN
    int flock(int descriptor, int operation)

cdef extern from "<sys/random.h>" nogil:
    enum:
        GRND_NONBLOCK
    ssize_t getrandom(void* buffer, size_t size, unsigned int flags)

cdef extern from "<sys/sysmacros.h>" nogil:
    unsigned int major(uint64_t device)

cdef enum:
    IDLE_SECONDS = 600  # after which a file is taken for dead where no lock can say
    # A larger folder is swept a part at a time, and so rarely that it costs about 1% of a thread.
    SMALL_FOLDER = 64
    PART_ENTRIES = 16384
    REST_MICROSECONDS = 50  # for each entry
    REMEMBERED = 4096

cdef struct Sweep:
    uint64_t folder
    uint64_t due
    uint64_t position

cdef const char* PREFIX = ".accelrt-"
cdef const char* SUFFIX = ".tmp"
cdef char[9] boot = b"00000000\0"
cdef uint64_t names = 0
cdef Sweep sweeps[<int>REMEMBERED]  # a race or a collision only moves a sweep


cdef bint learn_boot() noexcept nogil:
    cdef int descriptor = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC)
    cdef bint known = descriptor >= 0 and read(descriptor, boot, 8) == 8
    if descriptor >= 0:
        close(descriptor)
    return known


cdef bint knows_boot = learn_boot()


cdef void choose_hidden_name(char* name) noexcept nogil:
    """.accelrt-BOOT-TOKEN.tmp, with eight hexadecimal digits in each."""
    cdef uint32_t token = <uint32_t>((getpid() * <uint64_t>2654435761 + microseconds_now()) + atomic_add(&names, 1))
    getrandom(&token, sizeof(token), GRND_NONBLOCK)
    snprintf(name, HIDDEN_NAME_BYTES, "%s%s-%08x%s", PREFIX, boot, token, SUFFIX)


cdef Status lock_file(int descriptor, bint wait) noexcept nogil:
    return 0 if flock(descriptor, LOCK_EX | (0 if wait else LOCK_NB)) == 0 else system_failure(errno)


cdef void unlock_file(int descriptor) noexcept nogil:
    """Closing would not do that while a forked child has the descriptor."""
    flock(descriptor, LOCK_UN)


cdef bint is_on_a_local_disk(uint64_t device) noexcept nogil:
    """False is no proof of a network."""
    return major(device) != 0


cdef bint is_hidden_name(const char* name) noexcept nogil:
    return strncmp(name, PREFIX, strlen(PREFIX)) == 0 and strcmp(name + strlen(name) - strlen(SUFFIX), SUFFIX) == 0


cdef Status open_and_lock(int folder, const char* name, int flags) noexcept nogil:
    cdef int descriptor = openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)
    cdef Status status = lock_file(descriptor, False) if descriptor >= 0 else system_failure(errno)
    if status < 0 <= descriptor:
        close(descriptor)
    return status or descriptor


cdef void remove_if_dead(int folder, const char* name) noexcept nogil:
    cdef struct_stat facts, again
    if fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) != 0 or not S_ISREG(facts.st_mode):
        return
    cdef Status locked = open_and_lock(folder, name, O_RDONLY)
    if locked == system_failure(EBADF):  # NFS locks only what is open for writing
        locked = open_and_lock(folder, name, O_RDWR)
    cdef bint is_ours = knows_boot and strncmp(name + strlen(PREFIX), boot, 8) == 0
    cdef bint is_idle = time(NULL) - facts.st_mtime > IDLE_SECONDS
    cdef bint lock_tells = locked >= 0 and (is_ours or is_on_a_local_disk(facts.st_dev))
    if lock_tells or (locked != system_failure(EAGAIN) and is_idle):
        if fstatat(folder, name, &again, AT_SYMLINK_NOFOLLOW) == 0 and again.st_ino == facts.st_ino:
            unlinkat(folder, name, 0)
    if locked >= 0:
        unlock_file(<int>locked)
        close(<int>locked)


cdef bint sweep(const Claim* claim, bint thoroughly) noexcept nogil:
    """Whether it went through all of the claim's folder. What it cannot remove is left for another time."""
    cdef char[<int>PATH_BYTES] folder
    cdef uint64_t key = (claim.folder + (claim.device << 40)) * <uint64_t>0x9E3779B97F4A7C15
    cdef Sweep* last = &sweeps[(key >> 32) % REMEMBERED]
    cdef bint resumes = not thoroughly and atomic_load(&last.folder) == key
    cdef long start = atomic_load(&last.position) if resumes else 0
    cdef int64_t count = 0
    if resumes and <uint64_t>microseconds_now() < atomic_load(&last.due):
        return False
    copy_folder(claim, folder)
    cdef DIR* entries = opendir(folder)
    if entries == NULL:
        return False
    if start:
        seekdir(entries, start)
    cdef dirent* entry = readdir(entries)
    while entry != NULL and (thoroughly or count < PART_ENTRIES):
        if is_hidden_name(entry.d_name):
            remove_if_dead(dirfd(entries), entry.d_name)
        count += 1
        atomic_store(&last.position, telldir(entries))
        entry = readdir(entries)
    closedir(entries)
    if entry == NULL:
        atomic_store(&last.position, 0)
    atomic_store(&last.folder, key)
    atomic_store(&last.due, microseconds_now() + count * REST_MICROSECONDS if count > SMALL_FOLDER else 0)
    return start == 0 and entry == NULL
