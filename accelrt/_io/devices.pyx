"""All that file I/O needs of CUDA, as two abstract classes, so that a program with only host arrays imports none of it.

`cufile` provides the real ones. They are made when CUDA starts, or when a transfer first meets a device.
"""

from accelrt._core.resource cimport CUDA_RUNTIME, gate_of

from accelrt._core.loader import before_cuda_starts
from accelrt._core.setup_lock import setup_lock

cdef object make_devices = None
in_use = None


cdef class Awaited:
    """The work on devices that a job has to wait for."""

    cdef int add(self, object owner, const Span* span) except -1:
        """Whatever may still be using that array."""
        raise NotImplementedError

    cdef int add_named(self, object stream, object after, int device) except -1:
        """A stream, and a stream or an event. Either may be None."""
        raise NotImplementedError

    cdef int wait(self) except -1:
        raise NotImplementedError

    cdef bint pin(self) except -1:
        """Mark that work as it is now, for `submit`. False if there is none."""
        raise NotImplementedError

    cdef Status submit(self, Job* job) noexcept nogil:
        """In place of submit_job: the job is held until the work is done."""

    cdef bint withdraw(self) noexcept nogil:
        """Cancel its job. False if that no longer waits here."""

    cdef int finish(self) except -1:
        """Its job has ended."""
        raise NotImplementedError


cdef class Devices:
    cdef object take(self, object array, Span* span, int wanted, str name):
        raise NotImplementedError

    cdef int locate(self, Span* span, str name) except -1:
        """Find the device of an array that gives only its address."""
        raise NotImplementedError

    cdef int settle(self, object owner, const Span* span, object stream) except -1:
        raise NotImplementedError

    cdef Awaited new_awaited(self):
        raise NotImplementedError

    cdef int prepare(self, object device) except -1:
        """Make the device's context."""
        raise NotImplementedError

    cdef int open_cufile(self) except -1:
        raise NotImplementedError

    cdef object force_cufile(self, Handle owner, FileState* file):
        """Make cuFile the file's route, or raise. Returns a device that is in use, or None."""
        raise NotImplementedError

    cdef tuple decide_route(self, Handle owner, FileState* file, str backend, object device):
        """Set its route, and return the route's name and the reason. Call it with the setup lock."""
        raise NotImplementedError


cdef Devices devices():
    global in_use
    if in_use is None:
        with setup_lock():
            if in_use is None:
                in_use = make_devices()
    return in_use


def provide(make):
    """`make()` gives the Devices. It is called before CUDA starts, after which any array may be in use."""
    global make_devices
    make_devices = make
    before_cuda_starts.append(lambda: devices())
    if gate_of(CUDA_RUNTIME).initialised:
        devices()
