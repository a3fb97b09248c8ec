# Find out whether cuFile serves a file by GPUDirect Storage. It copies through the host without saying so.

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset
from posix.fcntl cimport F_GETFL, O_ACCMODE, O_DIRECT, O_WRONLY, fcntl

from accelrt._core cimport vendor
from accelrt._core.status cimport Status, check, first_failure
from accelrt.cuda._context cimport ContextState, activate_relaxed, relax, restore
from accelrt.cuda._memory cimport Memory, allocate
from accelrt.cufile._driver cimport Driver
from accelrt.raw cimport (
    CU_FILE_ALLOW_COMPAT_MODE,
    CU_FILE_HANDLE_TYPE_OPAQUE_FD,
    CUfileDescr_t,
    CUfileDrvProps_t,
    CUfileHandle_t,
    CUfilePerGpuStats_t,
    CUfileStatsLevel3_t,
)

import os
import stat

from accelrt.cufile._witness import TEST_BYTES, can_be_tested, stand_in_for

# Borrow cuFile's statistics, which the whole process shares, and leave them as they were.
#
# They are counted for each GPU at level 3, once they have been started. Starting and stopping both wipe them, so that
# is done only while nobody else has any.

cdef enum:
    FIRST_VERSION = 1150
    PER_GPU_LEVEL = 3
    MAX_GPUS = 16
    OPERATION_COUNTERS = 12  # the successes and failures of six kinds of call, with which every level begins
    # CUfileStatsLevel3_t is a CUfileStatsLevel2_t, the number of GPUs in a word of its own, and their statistics.
    LEVEL_2_WORDS = 128
    LEVEL_2_WORDS_FROM_1_19 = 142
    SNAPSHOT_WORDS = 4096  # six times what any known release writes

cdef struct Snapshot:
    uint64_t words[<int>SNAPSHOT_WORDS]

# Reads into device memory, on all GPUs, by the way that they took.
cdef struct Reads:
    uint64_t nvidia_fs
    uint64_t peer_to_peer
    uint64_t through_host

# What start_counting changed.
cdef struct Counting:
    int old_level
    bint started


cdef int library_version() noexcept nogil:
    cdef int version = 0
    vendor.cuFileGetVersion(&version)
    return version


cdef bint has_statistics() noexcept nogil:
    return library_version() >= FIRST_VERSION


cdef Status take_snapshot(Snapshot* snapshot) noexcept nogil:
    memset(snapshot, 0, sizeof(Snapshot))
    return vendor.cuFileGetStatsL3(<CUfileStatsLevel3_t*>snapshot)


cdef bint is_blank(const Snapshot* snapshot) noexcept nogil:
    for index in range(OPERATION_COUNTERS):
        if snapshot.words[index]:
            return False
    return True


cdef Status start_counting(Counting* counting) noexcept nogil:
    """Call stop_counting afterwards, even if this fails."""
    cdef Snapshot snapshot
    counting[0] = Counting(PER_GPU_LEVEL, False)
    cdef Status status = vendor.cuFileGetStatsLevel(&counting.old_level)
    if status < 0 or counting.old_level == PER_GPU_LEVEL:
        return status
    status = vendor.cuFileSetStatsLevel(PER_GPU_LEVEL) or take_snapshot(&snapshot)
    # At level 0, somebody may have paused with counts that they still want.
    if status < 0 or counting.old_level != 0 or not is_blank(&snapshot):
        return status
    counting.started = True
    return vendor.cuFileStatsStart()


cdef Status count_reads(Reads* reads) noexcept nogil:
    cdef Snapshot snapshot
    cdef Status status = take_snapshot(&snapshot)
    cdef uint64_t* after_level_2 = snapshot.words + (
        LEVEL_2_WORDS_FROM_1_19 if library_version() >= 1190 else LEVEL_2_WORDS
    )
    cdef uint32_t gpu_count = <uint32_t>after_level_2[0]
    cdef const CUfilePerGpuStats_t* gpus = <CUfilePerGpuStats_t*>(after_level_2 + 1)
    reads[0] = Reads(0, 0, 0)
    if gpu_count > MAX_GPUS:  # a layout that is not known
        return status
    for index in range(gpu_count):
        reads.nvidia_fs += gpus[index].n_nvfs_reads
        reads.peer_to_peer += gpus[index].n_p2p_reads
        reads.through_host += gpus[index].n_posix_reads
    return status


cdef Status stop_counting(const Counting* counting) noexcept nogil:
    cdef Status status = vendor.cuFileStatsStop() if counting.started else 0
    if counting.old_level == PER_GPU_LEVEL:
        return status
    return first_failure(status, vendor.cuFileSetStatsLevel(counting.old_level))


# The verdict. The caller holds the setup lock, and has entered the driver.

cdef extern from "<sys/ioctl.h>" nogil:
    int ioctl(int descriptor, unsigned long request, void* argument)

cdef extern from "<linux/fs.h>":
    unsigned long FS_IOC_GETFLAGS

cdef enum:
    ATTEMPTS = 3

# Where test reads land, for each device. They are kept, since freeing device memory waits for every stream.
cdef dict buffers = {}


def buffer_count():
    return len(buffers)


def release_buffers():
    buffers.clear()


@cython.final
cdef class Verdict:
    """What is known of how cuFile serves a file, and on what grounds."""

    cdef bint direct  # GPUDirect Storage is proven
    cdef bint known   # it is proven or disproven
    cdef str grounds


cdef Verdict unknown(object grounds):
    cdef Verdict verdict = Verdict.__new__(Verdict)
    verdict.grounds = " ".join(str(grounds).split())
    return verdict


cdef Verdict proven(bint direct, str grounds):
    cdef Verdict verdict = unknown(grounds)
    verdict.direct, verdict.known = direct, True
    return verdict


cdef Status register_descriptor(int descriptor, CUfileHandle_t* handle) noexcept nogil:
    cdef CUfileDescr_t description
    memset(&description, 0, sizeof(description))
    description.type, description.handle.fd = CU_FILE_HANDLE_TYPE_OPAQUE_FD, descriptor
    cdef Status relaxed = relax()
    cdef Status status = vendor.cuFileHandleRegister(handle, &description)
    restore(relaxed, 0)
    return status


cdef Status deregister_handle(CUfileHandle_t handle) noexcept nogil:
    cdef Status relaxed = relax()
    return restore(relaxed, vendor.cuFileHandleDeregister(handle))


cdef tuple kind_of(int descriptor):
    """What cuFile goes by: the storage, O_DIRECT, and attributes such as compression and encryption."""
    cdef long attributes = 0
    facts = os.fstat(descriptor)
    if stat.S_ISREG(facts.st_mode):
        with nogil:
            ioctl(descriptor, FS_IOC_GETFLAGS, &attributes)  # a file system with none refuses it
    storage = facts.st_dev, facts.st_rdev, os.fstatvfs(descriptor).f_fsid
    return storage, fcntl(descriptor, F_GETFL) & O_DIRECT, attributes


cdef Verdict known_verdict(Driver driver, int descriptor):
    """That of an earlier file of the same kind, or None."""
    return driver.verdicts.get(kind_of(descriptor))


cdef Status read_block(CUfileHandle_t handle, Memory buffer) noexcept nogil:
    return min(vendor.cuFileRead(handle, buffer.ptr, buffer.nbytes, 0, 0), 0)


cdef Status count_one_read(CUfileHandle_t handle, Memory buffer, Reads* reads) noexcept nogil:
    """Other threads' reads are counted too, so it tries again when the reads took both ways."""
    cdef Counting counting
    cdef Reads before
    cdef Status status = start_counting(&counting)
    for _ in range(ATTEMPTS):
        status = status or count_reads(&before) or read_block(handle, buffer) or count_reads(reads)
        if status < 0:
            break
        reads.nvidia_fs -= before.nvidia_fs
        reads.peer_to_peer -= before.peer_to_peer
        reads.through_host -= before.through_host
        if not (reads.through_host and (reads.nvidia_fs or reads.peer_to_peer)):
            break
    return first_failure(status, stop_counting(&counting))


cdef Verdict by_statistics(CUfileHandle_t handle, Memory buffer):
    cdef Reads reads
    cdef Status status
    with nogil:
        status = activate_relaxed(buffer.context)
        if status >= 0:
            status = restore(status, count_one_read(handle, buffer, &reads))
    check(status)
    cdef bint direct = reads.nvidia_fs or reads.peer_to_peer
    if direct and reads.through_host:
        return unknown("other threads' reads hid a test read in cuFile's statistics")
    if not direct and not reads.through_host:
        return unknown("cuFile's statistics do not show which way a test read took")
    way = "through the host" if reads.through_host else "by nvidia-fs" if reads.nvidia_fs else "by PCI peer-to-peer"
    return proven(direct, f"cuFile's statistics show that a test read on this file system went {way}")


cdef Verdict by_success(CUfileHandle_t handle, Memory buffer):
    cdef Status status
    with nogil:
        status = activate_relaxed(buffer.context)
        if status >= 0:
            status = restore(status, read_block(handle, buffer))
    check(status)
    return proven(True, "a test read on this file system worked with cuFile's compatibility mode turned off")


cdef Verdict test_handle(CUfileHandle_t handle, ContextState* context, bint counted):
    if context.device not in buffers:
        buffers[context.device] = allocate(context, TEST_BYTES, False)
    buffer = buffers[context.device]
    return by_statistics(handle, buffer) if counted else by_success(handle, buffer)


cdef Verdict test_stand_in(int descriptor, ContextState* context, bint counted):
    cdef CUfileHandle_t handle
    cdef Status status
    cdef int stand_in
    with stand_in_for(descriptor, fcntl(descriptor, F_GETFL) & O_DIRECT != 0) as opened:
        stand_in = opened
        if kind_of(stand_in) != kind_of(descriptor):
            return unknown("it has no block to test a read on, and new files in its folder are of another kind")
        with nogil:
            status = register_descriptor(stand_in, &handle)
        check(status)
        try:
            return test_handle(handle, context, counted)
        finally:
            with nogil:
                status = deregister_handle(handle)
            check(status)


cdef bint may_fall_back() except -1:
    cdef CUfileDrvProps_t properties
    cdef Status status
    properties.nvfs.dcontrolflags = 1 << CU_FILE_ALLOW_COMPAT_MODE  # silence is no proof
    with nogil:
        status = vendor.cuFileDriverGetProperties(&properties)
    check(status)
    return properties.nvfs.dcontrolflags >> CU_FILE_ALLOW_COMPAT_MODE & 1


cdef Verdict test_file(Driver driver, int descriptor, CUfileHandle_t handle, ContextState* context):
    """`handle` is the descriptor's. A verdict that is known is kept for other files of the same kind."""
    cdef Verdict verdict
    cdef bint counted
    with nogil:
        counted = has_statistics()
    if not counted and may_fall_back():
        return unknown("cuFile has no statistics before 1.15, and allow_compat_mode lets it copy through the host")
    if fcntl(descriptor, F_GETFL) & O_ACCMODE != O_WRONLY and can_be_tested(descriptor):
        verdict = test_handle(handle, context, counted)
    else:
        try:
            verdict = test_stand_in(descriptor, context, counted)
        except OSError as error:
            return unknown(f"it has no block to test a read on, and a test in its folder failed: {error.strerror}")
    if verdict.known:
        driver.verdicts[kind_of(descriptor)] = verdict
    return verdict
