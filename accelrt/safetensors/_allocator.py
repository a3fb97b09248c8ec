"""Make the arrays that tensors are loaded into."""

import re
import sys
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import accelrt
from accelrt._core.dtypes import MAX_NDIM, to_numpy
from accelrt.errors import FormatError, Unsupported
from accelrt.safetensors._format import TORCH_F4
from accelrt.safetensors._header import Entry
from accelrt.safetensors._memory import prefer_huge_pages

FRAMEWORKS = {"torch": "torch", "pt": "torch", "pytorch": "torch", "numpy": "numpy", "np": "numpy"}

_HUGE_PAGE_BYTES = 256 << 10  # neighbours of this size can share one

_numpy_dtype = cache(to_numpy)


def _device_number(device: Any) -> int | None:
    torch = sys.modules.get("torch")
    if isinstance(device, str) or (torch is not None and isinstance(device, torch.device)):
        if not (match := re.fullmatch(r"(cpu|cuda)(?::([0-9]+))?", str(device))):
            raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or a CUDA device's number, not {str(device)!r}")
        current = torch.cuda.current_device() if torch is not None and torch.cuda.is_initialized() else 0
        device = None if match[1] == "cpu" else int(match[2] or current)
    return None if device is None else accelrt.cuda.get_context(device).device


def _nbytes(entry: Entry, shape: tuple[int, ...]) -> int:
    return prod(shape) * entry.itemsize


def empty_tensor(shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
    """With deterministic algorithms torch.empty fills its memory, which is wasted here, and which F4 cannot do."""
    torch = sys.modules["torch"]
    if not torch.are_deterministic_algorithms_enabled():
        return torch.empty(shape, dtype=dtype, device=device)
    storage = torch.UntypedStorage(prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=torch.uint8, device=device).view(dtype).detach().set_(storage, 0, shape)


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
        self.torch_device = self._torch and self._torch.device("cpu" if self.device is None else f"cuda:{self.device}")

    def _torch_dtype(self, entry: Entry) -> Any:
        name = TORCH_F4 if entry.code == "F4" else entry.dtype_name
        if not hasattr(self._torch, name):
            raise Unsupported(f"tensor {entry.name!r} is {name}, which torch {self._torch.__version__} does not have")
        return getattr(self._torch, name)

    def one(self, entry: Entry, shape: tuple[int, ...]) -> Any:
        """An array with memory of its own, so that dropping it frees it, and torch's allocator knows its streams."""
        nbytes = entry.nbytes
        if len(shape) > MAX_NDIM:
            raise FormatError(f"tensor {entry.name!r} has {len(shape)} dimensions; the limit is {MAX_NDIM}")
        if not nbytes and prod(filter(None, shape)) * entry.itemsize >> 63:
            raise FormatError(f"tensor {entry.name!r} has the shape {shape}, which no array can have")
        if self._torch is not None:
            array = empty_tensor(shape, self._torch_dtype(entry), self.torch_device)
        elif self.device is None:
            array = self._host_array(shape, _numpy_dtype(entry.dtype_name))
        else:
            array = accelrt.cuda.empty(shape, entry.dtype_name, self.device)
        if nbytes >= _HUGE_PAGE_BYTES and self.device is None and _nbytes(entry, shape) >= _HUGE_PAGE_BYTES:
            prefer_huge_pages(array)
        return array
