# The kernel's ABI for io_uring, which is declared here so that the build needs none of its headers.

from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t, uint8_t

cdef struct io_uring_sqe:
    uint8_t opcode
    uint8_t flags
    uint16_t ioprio
    int32_t fd
    uint64_t off
    uint64_t addr
    uint32_t len
    uint32_t rw_flags
    uint64_t user_data
    uint64_t unused[3]

cdef struct io_uring_cqe:
    uint64_t user_data
    int32_t res
    uint32_t flags

cdef struct io_sqring_offsets:
    uint32_t head
    uint32_t tail
    uint32_t ring_mask
    uint32_t ring_entries
    uint32_t flags
    uint32_t dropped
    uint32_t array
    uint32_t unused[3]

cdef struct io_cqring_offsets:
    uint32_t head
    uint32_t tail
    uint32_t ring_mask
    uint32_t ring_entries
    uint32_t overflow
    uint32_t cqes
    uint32_t unused[4]

cdef struct io_uring_params:
    uint32_t sq_entries
    uint32_t cq_entries
    uint32_t flags
    uint32_t sq_thread_cpu
    uint32_t sq_thread_idle
    uint32_t features
    uint32_t unused[4]
    io_sqring_offsets sq_off
    io_cqring_offsets cq_off

cdef enum:
    SYS_io_uring_setup = 425  # on every architecture that accelrt supports
    SYS_io_uring_enter = 426
    IORING_OP_READV = 1
    IORING_OP_WRITEV = 2
    IORING_OP_READ = 22
    IORING_OP_WRITE = 23
    IORING_SETUP_COOP_TASKRUN = 256
    IORING_FEAT_SINGLE_MMAP = 1
    IORING_FEAT_RW_CUR_POS = 8
    IORING_ENTER_GETEVENTS = 1
    IORING_OFF_SQES = 0x10000000
