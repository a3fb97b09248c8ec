"""Initialise the driver, and describe its devices."""

cimport cython

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.resource cimport CUDA_RUNTIME, gate_of, pass_gate
from accelrt._core.status cimport Status, check
from accelrt._core.threads cimport atomic_store
from accelrt.raw cimport CUdevice_attribute, CUuuid

from accelrt._core.loader import before_cuda_starts, load
from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Error, LibraryUnavailable

# What cuInit came to, once it has run: the number of devices, or its failure.
cdef object outcome = None


def logger():
    import logging

    return logging.getLogger("accelrt")


cdef int claim_runtime() except -1:
    """Call this before whatever may initialise the driver, so that a fork in the middle of it is caught too."""
    check(pass_gate(gate_of(CUDA_RUNTIME)))
    atomic_store(&gate_of(CUDA_RUNTIME).initialised, True)
    for prepare in before_cuda_starts:
        prepare()
    return 0


cdef int ensure_init() except -1:
    """Returns the number of devices."""
    global outcome
    cdef Status status
    cdef int count = 0
    check(pass_gate(gate_of(CUDA_RUNTIME)))
    if outcome is None:
        with setup_lock():
            load("cuda")
            if outcome is None:
                claim_runtime()
                with nogil:
                    status = vendor.cuInit(0)
                    if status == 0:
                        status = vendor.cuDeviceGetCount(&count)
                outcome = status or count
    return <int>check(outcome)


cdef int as_ordinal(object device) except -1:
    if type(device) is Device:
        return (<Device>device).ordinal
    ordinal = as_count(device, "device")
    count = ensure_init()
    if ordinal >= count:
        raise ValueError(f"device is {ordinal}, but the driver reports {count} device{'' if count == 1 else 's'}")
    return <int>ordinal


def init():
    """Load the driver and run cuInit, once. It raises on failure. Everything else calls it as needed."""
    ensure_init()


def state():
    """Run init(), and return State.LOADED, LOAD_FAILED or INIT_FAILED."""
    from accelrt.cuda._enums import State

    try:
        ensure_init()
    except LibraryUnavailable:
        return State.LOAD_FAILED
    except Error:
        return State.INIT_FAILED
    return State.LOADED


def device_count():
    """The number of devices that the driver shows to this process."""
    return ensure_init()


def device_uuid(device=0):
    """The device's "GPU-<uuid>", or None and a line in the log. It never raises."""
    try:
        ensure_init()
    except LibraryUnavailable as error:
        logger().warning("no UUID for device %r: there is no CUDA driver: %s", device, error)
        return None
    except Error as error:
        logger().debug("no UUID for device %r: the CUDA driver did not initialise: %s", device, error)
        return None
    try:
        return Device(device).uuid
    except (Error, OverflowError, TypeError, ValueError) as error:
        logger().warning("no UUID for device %r: %s", device, error)
        return None


@cython.final
cdef class Device:
    """Device(ordinal=0)\n--\n
    One GPU, by the `ordinal` that the driver gives it. Only free_memory creates a context.
    """

    def __init__(self, ordinal=0):
        cdef Status status
        self.ordinal = as_ordinal(ordinal)
        with nogil:
            status = vendor.cuDeviceGet(&self.handle, self.ordinal)
        check(status)

    @property
    def name(self):
        """The product name."""
        cdef char[257] name
        cdef Status status
        name[256] = 0
        ensure_init()
        with nogil:
            status = vendor.cuDeviceGetName(name, 256, self.handle)
        check(status)
        return (<char*>name).decode("utf-8", "replace")

    @property
    def uuid(self):
        """The UUID as nvidia-smi prints it. A MIG instance gets "GPU-" too: the driver does not tell them apart."""
        cdef CUuuid uuid
        cdef Status status
        ensure_init()
        with nogil:
            status = vendor.cuDeviceGetUuid_v2(&uuid, self.handle)
        check(status)
        digits = uuid.bytes[:16].hex()
        return f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"

    @property
    def total_memory(self):
        """Its memory, in bytes."""
        cdef size_t size = 0
        cdef Status status
        ensure_init()
        with nogil:
            status = vendor.cuDeviceTotalMem_v2(&size, self.handle)
        check(status)
        return size

    @property
    def free_memory(self):
        """The bytes that the driver has left now. Asking creates the primary context, which takes some."""
        from accelrt.cuda._memory import free_bytes

        return free_bytes(self)

    @property
    def compute_capability(self):
        """(major, minor)."""
        return self.attribute("compute_capability_major"), self.attribute("compute_capability_minor")

    def attribute(self, attribute):
        """A CUdevice_attribute, by number or by name, such as "multiprocessor_count"."""
        if isinstance(attribute, str):
            from accelrt._core._tables import ENUMS

            known = {
                name.removeprefix("CU_DEVICE_ATTRIBUTE_").lower(): number
                for name, number in ENUMS["CUdevice_attribute"].items()
            }
            key = attribute.lower().removeprefix("cu_device_attribute_")
            if key not in known:
                raise ValueError(f"attribute must be a number or one of {', '.join(known)}; not {attribute!r}")
            attribute = known[key]
        cdef int value = 0, which = <object>as_count(attribute, "attribute")
        cdef Status status
        ensure_init()
        with nogil:
            status = vendor.cuDeviceGetAttribute(&value, <CUdevice_attribute>which, self.handle)
        check(status)
        return value

    def __eq__(self, other):
        return self.ordinal == (<Device>other).ordinal if type(other) is Device else NotImplemented

    def __hash__(self):
        return self.ordinal

    def __repr__(self):
        return f"Device({self.ordinal})"
