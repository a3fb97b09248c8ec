cimport cython
from libc.stdint cimport int64_t, uint64_t

from accelrt._core.resource cimport Handle, Resource
from accelrt._core.threads cimport atomic_load
from accelrt.raw cimport nrt_tensor_t

cdef struct TensorState:
    Resource resource
    nrt_tensor_t* handle  # NULL if it is empty, since the runtime refuses 0 bytes
    int64_t nbytes
    int64_t place         # of its first byte, among numbers that no other allocation has

cdef struct Touch:
    int64_t start
    int64_t end

# The bytes that some work uses. Those that it writes come first.
cdef struct Footprint:
    Touch* touches
    int count
    int written
    bint is_sorted  # by sort_footprint

cdef enum:
    CALL = 1
    TRANSFER = 2

# A submitted call or file transfer that has not finished.
cdef struct Booking:
    const Footprint* footprint  # NULL once it has ended
    int kind
    uint64_t ticket
    uint64_t generation
    Booking* earlier
    Booking* later


cdef class NeuronMemory(Handle):
    cdef TensorState state


@cython.final
cdef class TensorUse:
    cdef NeuronMemory memory


cdef TensorUse use_tensor(NeuronMemory memory)

cdef uint64_t bookings  # how many there are,
cdef uint64_t transfer_bookings  # and how many of those are transfers

cdef int64_t new_place(int64_t nbytes) noexcept nogil
cdef void sort_footprint(Footprint* footprint) noexcept nogil
cdef void book(Booking* booking, const Footprint* footprint, int kind) noexcept nogil
cdef void end_booking(Booking* booking) noexcept nogil
cdef void await_bookings(const Footprint* footprint, const Booking* own, int kinds) noexcept nogil


cdef inline void await_work(const Footprint* footprint, int kinds) noexcept nogil:
    """Wait for the submitted work of those kinds that writes what this uses, or uses what this writes."""
    if atomic_load(&bookings):
        await_bookings(footprint, NULL, kinds)


cdef inline void await_work_on(
    const TensorState* tensor, int64_t offset, int64_t size, bint writes, int kinds
) noexcept nogil:
    cdef Touch touch = Touch(tensor.place + offset, tensor.place + offset + size)
    cdef Footprint footprint = Footprint(&touch, 1, writes, True)
    await_work(&footprint, kinds)
