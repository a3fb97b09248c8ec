"""Spot a truncated shared library. dlopen would map its missing pages and die of SIGBUS."""

import os
import struct

_MAGIC = b"\x7fELF\x02\x01"  # 64-bit, little-endian
_HEADER = struct.Struct("<32xQ14xHH6x")  # where the program headers start, their size and their count
_SEGMENT = struct.Struct("<I4xQ16xQ")  # its type, its offset and its size in the file
_PT_LOAD = 1


def truncation(path: str) -> str | None:
    """What is wrong with the file. None also covers the faults that dlopen reports by itself."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            header = file.read(_HEADER.size)
            if not header.startswith(_MAGIC):
                return None
            start, entry_size, count = _HEADER.unpack(header)
            file.seek(start)
            segments = [_SEGMENT.unpack_from(file.read(entry_size)) for _ in range(count)]
            size = os.fstat(file.fileno()).st_size
    except (OSError, ValueError, struct.error):
        return None
    needed = max((offset + length for kind, offset, length in segments if kind == _PT_LOAD), default=0)
    if size < needed:
        return f"file too short: it is truncated at {size} bytes and its segments need {needed}"
    return None
