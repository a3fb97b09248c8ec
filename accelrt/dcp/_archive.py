"""The bytes around a tensor's own in the archive that torch.save makes of it."""

import io
import pickle
import re
import sys
from collections import OrderedDict
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch

from accelrt.safetensors._layout import Layout

HEAD_BYTES = 1024  # holds all that comes before the data, unless the tensor has dozens of dimensions
END_BYTES = 22  # a zip file's last record
_DATA = b"data/0"
_END = b"PK\x05\x06"
# A zip record's header, if it is neither compressed nor encrypted: the lengths of its name and of its padding.
_RECORD = re.compile(rb"PK\x03\x04..[\x00\x08].\x00\x00.{16}(..)(..)", re.DOTALL)


class Form(NamedTuple):
    """Of a tensor that has no gaps. Strides count elements."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return int(prod(self.shape) * self.dtype.itemsize)


class _FileWithHole(io.BytesIO):
    """torch seeks only to skip the data."""

    hole = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self.hole = self.tell()
        return self.hole + offset


@lru_cache(4096)
def frame(form: Form) -> tuple[bytes, bytes]:
    """What comes before the data, and what comes after. The data's checksum is left at 0: torch checks none."""
    storage = torch.UntypedStorage(form.nbytes, device="cpu")  # it is never touched, so it takes no memory
    file = _FileWithHole()
    with torch.serialization.skip_data():
        torch.save(torch.empty(0, dtype=form.dtype, device="cpu").set_(storage, 0, form.shape, form.strides), file)
    content = file.getvalue()
    return content[: file.hole], content[file.hole :]


def _described(
    storage: tuple[Any, ...], start: int, shape: Any, strides: Any, requires_grad: bool, hooks: Any, dtype: Any = None
) -> tuple[torch.dtype, Layout, int]:
    _, element, key, _, count = storage
    dtype = dtype or element
    if key != "0" or not isinstance(dtype, torch.dtype):  # such as the flags of a lazy conjugate
        raise pickle.UnpicklingError
    size = dtype.itemsize
    return dtype, Layout(start * size, shape, tuple(step * size for step in strides), size), count * element.itemsize


class _Describer(pickle.Unpickler):
    """It takes only the pickle of a plain tensor, and calls nothing of torch's."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            return _described
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return torch.uint8
        if module == "torch":
            dtype = vars(torch).get(name)
            return dtype if isinstance(dtype, torch.dtype) else torch.serialization.StorageType(name).dtype
        raise pickle.UnpicklingError

    def persistent_load(self, pid: Any) -> Any:
        return pid


def _record_starts(head: bytes) -> dict[bytes, int]:
    """Where each record's content begins. torch puts their sizes only at the end of the archive."""
    starts = {}
    for match in _RECORD.finditer(head):
        name_bytes, padding = (int.from_bytes(length, "little") for length in match.groups())
        _, _, name = head[match.end() : match.end() + name_bytes].partition(b"/")
        starts[name] = match.end() + name_bytes + padding
    return starts


@lru_cache(4096)
def _parse(head: bytes) -> tuple[torch.dtype, Layout, int] | None:
    """The dtype, the tensor's place in the archive, and the end of its storage there."""
    starts = _record_starts(head)
    if not starts.keys() >= {b"data.pkl", b"byteorder", _DATA}:
        return None
    try:
        dtype, layout, storage_bytes = _Describer(io.BytesIO(head[starts[b"data.pkl"] :])).load()
        is_whole = layout.is_dense and 0 <= layout.start < layout.start + layout.nbytes <= storage_bytes
    except Exception:  # a damaged pickle may raise anything, and torch will say what is wrong
        return None
    if not (is_whole and head.startswith(sys.byteorder.encode(), starts[b"byteorder"])):
        return None
    return dtype, layout._replace(start=starts[_DATA] + layout.start), starts[_DATA] + storage_bytes


def find_tensor(head: bytearray, end: bytearray, length: int) -> tuple[torch.dtype, Layout] | None:
    """The dtype and the place of a plain tensor in an archive of that length, or None if torch must load it."""
    before, name, _ = head.partition(b"/" + _DATA)
    found = _parse(bytes(before + name)) if end.startswith(_END) else None
    return found[:2] if found and found[2] < length else None
