# Choose how a file reaches device memory. cuFile is slower than pinned buffers unless it is direct, so it needs proof.
#
# `owner` is the File, which holds cuFile's driver for as long as it has a handle.

from accelrt._core.resource cimport Handle, enter, leave
from accelrt._core.status cimport Status, check
from accelrt._io.engines.cufile cimport deregister_file
from accelrt._io.state cimport FileState, main_descriptor
from accelrt.cuda._context cimport MAX_DEVICES, existing_context, primary_context
from accelrt.cuda._driver cimport ensure_init
from accelrt.cufile._driver cimport Driver, driver_is_open, open_driver

from accelrt._core.loader import load
from accelrt.cufile import _host
from accelrt.errors import LibraryUnavailable, Unsupported, VendorError

cdef tuple OBSTACLES = (LibraryUnavailable, Unsupported, VendorError, OSError)


cdef int take_handle(Handle owner, FileState* file, Driver driver) except -1:
    cdef Status status
    with nogil:
        status = enter(&driver.state.resource)
        if status == 0:
            status = register_descriptor(main_descriptor(file), &file.handle)
            if status < 0:
                leave(&driver.state.resource, 0)
    check(status)
    file.driver, file.deregister = &driver.state.resource, deregister_file
    return owner.own((driver,))


cdef int give_handle_back(Handle owner, FileState* file) except -1:
    cdef Status status
    if file.driver == NULL:
        return 0
    with nogil:
        status = leave(file.driver, deregister_handle(file.handle))
    file.driver, file.handle, file.deregister = NULL, NULL, NULL
    owner.own(None)
    return <int>check(status)


cdef object first_device_in_use():
    """The ordinal of one whose context accelrt has, or None."""
    for device in range(MAX_DEVICES):
        if existing_context(device) != NULL:
            return device
    return None


cdef Verdict judge_registered(Driver driver, FileState* file, object device):
    cdef Verdict verdict = known_verdict(driver, main_descriptor(file))
    if verdict is not None:
        return verdict
    context = primary_context((first_device_in_use() or 0) if device is None else device)
    return test_file(driver, main_descriptor(file), file.handle, context)


cdef Verdict judge(Handle owner, FileState* file, object device):
    """It opens cuFile's driver, which makes a context on every GPU, and takes a handle, only if there is hope."""
    ensure_init()
    if not load("cufile").simulated and not driver_is_open() and not _host.obstacle():
        if lack := _host.lack_of_direct_path():
            return unknown(lack)
    cdef Driver driver = open_driver(False)
    cdef Verdict verdict = known_verdict(driver, main_descriptor(file))
    if verdict is not None and not verdict.direct:
        return verdict
    if file.driver == NULL:  # it has one if an interrupt ended an earlier attempt
        take_handle(owner, file, driver)
    (driver,) = owner.owned()
    return judge_registered(driver, file, device)


cdef str how_cufile_serves(Verdict verdict):
    if not verdict.known:
        return f"cuFile serves this file, and may be copying through the host: {verdict.grounds}"
    if not verdict.direct:
        return f"GPUDirect Storage is not active, and cuFile copies through the host: {verdict.grounds}"
    if load("cufile").simulated:
        return f"GPUDirect Storage is not active, but the simulator's cuFile poses as direct: {verdict.grounds}"
    return f"GPUDirect Storage is active: {verdict.grounds}"


cdef tuple find_route(Handle owner, FileState* file, str backend, object device):
    """Its name and the reason. `device` is the one to test with, or None."""
    cdef Verdict verdict
    try:
        if backend == "posix":
            verdict = unknown("backend='posix' was asked for")
        elif backend == "cufile":
            (driver,) = owner.owned()
            verdict = judge_registered(driver, file, device)
        else:
            verdict = judge(owner, file, device)
    except OBSTACLES as error:
        verdict = unknown(error)
    file.gpudirect = verdict.direct
    if verdict.direct or backend == "cufile":
        return "cufile", how_cufile_serves(verdict)
    give_handle_back(owner, file)
    return "posix", f"GPUDirect Storage is not active, and pinned buffers are used: {verdict.grounds}"
