from libc.stdint cimport int64_t

from accelrt._core.span cimport HOST
from accelrt._core.status cimport Status
from accelrt._core.threads cimport atomic_load
from accelrt.cufile._neuron cimport tensor_transfer
from accelrt.cufile._posix cimport posix_transfer
from accelrt.cufile._state cimport BY_CUFILE, FileState, Transfer

cdef enum:
    BATCH_LIMIT = 32  # half of the buffers in cuFile's pool


cdef Status batch_transfer(FileState* file, Transfer* items, int count) noexcept nogil
cdef Status drop_spare_batch(FileState* file) noexcept nogil


cdef enum:
    RUN_LIMIT = BATCH_LIMIT  # how many small transfers one thread takes at a time,
    RUN_BYTES = 2 << 20      # and for a device, how many bytes


cdef Status cufile_transfer(FileState* file, const Transfer* piece) noexcept nogil
cdef Status move_device(FileState* file, const Transfer* piece) noexcept nogil
cdef void move_run(FileState* file, Transfer* items, int count) noexcept nogil


cdef inline bint by_cufile(FileState* file, const Transfer* transfer) noexcept nogil:
    return file.cufile_only if transfer.device < 0 else atomic_load(&file.route) == BY_CUFILE


cdef inline Status move(FileState* file, const Transfer* piece) noexcept nogil:
    """All of one piece, on this thread. Only the end of the file makes it short."""
    if piece.device == HOST:
        return cufile_transfer(file, piece) if file.cufile_only else posix_transfer(file, piece)
    if piece.size == 0:
        return 0
    return move_device(file, piece) if piece.tensor == NULL else tensor_transfer(file, piece, move)


cdef inline Transfer part_of(const Transfer* whole, int64_t start, int64_t size) noexcept nogil:
    cdef Transfer part = whole[0]
    part.ptr, part.size, part.offset, part.result = whole.ptr + start, size, whole.offset + start, 0
    return part
