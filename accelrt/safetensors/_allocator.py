"""Make the arrays that tensors are loaded into."""

import re
import sys
from collections.abc import Callable, Iterator
from functools import cache
from math import prod
from typing import Any

from accelrt import cuda
from accelrt._core.dtypes import MAX_NDIM, to_numpy
from accelrt.errors import FormatError, Unsupported
from accelrt.safetensors._format import TORCH_F4
from accelrt.safetensors._header import Entry
from accelrt.safetensors._memory import prefer_huge_pages

FRAMEWORKS = {"torch": "torch", "pt": "torch", "pytorch": "torch", "numpy": "numpy", "np": "numpy"}

_HUGE_PAGE_BYTES = 256 << 10  # neighbours of this size can share one
_ALIGNMENT = 256  # as the driver aligns an allocation
_GRANULE_BYTES = 2 << 20  # the driver, and torch, round a large allocation up to this
_SLAB_BYTES = 16 << 20  # torch rounds smaller ones further

Wanted = tuple[Entry, tuple[int, ...]]  # a tensor, and the shape of the part of it

_numpy_dtype = cache(to_numpy)


def _device_number(device: Any) -> int | None:
    torch = sys.modules.get("torch")
    if isinstance(device, str) or (torch is not None and isinstance(device, torch.device)):
        if not (match := re.fullmatch(r"(cpu|cuda)(?::([0-9]+))?", str(device))):
            raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or a CUDA device's number, not {str(device)!r}")
        current = torch.cuda.current_device() if torch is not None and torch.cuda.is_initialized() else 0
        device = None if match[1] == "cpu" else int(match[2] or current)
    return None if device is None else cuda.get_context(device).device


def _nbytes(entry: Entry, shape: tuple[int, ...]) -> int:
    return prod(shape) * entry.itemsize


def _wastes_little(nbytes: int) -> bool:
    return nbytes >= _SLAB_BYTES and -nbytes % _GRANULE_BYTES <= nbytes // 100


def _slabs(wanted: list[Wanted]) -> Iterator[tuple[int, list[tuple[int, Wanted]]]]:
    """The size of each allocation, and the offset of each tensor in it. It ends as soon as rounding costs it 1%."""
    members: list[tuple[int, Wanted]] = []
    end = 0
    for one in wanted:
        nbytes = _nbytes(*one)
        if not nbytes or _wastes_little(nbytes):
            yield nbytes, [(0, one)]
            continue
        members.append((end, one))
        end += nbytes + -nbytes % _ALIGNMENT
        if _wastes_little(end):
            yield end, members
            members, end = [], 0
    if members:
        yield end, members


class Allocator:
    """It makes torch tensors; or else NumPy arrays on the host, and cuda.Arrays on a device."""

    def __init__(self, framework: str | None, device: object) -> None:
        if framework is not None and framework not in FRAMEWORKS:
            raise ValueError(f"framework must be 'torch', 'numpy' or None, not {framework!r}")
        self._torch: Any = None
        if framework is not None and FRAMEWORKS[framework] == "torch":
            import torch

            self._torch = torch
        self.device = _device_number(device)
        if framework is not None and self._torch is None and self.device is not None:
            raise ValueError(f"a NumPy array cannot be on device {self.device}: leave out framework or device")
        import numpy

        self._host_array: Callable[..., Any] = numpy.empty
        self._torch_device = self._torch and self._torch.device("cpu" if self.device is None else f"cuda:{self.device}")

    def _torch_dtype(self, entry: Entry) -> Any:
        name = TORCH_F4 if entry.code == "F4" else entry.dtype_name
        if not hasattr(self._torch, name):
            raise Unsupported(f"tensor {entry.name!r} is {name}, which torch {self._torch.__version__} does not have")
        return getattr(self._torch, name)

    def one(self, entry: Entry, shape: tuple[int, ...]) -> Any:
        """An array with memory of its own."""
        nbytes = entry.nbytes
        if len(shape) > MAX_NDIM:
            raise FormatError(f"tensor {entry.name!r} has {len(shape)} dimensions; the limit is {MAX_NDIM}")
        if not nbytes and prod(filter(None, shape)) * entry.itemsize >> 63:
            raise FormatError(f"tensor {entry.name!r} has the shape {shape}, which no array can have")
        if self._torch is not None:
            array = self._torch.empty(shape, dtype=self._torch_dtype(entry), device=self._torch_device)
        elif self.device is None:
            array = self._host_array(shape, _numpy_dtype(entry.dtype_name))
        else:
            array = cuda.empty(shape, entry.dtype_name, self.device)
        if nbytes >= _HUGE_PAGE_BYTES and self.device is None and _nbytes(entry, shape) >= _HUGE_PAGE_BYTES:
            prefer_huge_pages(array)
        return array

    def many(self, wanted: list[Wanted]) -> dict[str, Any]:
        """On a device, neighbours share an allocation where their own would be rounded up by much."""
        if self.device is None or any(len(shape) > MAX_NDIM for _, shape in wanted):
            return {entry.name: self.one(entry, shape) for entry, shape in wanted}
        arrays = dict.fromkeys(entry.name for entry, _ in wanted)
        for nbytes, members in _slabs(wanted):
            if len(members) == 1:
                _, (entry, shape) = members[0]
                arrays[entry.name] = self.one(entry, shape)
            else:
                slab = self._slab(self.device, nbytes)
                arrays |= {entry.name: self._cut(slab, start, entry, shape) for start, (entry, shape) in members}
        return arrays

    def _slab(self, device: int, nbytes: int) -> Any:
        if self._torch is None:
            return cuda.empty(nbytes, "uint8", device)
        return self._torch.empty(nbytes, dtype=self._torch.uint8, device=self._torch_device).untyped_storage()

    def _cut(self, slab: Any, start: int, entry: Entry, shape: tuple[int, ...]) -> Any:
        piece = slab[start : start + _nbytes(entry, shape)]
        if self._torch is None:
            return piece.view(entry.dtype_name).reshape(shape)
        # With a storage of its own, it is not taken for a tied weight, nor saved with its neighbours.
        return self._torch.empty(0, dtype=self._torch_dtype(entry), device=self._torch_device).set_(piece, 0, shape)
