"""Ask a loaded library for its version. None of these calls needs a device."""

from libc.string cimport memset

from accelrt._core cimport vendor
from accelrt._core.status cimport Status, check
from accelrt._dl cimport slots
from accelrt.raw cimport nrt_version_t

from accelrt._core._tables import SYMBOLS
from accelrt._core.libraries import LIBRARIES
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


cdef long long returned_by(str function) except? -1:
    """For a required function that takes nothing and returns a size_t."""
    cdef int slot = [symbol for _, symbol, _ in SYMBOLS].index(function)
    cdef size_t number
    with nogil:
        number = (<size_t (*)() noexcept nogil>slots[slot])()
    return <long long>number


def library_version(str name):
    cdef str function = LIBRARIES[name].version
    cdef int major = 0, minor = 0, number = 0
    cdef nrt_version_t nrt
    cdef Status status
    if function == "cuDriverGetVersion":
        with nogil:
            status = vendor.cuDriverGetVersion(&number)
        check(status)
        return cuda_style(name, number)
    if function == "cuFileGetVersion":
        with nogil:
            status = vendor.cuFileGetVersion(&number)
        check(status)
        return cuda_style(name, number)
    if function == "cublasGetVersion_v2":
        with nogil:
            status = vendor.cublasGetVersion_v2(NULL, &number)
        check(status)
        return three_part(name, number)
    if function == "nvrtcVersion":
        with nogil:
            status = vendor.nvrtcVersion(&major, &minor)
        check(status)
        positive(name, major)
        return major, minor
    if function == "nrt_get_version":
        memset(&nrt, 0, sizeof(nrt))
        with nogil:
            status = vendor.nrt_get_version(&nrt, sizeof(nrt))
        check(status)
        positive(name, nrt.rt_major)
        return nrt.rt_major, nrt.rt_minor, nrt.rt_patch, nrt.rt_maintenance
    return three_part(name, returned_by(function))


def runtime_version(str name):
    return cuda_style("CUDA runtime", returned_by(LIBRARIES[name].runtime_version))
