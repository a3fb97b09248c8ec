"""Check the code of a kernel before the driver reads it: the driver is given no size, and trusts the header."""

import os
import struct
from pathlib import Path

_ELF_TABLES = struct.Struct("<32xQQ6xHHHH2x")  # where the segments and sections are listed, and their sizes
_ELF_SECTION = struct.Struct("<4xI16xQQ")  # its type, offset and size
_SHT_NOBITS = 8
_SHT_CONTENT_FREE = 0x70000000  # CUDA's own types include shared memory, which has a size and no bytes
_HOST_MACHINES = (b"\x3e\0", b"\xb7\0")  # x86-64 and aarch64
_FATBIN_MAGIC = (0xBA55ED50).to_bytes(4, "little")
_FATBIN_WRAPPER_MAGIC = (0x466243B1).to_bytes(4, "little")
_FATBIN_HEADER = struct.Struct("<6xHQ")  # its own size, and that of the rest


def checked(code: object) -> bytes:
    """The bytes to hand to the driver. CPython ends them with the NUL that PTX needs."""
    if isinstance(code, os.PathLike):
        code = Path(code).read_bytes()
    if not isinstance(code, str | bytes | bytearray | memoryview):
        raise TypeError(f"code must be PTX, a cubin or a fatbin, as str, bytes or a Path, not {type(code).__name__}")
    image = code.encode() if isinstance(code, str) else bytes(code)
    if image.startswith(_FATBIN_WRAPPER_MAGIC):
        raise ValueError(
            "code is a program's wrapper of a fatbin, which holds only its address: pass the fatbin itself"
        )
    if not image.startswith((_FATBIN_MAGIC, b"\x7fELF")):
        image = image.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")  # so that the same PTX is the same image
    if image.startswith(b"\x7fELF") and image[18:20] in _HOST_MACHINES:
        raise ValueError("code is an object file or a library for the host: compile with nvcc -cubin, -fatbin or -ptx")
    if not image:
        raise ValueError("code is empty: NVRTC makes a CUBIN only for an sm_ architecture, and no PTX with -dlto")
    try:
        needed = _size_claimed(image)
    except (struct.error, OverflowError):
        needed = len(image) + 1
    if needed > len(image):
        raise ValueError(f"code is truncated: its header describes more than its {len(image)} bytes")
    return image


def _size_claimed(image: bytes) -> int:
    if image.startswith(_FATBIN_MAGIC):
        return int(sum(_FATBIN_HEADER.unpack_from(image)))
    if not image.startswith(b"\x7fELF"):
        return 0
    segments, sections, segment_size, segment_count, section_size, section_count = _ELF_TABLES.unpack_from(image)
    ends = [segments + segment_size * segment_count, sections + section_size * section_count]
    for index in range(section_count):
        kind, offset, size = _ELF_SECTION.unpack_from(image, sections + index * section_size)
        if kind != _SHT_NOBITS and kind < _SHT_CONTENT_FREE:
            ends.append(offset + size)
    return int(max(ends))
