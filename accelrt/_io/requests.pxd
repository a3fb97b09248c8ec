from libc.stdint cimport int64_t

from accelrt._core.neuron_memory cimport Footprint
from accelrt._core.span cimport Span
from accelrt._core.status cimport Status
from accelrt._io.devices cimport Awaited
from accelrt._io.outcome cimport Submitted
from accelrt._io.scheduler cimport Scheduler
from accelrt._io.state cimport FileState, Transfer


cdef class Requests(Submitted):
    cdef Scheduler* scheduler  # entered, as each file is, until the requests are over
    cdef bint direct
    cdef bint single           # its result is a count, and not a list
    cdef object stream         # what was named to come first, in place of the buffers' own streams
    cdef object after
    cdef int device            # of a buffer, or HOST
    cdef list buffers
    cdef FileState* last_file
    cdef list files
    cdef set file_set          # their identities, once there are several
    cdef dict paths            # as each was given: its bytes; or None
    cdef Awaited awaited       # or None
    cdef Footprint footprint   # on Neuron tensors
    cdef object first_path     # of its files

    cdef int begin(self, object queue, Scheduler* scheduler, bint write, object priority) except -1
    cdef int make_room(self, int64_t capacity) except -1
    cdef int use_file(self, object owner, FileState* file) except -1
    cdef const char* use_path(self, object path) except NULL
    cdef int add(self, FileState* file, const char* path, buf, offset, size, buf_offset) except -1
    cdef object take_array(self, Transfer* transfer, buf, offset, size, buf_offset)
    cdef int follow_users(self, object owner, const Span* span) except -1
    cdef int add_entry(self, FileState* file, const char* path, object entry, Py_ssize_t start) except -1
    cdef int refuse(self, object error) except -1
    cdef int gather_waits(self) except -1
    cdef object run(self)
    cdef int follow_transfers(self) except -1
    cdef object submit(self)
    cdef list results(self)


cdef int as_priority(object priority) except? -1
cdef object io_error(object path, Status status)
cdef Status check_io(object owner, Status status) except -1
