# accelrt's own way to call a vendor function: `vendor.cuInit(0)` returns a Status that names cuInit.

from libc.errno cimport EIO, errno
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t  # no-cython-lint
from posix.time cimport timespec  # no-cython-lint
from posix.types cimport off_t  # no-cython-lint

from accelrt._core.dl cimport slots  # no-cython-lint
from accelrt._core.status cimport UNSUPPORTED, VENDOR, Status, failure, system_failure  # no-cython-lint
from accelrt.raw cimport CU_FILE_CUDA_DRIVER_ERROR, CU_FILE_DRIVER_NOT_INITIALIZED, CUfileError_t


cdef inline Status from_code(int slot, int code) noexcept nogil:
    return 0 if code == 0 else failure(VENDOR, slot, code)


cdef inline Status from_cufile_error(int slot, CUfileError_t error) noexcept nogil:
    if error.err == CU_FILE_CUDA_DRIVER_ERROR:
        return failure(VENDOR, slot, <int>error.err | <int>error.cu_err << 16)
    return from_code(slot, error.err)


cdef inline Status from_cufile_count(int slot, ssize_t count) noexcept nogil:
    # A failure is -1 with a POSIX or a cuFile code in errno, or a negated code.
    if count >= 0:
        return count
    cdef int code = errno if count == -1 else -count
    if code >= CU_FILE_DRIVER_NOT_INITIALIZED:
        return failure(VENDOR, slot, code)
    return system_failure(code if code > 0 else EIO)


include "_checked_calls.pxi"
