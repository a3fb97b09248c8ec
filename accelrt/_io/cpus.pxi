# How many CPUs the process may use: its affinity, and the quotas of its control groups.

from libc.limits cimport INT_MAX
from libc.stdio cimport FILE, fclose, fopen, fscanf, getline, snprintf, sscanf
from libc.stdlib cimport free
from libc.string cimport strchr, strcmp, strlen, strncmp, strrchr, strstr


cdef extern from "<sched.h>" nogil:
    ctypedef struct cpu_set_t:
        pass
    int sched_getaffinity(int process, size_t size, cpu_set_t* cpus)
    int CPU_COUNT(cpu_set_t* cpus)

cdef extern from "<sys/sysinfo.h>" nogil:
    int get_nprocs()

cdef enum:
    PATH_BYTES = 4096  # the widths in the formats below are one less
    NO_QUOTA = INT_MAX


cdef FILE* open_in(const char* folder, const char* name) noexcept nogil:
    cdef char[<int>PATH_BYTES] path
    return fopen(path, "re") if snprintf(path, PATH_BYTES, "%s/%s", folder, name) < PATH_BYTES else NULL


cdef void read_numbers(const char* folder, const char* name, long* first, long* second) noexcept nogil:
    """It leaves alone a number that the file lacks."""
    cdef FILE* file = open_in(folder, name)
    if file != NULL:
        _found = fscanf(file, "%ld %ld", first, second)
        fclose(file)


cdef int quota_of(const char* folder, bint unified) noexcept nogil:
    """One group's own quota, rounded up to whole CPUs."""
    cdef long quota = 0, period = 0, unused
    if unified:
        read_numbers(folder, "cpu.max", &quota, &period)
    else:
        read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused)
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused)
    if quota <= 0 or period <= 0:
        return NO_QUOTA
    return <int>min((quota - 1) // period + 1, <long>NO_QUOTA)


cdef bint lists_cpu(const char* names) noexcept nogil:
    """Whether "cpu" is among names that commas separate."""
    cdef char[<int>PATH_BYTES + 2] enclosed
    snprintf(enclosed, sizeof(enclosed), ",%s,", names)
    return strstr(enclosed, ",cpu,") != NULL


cdef void find_group(const char* root, bint unified, char* group) noexcept nogil:
    """The path of the process's group, in the unified hierarchy or in that of the CPU controller."""
    cdef FILE* groups = open_in(root, "proc/self/cgroup")
    cdef char[<int>PATH_BYTES] controllers
    cdef char* line = NULL
    cdef size_t capacity = 0
    group[0] = 0
    if groups == NULL:
        return
    while getline(&line, &capacity, groups) > 0:
        if unified:
            sscanf(line, "0::%4095[^\n]", group)
        elif sscanf(line, "%*d:%4095[^:]", controllers) == 1 and lists_cpu(controllers):
            sscanf(line, "%*d:%*[^:]:%4095[^\n]", group)
    free(line)
    fclose(groups)


cdef const char* below(const char* group, const char* top) noexcept nogil:
    """The rest of a group's path after that of the mounted group `top`; "" if it does not lie under that."""
    cdef size_t length = strlen(top) if strcmp(top, "/") else 0
    if strncmp(group, top, length) or group[length] != b"/" or strncmp(group + length, "/../", 4) == 0:
        return ""
    return group + length


cdef int tightest_in_mount(const char* root, const char* mount_point, const char* top, bint unified) noexcept nogil:
    cdef char[<int>PATH_BYTES] group, folder
    cdef size_t mount_length = strlen(root) + strlen(mount_point)
    cdef int tightest = NO_QUOTA
    find_group(root, unified, group)
    if snprintf(folder, PATH_BYTES, "%s%s%s", root, mount_point, below(group, top)) >= PATH_BYTES:
        return NO_QUOTA
    while True:
        tightest = min(tightest, quota_of(folder, unified))
        if strchr(folder + mount_length, b"/") == NULL:
            return tightest
        strrchr(folder, b"/")[0] = 0


cdef int tightest_quota(const char* root) noexcept nogil:
    """Of the process's groups and all their ancestors that are mounted. `root` stands before every path."""
    cdef FILE* mounts = open_in(root, "proc/self/mountinfo")
    cdef char[<int>PATH_BYTES] top, mount_point, kind, options
    cdef char* line = NULL
    cdef const char* separator
    cdef size_t capacity = 0
    cdef int tightest = NO_QUOTA
    cdef bint unified
    if mounts == NULL:
        return NO_QUOTA
    while getline(&line, &capacity, mounts) > 0:
        separator = strstr(line, " - cgroup")
        if separator == NULL or sscanf(separator, " - %4095s %*s %4095s", kind, options) != 2:
            continue
        unified = strcmp(kind, "cgroup2") == 0
        if (unified or lists_cpu(options)) and sscanf(line, "%*s %*s %*s %4095s %4095s", top, mount_point) == 2:
            tightest = min(tightest, tightest_in_mount(root, mount_point, top, unified))
    free(line)
    fclose(mounts)
    return tightest


cdef int usable_cpus() noexcept nogil:
    """At least 1. It reads several files, so keep the answer."""
    cdef cpu_set_t cpus
    # The call fails with more CPUs than the set has room for.
    cdef int count = CPU_COUNT(&cpus) if sched_getaffinity(0, sizeof(cpus), &cpus) == 0 else get_nprocs()
    return max(min(count, tightest_quota("")), 1)


def quota_under(bytes root):
    """The quota in CPUs, or None, by the /proc and /sys under that folder."""
    cdef int quota = tightest_quota(root)
    return None if quota == NO_QUOTA else quota
