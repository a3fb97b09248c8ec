"""The simulator cannot run device code. It reads a kernel's parameters from it, and runs what is registered."""

import ctypes
import re
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from accelrt.testing import _native
from accelrt.testing._sources import Source, spell

if TYPE_CHECKING:
    from accelrt.cuda._signature import Parameter

_LAUNCH_FAILED = 719
_VALUE_BYTES = 16
_SIZED_ATTRIBUTE = 4
_PARAMETER_INFO = 0x17


def _ptx_sizes(ptx: str, name: str) -> list[int] | None:
    entry = re.search(rf"\.entry\s+{re.escape(name)}\s*\(([^)]*)\)", ptx)
    if entry is None:
        return None
    found = re.findall(r"\.param[^,]*?\.[busf](\d+)[^,\[]*(?:\[(\d+)\])?", entry[1])
    return [int(bits) // 8 * int(count or 1) for bits, count in found]


def _section(elf: bytes, wanted: str) -> bytes | None:
    table, entry_size, count, names_index = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * entry_size) for index in range(count)]
    for name, offset, size in headers:
        if elf.startswith(wanted.encode() + b"\0", headers[names_index][1] + name):
            return elf[offset : offset + size]
    return None


def _cubin_sizes(cubin: bytes, name: str) -> list[int] | None:
    attributes = _section(cubin, f".nv.info.{name}")
    if attributes is None:
        return None
    sizes = {}
    position = 0
    while position < len(attributes):
        form, attribute, length = struct.unpack_from("<BBH", attributes, position)
        if (form, attribute) == (_SIZED_ATTRIBUTE, _PARAMETER_INFO):
            ordinal, packed = struct.unpack_from("<4xH2xI", attributes, position + 4)
            sizes[ordinal] = packed >> 18
        position += 4 + (length if form == _SIZED_ATTRIBUTE else 0)
    return [sizes[ordinal] for ordinal in sorted(sizes)]


def _argument(parameter: "Parameter", address: int) -> Any:
    if not parameter.pointer:
        return _native.array_at(address, _VALUE_BYTES, parameter.dtype or "")[0].item()
    pointer = ctypes.c_void_p.from_address(address).value
    if pointer is None:
        return None
    nbytes = _native.core().sim_bytes_from(pointer)
    host = _native.core().sim_device_bytes(pointer, nbytes)
    if host is None:
        raise ValueError(f"a kernel was given {pointer:#x}, which is not live device memory")
    array = _native.array_at(host, nbytes, parameter.dtype or "uint8")
    array.flags.writeable = not parameter.const
    _native.core().sim_lend(pointer, array.itemsize, not parameter.const)
    return array


class Kernels:
    def __init__(self, errors: list[BaseException]) -> None:
        self.functions: dict[str, tuple[list[Parameter], Callable[..., object]]] = {}
        self.sources: dict[str, Source] = {}  # by each kernel's bare name
        self.loaded: dict[str, list[int]] = {}  # the sizes of each kernel's arguments, by its symbol
        self.errors = errors

    def register(self, name: str, signature: str, function: Callable[..., object]) -> None:
        from accelrt.cuda._signature import parse  # a program that simulates only Neuron does without accelrt.cuda

        self.functions[name] = parse(signature), function

    def register_source(self, source: Source) -> None:
        """It replaces whatever stood for its kernels."""
        self.functions = {name: each for name, each in self.functions.items() if spell(name)[0] not in source.names}
        self.sources |= dict.fromkeys(source.names, source)

    def describe(self, image: int, size: int, name: bytes, sizes: Any, capacity: int) -> int:
        code = ctypes.string_at(image, size)
        try:
            if code.startswith(b"\x7fELF"):
                found = _cubin_sizes(code, name.decode())
            else:
                found = _ptx_sizes(code.decode(errors="replace"), name.decode())
        except (IndexError, struct.error):
            found = None
        if found is None or len(found) > capacity or not all(0 < size < 4096 for size in found):
            return -1
        for index, size in enumerate(found):
            sizes[index] = size
        self.loaded[name.decode()] = found
        return len(found)

    def run_source(self, symbol: str, dimensions: Any, values: int) -> None:
        source = self.sources.get(spell(symbol)[0]) if self.sources else None
        if source is None:
            raise _native.MissingStandIn(
                f"no host function stands for {symbol}: see Simulator.register_kernel and register_source"
            )
        if not source.has_built(symbol):
            wanted = {name: sizes for name, sizes in self.loaded.items() if self.sources.get(spell(name)[0]) is source}
            source.build(wanted, symbol)
        source.run(symbol, dimensions, values)

    def run(self, name: bytes, dimensions: Any, values: int) -> int:
        try:
            if name.decode() not in self.functions:
                self.run_source(name.decode(), dimensions, values)
                return 0
            parameters, function = self.functions[name.decode()]
            arguments = [_argument(each, values + index * _VALUE_BYTES) for index, each in enumerate(parameters)]
            function(tuple(dimensions[:3]), tuple(dimensions[3:6]), *arguments)
        except BaseException as error:
            self.errors.append(error.with_traceback(None))  # its frames hold arrays that are about to be freed
            _native.give_reason(_LAUNCH_FAILED, error)
            return _LAUNCH_FAILED
        return 0
