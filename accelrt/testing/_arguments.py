"""Turn the bytes of a launch's arguments into the values that a host function is given."""

import ctypes
import struct
from typing import TYPE_CHECKING, Any

from accelrt.testing import _native

if TYPE_CHECKING:
    from accelrt.cuda._signature import Parameter

_TENSOR_MAP = struct.Struct("<Q8x4Q5IBB")  # the start of `layout` in tensor_maps.c
_MAP_DTYPES = (
    *("uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64", "bfloat16"),
    *("float32",) * 3,
)


def split(facts: Any, address: int) -> list[bytes]:
    values = []
    for size in facts.sizes[: facts.count]:
        values.append(ctypes.string_at(address, size))
        address += size + -size % _native.SLOT_BYTES
    return values


def lend(pointer: int, dtype: str, *, writable: bool) -> Any:
    """A flat array from that device address to the end of its allocation."""
    nbytes = _native.core().sim_bytes_from(pointer)
    host = _native.core().sim_device_bytes(pointer, nbytes)
    if host is None:
        raise ValueError(f"a kernel was given {pointer:#x}, which is not live device memory")
    array = _native.array_at(host, nbytes, dtype)
    array.flags.writeable = writable
    _native.core().sim_lend(pointer, array.itemsize, writable)
    return array


def _mapped_tensor(value: bytes) -> Any:
    import numpy

    address, *numbers, kind, rank = _TENSOR_MAP.unpack_from(value)
    flat = lend(address, _MAP_DTYPES[kind], writable=True)
    strides, shape = (flat.itemsize, *numbers[: rank - 1]), numbers[4 : 4 + rank]
    return numpy.ndarray(shape[::-1], flat.dtype, flat.view("uint8"), strides=strides[::-1])


def decode(parameter: "Parameter", value: bytes) -> Any:
    import numpy

    from accelrt._core.dtypes import to_numpy

    match parameter.kind:
        case "number":
            return numpy.frombuffer(value.ljust(parameter.size, b"\0"), to_numpy(parameter.dtypes[0]), 1)[0].item()
        case "pointer":
            pointer = int.from_bytes(value[: parameter.size], "little")
            dtype = parameter.dtypes[0] if parameter.dtypes else "uint8"
            return lend(pointer, dtype, writable=not parameter.const) if pointer else None
        case "struct":
            return tuple(decode(member, value[member.offset :]) for member in parameter.members)
        case "tensor_map":
            return _mapped_tensor(value)
    return value[: parameter.size]
