"""The CUDA driver: devices, contexts, streams, events, arrays, copies, kernels and graphs."""

from accelrt.cuda._address import from_address
from accelrt.cuda._array import Array, empty, empty_pinned
from accelrt.cuda._context import Context, get_context
from accelrt.cuda._copy import copy, copy_async, copy_many_async, to_device, view
from accelrt.cuda._driver import Device, device_count, device_uuid, init, state
from accelrt.cuda._event import Event
from accelrt.cuda._pin import Pin, pin
from accelrt.cuda._stream import Stream

# These are imported when they are first named, so that importing the package stays quick.
_LATER = {
    "Call": "_call",
    "ContextFlags": "_enums",
    "Graph": "_graph",
    "Kernel": "_kernel",
    "Module": "_module",
    "State": "_enums",
    "TensorMap": "_tensor_map",
    "tensor_map": "_tensor_map",
    "warm_up": "_warm_up",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from accelrt.cuda._call import Call
    from accelrt.cuda._enums import ContextFlags, State
    from accelrt.cuda._graph import Graph
    from accelrt.cuda._kernel import Kernel
    from accelrt.cuda._module import Module
    from accelrt.cuda._tensor_map import TensorMap, tensor_map
    from accelrt.cuda._warm_up import warm_up
else:

    def __getattr__(name: str) -> object:
        if name not in _LATER:
            raise AttributeError(f"module 'accelrt.cuda' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"accelrt.cuda.{_LATER[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATER})


__all__ = [
    "Array",
    "Call",
    "Context",
    "ContextFlags",
    "Device",
    "Event",
    "Graph",
    "Kernel",
    "Module",
    "Pin",
    "State",
    "Stream",
    "TensorMap",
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
    "tensor_map",
    "to_device",
    "view",
    "warm_up",
]
