"""Ask a loaded library for its version. None of these calls needs a device."""

from libc.string cimport memset

from accelrt._core cimport vendor
from accelrt._core.status cimport Status, check
from accelrt.raw cimport nrt_version_t

from accelrt.errors import Error


cdef int positive(str name, long long number) except -1:
    if number <= 0:
        raise Error(f"the {name} library reports version {number}, so it is a stub or is damaged")
    return 0


cdef tuple cuda_style(str name, long long number):
    positive(name, number)
    return number // 1000, number % 1000 // 10


cdef tuple three_part(str name, long long number):
    positive(name, number)
    return number // 10000, number % 10000 // 100, number % 100


def library_version(str name):
    cdef int major = 0, minor = 0, number = 0
    cdef size_t wide
    cdef nrt_version_t nrt
    cdef Status status
    if name == "cuda":
        with nogil:
            status = vendor.cuDriverGetVersion(&number)
        check(status)
        return cuda_style(name, number)
    if name == "cufile":
        with nogil:
            status = vendor.cuFileGetVersion(&number)
        check(status)
        return cuda_style(name, number)
    if name == "cublas":
        with nogil:
            status = vendor.cublasGetVersion_v2(NULL, &number)
        check(status)
        return three_part(name, number)
    if name == "cudnn":
        with nogil:
            wide = vendor.cudnnGetVersion()
        return three_part(name, <long long>wide)
    if name == "nvrtc":
        with nogil:
            status = vendor.nvrtcVersion(&major, &minor)
        check(status)
        positive(name, major)
        return major, minor
    memset(&nrt, 0, sizeof(nrt))
    with nogil:
        status = vendor.nrt_get_version(&nrt, sizeof(nrt))
    check(status)
    positive(name, nrt.rt_major)
    return nrt.rt_major, nrt.rt_minor, nrt.rt_patch, nrt.rt_maintenance


def cublas_runtime_version():
    cdef size_t number
    with nogil:
        number = vendor.cublasGetCudartVersion()
    return cuda_style("CUDA runtime", <long long>number)


def cudnn_runtime_version():
    cdef size_t number
    with nogil:
        number = vendor.cudnnGetCudartVersion()
    return cuda_style("CUDA runtime", <long long>number)
