"""The CUDA driver: devices, contexts, streams, events, arrays, copies, kernels and graphs."""

from accelrt.cuda._array import Array, empty, empty_pinned
from accelrt.cuda._context import Context, get_context
from accelrt.cuda._copy import copy, copy_async, to_device, view
from accelrt.cuda._driver import Device, device_count, device_uuid, init, state
from accelrt.cuda._enums import ContextFlags, State
from accelrt.cuda._graph import Graph
from accelrt.cuda._kernel import Kernel
from accelrt.cuda._stream import Event, Stream

__all__ = [
    "Array",
    "Context",
    "ContextFlags",
    "Device",
    "Event",
    "Graph",
    "Kernel",
    "State",
    "Stream",
    "copy",
    "copy_async",
    "device_count",
    "device_uuid",
    "empty",
    "empty_pinned",
    "get_context",
    "init",
    "state",
    "to_device",
    "view",
]
