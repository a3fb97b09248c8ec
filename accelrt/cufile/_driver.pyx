"""Open cuFile's driver once, for every file and registration that needs it."""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, gate_of, pass_gate
from accelrt._core.status cimport Status, check
from accelrt.cuda._context cimport relax, restore
from accelrt.cuda._driver cimport claim_runtime

from accelrt._core.loader import load, refuse_during_capture
from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Unsupported

cdef Driver current = None
cdef Status last_failure = 0


@cython.final
cdef class Driver(Handle):
    """One count of the library's own open count. Files and registrations are its children."""


cdef Status close_driver(Resource* resource) noexcept nogil:
    cdef Status relaxed = relax()
    return restore(relaxed, vendor.cuFileDriverClose_v2() if (<DriverState*>resource).opened else 0)


cdef bint driver_is_open() noexcept:
    return current is not None


cdef Driver open_driver(bint retry):
    """A failed open is slow and noisy, so it is repeated only with `retry`."""
    global current, last_failure
    from accelrt.cufile import _host

    cdef Driver driver
    cdef Status relaxed, status
    check(pass_gate(gate_of(CUDA_RUNTIME)))
    with setup_lock():
        if current is not None:
            return current
        if not load("cufile").simulated and (obstacle := _host.obstacle()):
            raise Unsupported(f"cuFile cannot run on this machine: {obstacle}")
        if not retry:
            check(last_failure)
        refuse_during_capture("cuFile's driver")
        claim_runtime()
        driver = Driver.__new__(Driver)
        driver.verdicts = {}
        driver.begin(&driver.state.resource, CUDA_RUNTIME, NULL, close_driver)
        with _host.guarded_open():
            with nogil:
                relaxed = relax()
                status = vendor.cuFileDriverOpen()
                restore(relaxed, 0)
        last_failure, driver.state.opened = status, status == 0
        check(status)
        current = driver
        return driver


def driver_open():
    """Open cuFile's driver now, or raise what keeps it shut. Files open it themselves when they need it."""
    open_driver(True)


def driver_close():
    """Close cuFile's driver, once the files and registrations that use it are closed. It can be opened again."""
    global current, last_failure
    with setup_lock():
        driver, current, last_failure = current, None, 0
    if driver is not None:
        driver.close()
