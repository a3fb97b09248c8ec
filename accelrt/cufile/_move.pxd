from libc.stdint cimport int64_t

from accelrt._core.span cimport HOST
from accelrt._core.status cimport Status
from accelrt._core.threads cimport atomic_load
from accelrt.cufile._batch cimport BATCH_LIMIT
from accelrt.cufile._posix cimport posix_transfer
from accelrt.cufile._state cimport BY_CUFILE, FileState, Transfer

cdef enum:
    RUN_LIMIT = BATCH_LIMIT  # how many small transfers one thread takes at a time,
    RUN_BYTES = 2 << 20      # and for a device, how many bytes


cdef Status cufile_transfer(FileState* file, const Transfer* piece) noexcept nogil
cdef Status move_device(FileState* file, const Transfer* piece) noexcept nogil
cdef void move_run(FileState* file, Transfer* items, int count) noexcept nogil


cdef inline bint by_cufile(FileState* file, const Transfer* transfer) noexcept nogil:
    return file.cufile_only if transfer.device == HOST else atomic_load(&file.route) == BY_CUFILE


cdef inline Status move(FileState* file, const Transfer* piece) noexcept nogil:
    """All of one piece, on this thread. Only the end of the file makes it short."""
    if piece.device != HOST:
        return move_device(file, piece) if piece.size else 0
    return cufile_transfer(file, piece) if file.cufile_only else posix_transfer(file, piece)


cdef inline Transfer part_of(const Transfer* whole, int64_t start, int64_t size) noexcept nogil:
    return Transfer(whole.ptr + start, size, whole.offset + start, whole.device, whole.write, whole.direct, 0)
