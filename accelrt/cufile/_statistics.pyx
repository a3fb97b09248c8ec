"""Borrow cuFile's statistics, which the whole process shares, and leave them as they were.

They are counted for each GPU at level 3, once they have been started. Starting and stopping both wipe them, so that is
done only while nobody else has any.
"""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from accelrt._core cimport vendor
from accelrt._core.status cimport first_failure
from accelrt.raw cimport CUfilePerGpuStats_t, CUfileStatsLevel3_t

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
