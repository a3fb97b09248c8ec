# accelrt's own way to call a vendor function: `vendor.cuInit(0)` returns a Status that names cuInit.
#
# Those functions are in a C header that tools/generate.py writes. It calls the ones below, by their C names.

from libc.errno cimport EIO, errno
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t  # no-cython-lint
from posix.time cimport timespec  # no-cython-lint
from posix.types cimport off_t  # no-cython-lint

from accelrt._core.status cimport UNSUPPORTED, VENDOR, Status, failure, system_failure
from accelrt._dl cimport slots
from accelrt.raw cimport CU_FILE_CUDA_DRIVER_ERROR, CU_FILE_DRIVER_NOT_INITIALIZED


cdef inline void* pointer_in "accelrt_slot" (int slot) noexcept nogil:
    return slots[slot]


cdef inline Status unsupported "accelrt_unsupported" (int slot) noexcept nogil:
    return failure(UNSUPPORTED, slot, 0)


cdef inline Status from_code "accelrt_from_code" (int slot, int code) noexcept nogil:
    return 0 if code == 0 else failure(VENDOR, slot, code)


cdef inline Status from_cufile_error "accelrt_from_cufile_error" (int slot, int code, int driver_code) noexcept nogil:
    return from_code(slot, code | driver_code << 16 if code == CU_FILE_CUDA_DRIVER_ERROR else code)


cdef inline Status from_cufile_count "accelrt_from_cufile_count" (int slot, Py_ssize_t count) noexcept nogil:
    # A failure is -1 with a POSIX or a cuFile code in errno, or a negated code.
    if count >= 0:
        return count
    cdef int code = errno if count == -1 else -count
    if code >= CU_FILE_DRIVER_NOT_INITIALIZED:
        return failure(VENDOR, slot, code)
    return system_failure(code if code > 0 else EIO)


include "_checked_calls.pxi"
