"""Read and check the header of one safetensors file."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from accelrt._core.tensor_info import TensorInfo
from accelrt.cufile import File
from accelrt.errors import FormatError
from accelrt.safetensors import _json

HEADER_LIMIT = 100_000_000
_LENGTH_BYTES = 8
_FIELDS = ("dtype", "shape", "data_offsets")

# The format's name -> accelrt's, and the bits of an element. No array holds less than a byte.
_DTYPES = {
    "BOOL": ("bool", 8),
    **{
        f"{code}{bits}": (f"{kind}{bits}", bits)
        for code, kind in (("I", "int"), ("U", "uint"))
        for bits in (8, 16, 32, 64)
    },
    **{f"F{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    "BF16": ("bfloat16", 16),
    "C64": ("complex64", 64),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    "F4": ("uint8", 4),
    "F6_E2M3": ("uint8", 6),
    "F6_E3M2": ("uint8", 6),
}


class Entry(NamedTuple):
    offset: int  # in the file
    info: TensorInfo


def _is_sizes(value: Any) -> bool:
    return type(value) is list and all(type(number) is int and 0 <= number < 2**64 for number in value)


def _fields_of(name: str, description: Any) -> tuple[str, list[int], list[int]]:
    if isinstance(description, dict):
        if len(description) != len(_FIELDS) or type(description) is not dict:
            _json.check_nesting(description, 1)
            if sum(key in _FIELDS for key, _ in _json.pairs_of(description)) > len(_FIELDS):
                raise FormatError(f"tensor {name!r} repeats a field")
        description = [description.get(field) for field in _FIELDS]
    if type(description) is not list or len(description) != len(_FIELDS):
        raise FormatError(f"tensor {name!r} is not described by {', '.join(_FIELDS)}")
    code, shape, offsets = description
    if type(code) is dict and list(code.values()) == [None]:  # the format's parser takes this spelling too
        (code,) = code
    if type(code) is not str or code not in _DTYPES:
        raise FormatError(f"tensor {name!r} has the unknown dtype {code!r:.40}")
    if not _is_sizes(shape):
        raise FormatError(f"tensor {name!r} has a shape that is not a list of sizes")
    if not _is_sizes(offsets) or len(offsets) != 2:
        raise FormatError(f"tensor {name!r} has data_offsets that are not two offsets")
    return code, shape, offsets


def _describe(name: str, code: str, shape: list[int], nbytes: int) -> TensorInfo:
    dtype, element_bits = _DTYPES[code]
    bits = 1
    for factor in (*shape, element_bits):
        bits *= factor
        if bits >> 64:
            raise FormatError(f"the size of tensor {name!r} overflows 64 bits")
    if bits != nbytes * 8:
        raise FormatError(f"tensor {name!r} is {code} {shape!r:.200}, which does not make its {nbytes} bytes")
    if element_bits >= 8:
        return TensorInfo(name, tuple(shape), dtype, nbytes)
    row_bytes, spare_bits = divmod(shape[-1] * element_bits, 8)
    packed = (nbytes,) if spare_bits else (*shape[:-1], row_bytes)
    return TensorInfo(name, packed, dtype, nbytes, f"raw bytes: packed {code} {tuple(shape)}")


def _tensors_in(header: Any) -> dict[str, tuple[str, list[int], list[int]]]:
    if not isinstance(header, dict):
        raise FormatError("its header is not a JSON object")
    tensors = {}
    metadata_seen = False
    for name, value in _json.pairs_of(header):
        if name != "__metadata__":
            tensors[name] = _fields_of(name, value)
            continue
        is_text = isinstance(value, dict) and all(type(text) is str for _, text in _json.pairs_of(value))
        if metadata_seen or not (value is None or is_text):
            raise FormatError("its __metadata__ is not one map from text to text")
        metadata_seen = True
    return tensors


def _read(file: File) -> dict[str, Entry]:
    size = file.size
    prefix = bytearray(64)
    if file.read(prefix, 0) < _LENGTH_BYTES:
        raise FormatError(f"it has {size} bytes, too few for a header")
    if prefix.startswith(b"version https://git-lfs"):
        raise FormatError("it is a Git LFS pointer, and not the file itself: run git lfs pull")
    length = int.from_bytes(prefix[:_LENGTH_BYTES], "little")
    if length > HEADER_LIMIT:
        raise FormatError(f"it is not safetensors, or its header of {length} bytes is past the limit of {HEADER_LIMIT}")
    start = _LENGTH_BYTES + length
    if start > size:
        raise FormatError(f"it is truncated: its header ends at byte {start} of {size}")
    header = bytearray(length)
    file.read(header, _LENGTH_BYTES)
    entries = {}
    end = 0
    for name, (code, shape, offsets) in sorted(_tensors_in(_json.parse(header)).items(), key=lambda item: item[1][2]):
        if not end == offsets[0] <= offsets[1]:
            raise FormatError(f"tensor {name!r} has data_offsets {offsets}, but the one before it ends at {end}")
        entries[name] = Entry(start + end, _describe(name, code, shape, offsets[1] - end))
        end = offsets[1]
    if start + end != size:
        fault = "is truncated" if start + end > size else "has bytes that belong to no tensor"
        raise FormatError(f"it {fault}: its tensors end at byte {start + end} of {size}")
    return entries


def read(path: Path) -> dict[str, Entry]:
    """The tensors, in the order of their bytes."""
    with File(path) as file:
        try:
            return _read(file)
        except FormatError as error:
            raise FormatError(f"cannot read {os.fspath(path)}: {error}") from None
