"""Read from device code what a driver would: the code that suits the device, its kernels' limits, its variables."""

import ctypes
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from accelrt.errors import Unsupported

ARCHITECTURE = 90
_ELF, _FATBIN = b"\x7fELF", (0xBA55ED50).to_bytes(4, "little")


class NoBinary(Unsupported):
    """The code has nothing for this device."""


@dataclass
class Kernel:
    parameters: list[tuple[int, int]] = field(default_factory=list)  # the offset and the size of each
    static_shared: int = 0
    max_threads: int = 0
    max_cluster: int = 0
    needs_cluster: bool = False
    block: tuple[int, ...] = ()
    cluster: tuple[int, ...] = ()


class Variable(NamedTuple):
    name: str
    size: int
    initial: bytes | None  # None for zeros


def for_the_device(image: bytes) -> bytes:
    """PTX or a cubin. A cubin runs on its own major version, and this device is 9.0."""
    if image.startswith(_FATBIN):
        return _from_fatbin(image)
    if image.startswith(_ELF):
        abi_version, flags = struct.unpack_from("<8xB39xI", image)
        if (architecture := flags >> (8 if abi_version >= 8 else 0) & 0xFF) != ARCHITECTURE:
            raise NoBinary(f"the cubin is for sm_{architecture}")
    return image


def kernel_in(image: bytes, name: str) -> Kernel | None:
    return _cubin_kernel(image, name) if image.startswith(_ELF) else _ptx_kernel(_text(image), name)


def variables_in(image: bytes) -> Iterator[Variable]:
    return _cubin_variables(image) if image.startswith(_ELF) else _ptx_variables(_text(image))


# A fatbin is a header, and then entries that each have a header of their own.

_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX_ENTRY, _CUBIN_ENTRY = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000


def _from_fatbin(fatbin: bytes) -> bytes:
    """The driver takes a cubin for the device, or else the latest PTX that it can compile."""
    suitable = []
    (position,) = struct.unpack_from("<6xH", fatbin)
    while position < len(fatbin):
        kind, header, size, packed, architecture, flags, whole = _ENTRY.unpack_from(fatbin, position)
        if (kind, architecture) == (_CUBIN_ENTRY, ARCHITECTURE) or (
            kind == _PTX_ENTRY and architecture <= ARCHITECTURE
        ):
            start = position + header
            suitable.append((kind, architecture, fatbin[start : start + (packed or size)], flags, whole))
        position += max(header + size, _ENTRY.size)
    if not suitable:
        raise NoBinary(f"the fatbin has no cubin for sm_{ARCHITECTURE}, and no PTX that suits it")
    kind, _, code, flags, whole = max(suitable)
    if flags & (_LZ4 | _ZSTD):
        code = _decompress(code, whole, flags)
    return code if kind == _CUBIN_ENTRY else code.rstrip(b"\0")


def _decompress(packed: bytes, size: int, flags: int) -> bytes:
    whole, length = ctypes.create_string_buffer(size), ctypes.c_size_t
    if flags & _LZ4:
        count = ctypes.CDLL("liblz4.so.1").LZ4_decompress_safe(packed, whole, len(packed), size)
    else:
        count = ctypes.CDLL("libzstd.so.1").ZSTD_decompress(whole, length(size), packed, length(len(packed)))
    if count != size:
        raise ValueError("an entry of the fatbin is damaged")
    return whole.raw


# PTX

_DECLARATION = (
    r"(?P<words>(?:\.\w+\s*(?:\(.*?\)|\d+)?\s+)*?)\.(?P<kind>[busf])(?P<bits>\d+)\s+(?:\.\w+\s+(?:\d+\s+)?)*"
    r"(?P<name>[\w$%]+)(?P<extents>(?:\s*\[\d*\])*)"
)


def _text(ptx: bytes) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", "", ptx.decode(errors="replace"), flags=re.S)


def _size_of(declared: re.Match[str]) -> int:
    return int(declared["bits"]) // 8 * math.prod(int(n or 0) for n in re.findall(r"\[(\d*)\]", declared["extents"]))


def _ptx_kernel(ptx: str, name: str) -> Kernel | None:
    entry = re.search(rf"\.entry\s+{re.escape(name)}\s*\(([^)]*)\)([^{{]*)(.*?)(?=\.entry|\.func|\Z)", ptx, re.S)
    if entry is None:
        return None

    def extents(directive: str) -> tuple[int, ...]:
        found = re.search(rf"\.{directive}\s+([\d,\s]+)", entry[2])
        return (*map(int, re.findall(r"\d+", found[1])), 1, 1)[:3] if found else ()

    kernel = Kernel(needs_cluster=".explicitcluster" in entry[2])
    kernel.block, kernel.cluster = extents("reqntid"), extents("reqnctapercluster")
    kernel.max_threads, kernel.max_cluster = (math.prod(extents(each) or [0]) for each in ("maxntid", "maxclusterrank"))
    end = 0
    for parameter in re.finditer(rf"\.param\s+{_DECLARATION}", entry[1]):
        stated = re.search(r"\.align\s+(\d+)", parameter["words"])
        offset = end + -end % (int(stated[1]) if stated else int(parameter["bits"]) // 8)
        kernel.parameters.append((offset, _size_of(parameter)))
        end = offset + _size_of(parameter)
    used = set(re.findall(r"[\w$%]+", entry[3]))
    shared = {
        each["name"]: each
        for part in (ptx, entry[3])
        for each in re.finditer(rf"(?<!\w)\.shared\s+{_DECLARATION}", part)
    }
    kernel.static_shared = sum(_size_of(each) for name, each in shared.items() if name in used)
    return kernel


def _ptx_number(text: str, kind: str, size: int) -> bytes:
    """An address, which only the linker knows, counts as 0."""
    if text[:2].lower() in ("0f", "0d"):
        return int(text[2:], 16).to_bytes(size, "little")
    if kind == "f":
        return struct.pack({2: "<e", 4: "<f", 8: "<d"}[size], float(text))
    number = int(text, 0) if re.fullmatch(r"-?(\d+|0[xX]\w+)", text) else 0
    return (number % (1 << 8 * size)).to_bytes(size, "little")


def _ptx_variables(ptx: str) -> Iterator[Variable]:
    for declared in re.finditer(rf"(?<!\w)\.(?:global|const)\s+{_DECLARATION}\s*(?:=(?P<values>[^;]*))?;", ptx):
        values = re.findall(r"[^\s,{}]+", declared["values"] or "")
        initial = b"".join(_ptx_number(value, declared["kind"], int(declared["bits"]) // 8) for value in values)
        if size := _size_of(declared) or len(initial):
            yield Variable(declared["name"], size, initial.ljust(size, b"\0") if initial else None)


# Cubins

_SIZED = 4  # the form of an attribute that has a payload
_MAX_THREADS, _REQUIRED_BLOCK, _PARAMETER, _LARGE_PARAMETER = 0x05, 0x10, 0x17, 0x45
_CLUSTER, _EXPLICIT_CLUSTER, _MAX_CLUSTER = 0x3D, 0x3E, 0x3F
_RESERVED_SHARED_BYTES = 1024
_VARIABLE_TYPES = (1, 13)  # ELF's own, and that of older compilers


class _Section(NamedTuple):
    name: str
    offset: int
    size: int
    link: int


def _string(elf: bytes, offset: int) -> str:
    return elf[offset : elf.index(0, offset)].decode(errors="replace")


def _sections(elf: bytes) -> list[_Section]:
    table, entry_size, count, names_index = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<I20xQQI", elf, table + index * entry_size) for index in range(count)]
    return [_Section(_string(elf, headers[names_index][1] + name), *rest) for name, *rest in headers]


def _cubin_kernel(cubin: bytes, name: str) -> Kernel | None:
    sections = {section.name: section for section in _sections(cubin)}
    if (info := sections.get(f".nv.info.{name}")) is None:
        return None
    kernel, parameters, position = Kernel(), {}, info.offset
    while position < info.offset + info.size:
        form, attribute, length = struct.unpack_from("<BBH", cubin, position)
        words = struct.unpack_from(f"<{length // 4 if form == _SIZED else 0}I", cubin, position + 4)
        position += 4 + (length if form == _SIZED else 0)
        if attribute in (_PARAMETER, _LARGE_PARAMETER):
            size = words[2] >> 18 if attribute == _PARAMETER else words[2] & 0xFFFF
            parameters[words[1] & 0xFFFF] = words[1] >> 16, size
        elif attribute == _MAX_THREADS:
            kernel.max_threads = math.prod(words)
        elif attribute == _REQUIRED_BLOCK:
            kernel.block = words
        elif attribute == _CLUSTER:
            kernel.cluster = words
        elif attribute == _MAX_CLUSTER:
            (kernel.max_cluster,) = words
        elif attribute == _EXPLICIT_CLUSTER:
            kernel.needs_cluster = True
    kernel.parameters = [parameters[ordinal] for ordinal in sorted(parameters)]
    if shared := sections.get(f".nv.shared.{name}"):
        kernel.static_shared = max(shared.size - _RESERVED_SHARED_BYTES, 0)
    return kernel


def _cubin_variables(cubin: bytes) -> Iterator[Variable]:
    sections = _sections(cubin)
    for table in (section for section in sections if section.name == ".symtab"):
        symbols = struct.iter_unpack("<IBxHQQ", cubin[table.offset : table.offset + table.size])
        for name, info, index, value, size in symbols:
            home = sections[index] if index < len(sections) else sections[0]
            if (
                info & 15 in _VARIABLE_TYPES
                and size
                and home.name in (".nv.global", ".nv.global.init", ".nv.constant3")
            ):
                initial = None if home.name == ".nv.global" else cubin[home.offset + value : home.offset + value + size]
                yield Variable(_string(cubin, sections[table.link].offset + name), size, initial)
