"""Questions that the runtime answers before nrt_init, which would reserve every core."""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from accelrt._core cimport vendor
from accelrt._core.resource cimport NEURON_RUNTIME, gate_of, pass_gate
from accelrt._core.status cimport Status, check, is_unsupported
from accelrt.raw cimport nrt_instance_info_t

from accelrt._core import loader

ctypedef Status (*Count)(uint32_t*) noexcept nogil


def is_available():
    """Whether the Neuron runtime can be loaded. It never raises."""
    return loader.is_available("nrt")


def version():
    """The runtime's (major, minor, patch, maintenance), or None without one."""
    return loader.load("nrt").version if is_available() else None


cdef uint32_t count_with(Count logical, Count older) except? 0:
    cdef uint32_t count = 0
    cdef Status status
    if not is_available():
        return 0
    check(pass_gate(gate_of(NEURON_RUNTIME)))
    with nogil:
        status = logical(&count)
        if is_unsupported(status):
            status = older(&count)
    if is_unsupported(status):
        check(status)
    return count if status == 0 else 0  # it fails on a machine with no device


def core_count():
    """The logical cores of this machine; 0 without a runtime or a device."""
    return count_with(vendor.nrt_get_total_vnc_count, vendor.nrt_get_total_nc_count)


def visible_core_count():
    """The logical cores that this process may use; 0 without a runtime or a device."""
    return count_with(vendor.nrt_get_visible_vnc_count, vendor.nrt_get_visible_nc_count)


def family_name():
    """Such as "TRN2U"; empty if the runtime cannot say."""
    from accelrt._core._tables import ENUMS

    cdef nrt_instance_info_t info
    cdef Status status
    if not is_available():
        return ""
    check(pass_gate(gate_of(NEURON_RUNTIME)))
    memset(&info, 0, sizeof(info))
    with nogil:
        status = vendor.nrt_get_instance_info(&info, sizeof(info))
    names = {number: name.removeprefix("NRT_INSTANCE_") for name, number in ENUMS["accelrt_nrt_family"].items()}
    return names.get(info.family, "") if status == 0 else ""
