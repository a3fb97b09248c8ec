"""The CUDA driver: devices, contexts, streams, events, arrays, copies, kernels and graphs."""

from accelrt.cuda._address import from_address
from accelrt.cuda._array import Array, empty, empty_pinned
from accelrt.cuda._context import Context, get_context
from accelrt.cuda._copy import copy, copy_async, copy_many_async, to_device, view
from accelrt.cuda._driver import Device, device_count, device_uuid, init, state
from accelrt.cuda._event import Event
from accelrt.cuda._graph import Graph
from accelrt.cuda._kernel import Kernel
from accelrt.cuda._pin import Pin, pin
from accelrt.cuda._stream import Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from accelrt.cuda._enums import ContextFlags, State
    from accelrt.cuda._warm_up import warm_up
else:

    def __getattr__(name: str) -> object:
        if name == "warm_up":
            from accelrt.cuda._warm_up import warm_up

            return warm_up
        # Importing enum takes longer than all the rest.
        if name not in ("ContextFlags", "State"):
            raise AttributeError(f"module 'accelrt.cuda' has no attribute {name!r}")
        from accelrt.cuda import _enums

        return getattr(_enums, name)


__all__ = [
    "Array",
    "Context",
    "ContextFlags",
    "Device",
    "Event",
    "Graph",
    "Kernel",
    "Pin",
    "State",
    "Stream",
    "copy",
    "copy_async",
    "copy_many_async",
    "device_count",
    "device_uuid",
    "empty",
    "empty_pinned",
    "from_address",
    "get_context",
    "init",
    "pin",
    "state",
    "to_device",
    "view",
    "warm_up",
]
