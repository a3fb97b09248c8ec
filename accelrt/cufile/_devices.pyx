"""What file I/O asks of CUDA: see _io/devices."""

cimport cython

from accelrt._core.resource cimport Handle
from accelrt._core.span cimport Span
from accelrt._core.threads cimport atomic_store_pointer
from accelrt._io.devices cimport Awaited, Devices
from accelrt._io.engines.cufile cimport cufile_engine
from accelrt._io.engines.staging cimport staging_engine
from accelrt._io.state cimport FileState
from accelrt.cuda cimport _operand
from accelrt.cuda._array cimport Array
from accelrt.cuda._context cimport primary_context
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order cimport waits
from accelrt.cuda._order.ledger cimport holding
from accelrt.cufile._driver cimport open_driver

include "awaited.pxi"
include "evidence.pxi"
include "route.pxi"


@cython.final
cdef class CudaDevices(Devices):
    def __cinit__(self):
        self.staging, self.array_type, self.memory_type, self.holding = &staging_engine, Array, Memory, holding

    cdef object take(self, object array, Span* span, int wanted, str name):
        return _operand.take(array, span, wanted, name)

    cdef int locate(self, Span* span, str name) except -1:
        return _operand.locate(span, name)

    cdef int settle(self, object owner, const Span* span, object stream) except -1:
        return waits.settle(owner, span, stream)

    cdef Awaited new_awaited(self):
        return AwaitedStreams.__new__(AwaitedStreams)

    cdef int prepare(self, object device) except -1:
        primary_context(device)
        return 0

    cdef int open_cufile(self) except -1:
        open_driver(True)
        return 0

    cdef object force_cufile(self, Handle owner, FileState* file):
        """It needs no device, and so leaves decide_route to say how cuFile serves the file."""
        take_handle(owner, file, open_driver(False))
        file.for_devices = &cufile_engine
        return first_device_in_use()

    cdef tuple decide_route(self, Handle owner, FileState* file, str backend, object device):
        route, reason = find_route(owner, file, backend, device)
        atomic_store_pointer(<void**>&file.for_devices, &cufile_engine if route == "cufile" else &staging_engine)
        return route, reason
