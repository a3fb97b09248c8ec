"""A trace of a model's executions, which the runtime writes in the NTFF format."""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.resource cimport NEURON_RUNTIME, enter, leave
from accelrt._core.status cimport Status, check

import os
from weakref import WeakSet

from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Busy

cdef object profiles = WeakSet()


cdef Status stop_profile(Resource* resource) noexcept nogil:
    cdef ProfileState* profile = <ProfileState*>resource
    return vendor.nrt_profile_stop(profile.filename) if profile.filename != NULL else 0


@cython.final
cdef class Profile(Handle):
    """What Model.profile returns. close(), or the end of a `with`, writes the trace."""

    def __init__(self):
        raise TypeError("make a Profile with Model.profile()")


cdef Profile start_profile(Handle model, nrt_model_t* handle, object path):
    cdef Profile other, profile = Profile.__new__(Profile)
    cdef Status status
    profile.model, profile.filename = model, os.path.abspath(os.fsencode(path))  # the current folder may change
    cdef const char* filename = profile.filename
    with setup_lock():
        for other in profiles:  # the runtime knows a profile by its file alone
            if not other.closed and (other.model is model or other.filename == profile.filename):
                raise Busy(f"the profile that goes to {os.fsdecode(other.filename)} is still open")
        profile.begin(&profile.state.resource, NEURON_RUNTIME, model.resource, stop_profile)
        profiles.add(profile)
    try:
        open(path, "ab").close()  # the runtime would give only a status, and perhaps not until the end
        with nogil:
            status = enter(&profile.state.resource)
            if status == 0:
                status = vendor.nrt_profile_start(handle, filename)
                profile.state.filename = filename if status == 0 else NULL
                status = leave(&profile.state.resource, status)
        check(status)
    except BaseException:
        profile.close()
        raise
    return profile
