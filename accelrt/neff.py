"""Read what a compiled Neuron model (a NEFF file) takes and gives, with no runtime present."""

import gzip
import io
import json
import os
import re
import struct
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from accelrt._core.tensor_info import TensorInfo, find_aliases, reconcile
from accelrt.errors import FormatError

__all__ = ["FormatError", "Neff", "TensorInfo", "inspect"]

_HEADER_BYTES = 1024
_SIZES = struct.Struct("<8xQQ")  # of the header and of the payload
_LOGICAL_CORE_SIZE = struct.Struct("<552xI")
_WANTED = re.compile(r"(?:\./)?(kelf-\d+\.json|sg\d+/(?:def|tensor_map)\.json)")
_PAX_SIZE = re.compile(rb" size=(\d{1,20})\n")
_DTYPE_NAMES = {
    "float32r": "float32",
    "float8e3": "float8_e3m4",
    "float8e4": "float8_e4m3",
    "float8e5": "float8_e5m2",
}

_HEADER_LIMIT = 40_000  # a member often has two
_PAX_BYTES = 8192  # room for a path of PATH_MAX before the size
_JSON_LIMIT = 32 << 20  # for all that is parsed
_UNPACKED_ALLOWANCE = 256 << 20
_UNPACKED_RATIO = 20


@dataclass(frozen=True)
class Neff:
    """A model's `inputs` and `outputs` by name, and the `target` that it was compiled for, such as "cayman".

    `logical_core_size` is how many physical cores it takes as one, or None if the file does not say.
    """

    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    target: str | None
    logical_core_size: int | None = None

    @property
    def aliases(self) -> dict[str, str]:
        """For each input that the model changes in place, the output that is the same tensor."""
        return find_aliases(self.inputs, self.outputs)


class _Capped:
    """The payload, unpacked as it is read. An archive's claims are checked before anything is done about them."""

    def __init__(self, payload: io.BufferedIOBase | IO[bytes], limit: int) -> None:
        self.payload = payload
        self.limit = limit
        self.start = payload.tell()

    def _allow(self, end: int) -> None:
        if end > self.limit:
            raise FormatError(f"it unpacks to more than the limit of {self.limit} bytes; max_bytes raises the limit")

    def tell(self) -> int:
        return self.payload.tell() - self.start

    def seek(self, offset: int) -> None:
        self._allow(offset)
        self.payload.seek(self.start + offset)

    def read(self, size: int) -> bytes:
        data = self.payload.read(size)
        self._allow(self.tell())
        return data


def _walk(payload: _Capped) -> Iterator[tarfile.TarInfo]:
    """Yield each member, with `payload` at its content.

    tarfile.open would keep every long name, and older Pythons parse a pax record in quadratic time.
    The wanted names are short, so of those records only a size matters.
    """
    pax_size = None
    for _ in range(_HEADER_LIMIT + 1):  # the last turn finds the end
        block = payload.read(tarfile.BLOCKSIZE)
        if not any(block):
            return
        member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        if member.size < 0:
            raise FormatError(f"its {member.name} has a negative size, so it is damaged")
        start = payload.tell()
        if member.type == tarfile.XHDTYPE:
            pax_size = _PAX_SIZE.search(payload.read(min(member.size, _PAX_BYTES)))
        else:
            if pax_size:
                member.size, pax_size = int(pax_size[1]), None
            yield member
        payload.seek(start + member.size + -member.size % tarfile.BLOCKSIZE)
    raise FormatError(f"its archive is past the limit of {_HEADER_LIMIT} headers")


def _check_header(header: bytes, size: int) -> None:
    if size < _SIZES.size:
        raise FormatError(f"it has {size} bytes, too few for a NEFF's header of {_HEADER_BYTES}")
    header_bytes, payload_bytes = _SIZES.unpack_from(header)
    if header_bytes != _HEADER_BYTES:
        raise FormatError(f"it is not a NEFF: it starts with {header[:16]!r}")
    if size < header_bytes + payload_bytes:
        raise FormatError(f"it is truncated: it has {size} of its {header_bytes + payload_bytes} bytes")


def _read_members(file: IO[bytes], limit: int) -> dict[str, Any]:
    packed = file.read(2) == b"\x1f\x8b"
    file.seek(_HEADER_BYTES)
    payload = _Capped(gzip.GzipFile(fileobj=file, mode="rb") if packed else file, limit)
    members = {}
    allowance = _JSON_LIMIT
    for member in _walk(payload):
        if member.type == tarfile.REGTYPE and (match := _WANTED.fullmatch(member.name)):
            allowance -= member.size
            if allowance < 0:
                raise FormatError(f"its descriptions are past the limit of {_JSON_LIMIT} bytes")
            try:
                members[match[1]] = json.loads(payload.read(member.size))
            except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
                raise FormatError(f"its {match[1]} is not usable JSON: {error}") from None
    while payload.read(1 << 20):  # the checksum comes last
        pass
    return members


def _describe(name: str, variable: dict[str, Any], layout: dict[str, Any]) -> TensorInfo:
    shape, size = tuple(layout.get("tf_shape", ())), variable["size"]
    if len(shape) > 64 or not all(type(number) is int and 0 <= number < 2**63 for number in (size, *shape)):
        raise FormatError(f"its tensor {name!r} has an impossible size or shape")
    dtype = str(layout.get("dtype", "unknown"))
    return reconcile(name, shape, _DTYPE_NAMES.get(dtype, dtype), size)


def _summarise(header: bytes, members: dict[str, Any]) -> Neff:
    graphs = sorted(name.removesuffix("/def.json") for name in members if name.endswith("/def.json"))
    if not graphs:
        raise FormatError("its archive has no sgNN/def.json, so it describes no model")
    tensors: dict[str, dict[str, TensorInfo]] = {"input": {}, "output": {}}
    try:
        # A model for a logical core of two has two graphs, which list the same tensors.
        for graph in graphs:
            layouts = members.get(f"{graph}/tensor_map.json", {})
            variables = members[f"{graph}/def.json"]["var"]
            for name in sorted(variables, key=lambda name: variables[name].get("var_id", 0)):
                if (kind := variables[name].get("type")) in tensors:
                    tensors[kind].setdefault(name, _describe(name, variables[name], layouts.get(name, {})))
        target = next((members[name].get("target") for name in sorted(members) if name.startswith("kelf")), None)
    except (AttributeError, LookupError, TypeError) as error:
        raise FormatError(f"its descriptions do not have a NEFF's structure ({error!r})") from None
    (core_size,) = _LOGICAL_CORE_SIZE.unpack_from(header)
    return Neff(tensors["input"], tensors["output"], None if target is None else str(target), core_size or None)


def inspect(source: str | os.PathLike[str] | bytes, *, max_bytes: int | None = None) -> Neff:
    """Describe the NEFF at a path, or in bytes. A damaged or foreign one raises FormatError with the cause.

    Nothing is extracted to disk, and no more than `max_bytes` is unpacked: by default 256 MiB plus 20 times
    the file's size.
    """
    in_memory = isinstance(source, bytes | bytearray | memoryview)
    name = "the NEFF" if in_memory else os.fspath(source)
    with io.BytesIO(source) if in_memory else open(source, "rb") as file:  # type: ignore[arg-type]
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        limit = _UNPACKED_ALLOWANCE + _UNPACKED_RATIO * size if max_bytes is None else max_bytes
        try:
            _check_header(header := file.read(_HEADER_BYTES), size)
            return _summarise(header, _read_members(file, limit))
        except FormatError as error:
            raise FormatError(f"cannot read {name!s}: {error}") from None
        except (EOFError, RecursionError, ValueError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
            raise FormatError(f"cannot read {name!s}: its payload is truncated or damaged ({error})") from None
