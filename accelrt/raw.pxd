# The vendors' functions under their exported names, each `noexcept nogil`.
#
# Load the library first, with accelrt.load(name). Until then a call returns the vendor's
# "not initialised" code. Nothing here knows of fork, the driver-only policy or contexts.
#
# The declarations are those of include/abi. Cython prefixes their C names, so a vendor's
# own header can be included beside them.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t  # no-cython-lint
from posix.time cimport timespec  # no-cython-lint
from posix.types cimport off_t  # no-cython-lint


cdef extern from "<stdbool.h>":
    ctypedef bint _Bool

include "_raw_declarations.pxi"
