"""What a save writes for each item of DCP's plan."""

import io
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from accelrt.dcp._archive import Form, frame
from accelrt.safetensors._layout import Layout
from accelrt.safetensors._region import Region
from accelrt.safetensors._torch_state import is_ordinary
from accelrt.safetensors._writer import Stretch, gathered, stretches_of

_RAW_DTYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def is_movable(tensor: torch.Tensor) -> bool:
    """Whether its memory has its values, and accelrt can reach that. ROCm's tensors call themselves CUDA's."""
    is_in_reach = tensor.is_cpu or (tensor.is_cuda and torch.version.hip is None)
    return bool(is_ordinary(tensor) and is_in_reach and tensor.numel())


def as_raw(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, under a dtype that accelrt is sure to know."""
    return tensor.view(_RAW_DTYPES[tensor.element_size()])


class Item(NamedTuple):
    """`data` is the bytes of a tensor of that `form`, as an array or a strided Region. With no form it is all."""

    form: Form | None
    data: Any

    @classmethod
    def of(cls, value: "torch.Tensor | io.BytesIO", name: str) -> "Item":
        """From what a planner resolves."""
        if isinstance(value, io.BytesIO):
            return cls(None, value.getvalue())
        tensor = value.detach()
        if tensor.layout != torch.strided:
            raise TypeError(
                f"tensor {name!r} has the layout {tensor.layout}, which DCP cannot load: save its to_dense()"
            )
        if not is_movable(tensor):
            return cls(None, _saved_by_torch(tensor))
        shape, strides = tuple(tensor.shape), tensor.stride()
        if tensor.is_contiguous() or Layout(0, shape, strides, 1).is_dense:
            return cls(Form(tensor.dtype, shape, strides), tensor.as_strided([tensor.numel()], [1]).view(torch.uint8))
        packed = Form(tensor.dtype, shape, Layout.contiguous(0, shape, 1).strides)
        return cls(packed, Region.of(as_raw(tensor), name, writable=False))

    @property
    def length(self) -> int:
        return len(self.data) if self.form is None else self.form.nbytes + sum(map(len, frame(self.form)))

    def stretches(self) -> Iterator[Stretch]:
        if self.form is None:
            yield from stretches_of(self.data, len(self.data))
            return
        head, tail = frame(self.form)
        data: Iterable[Stretch]
        data = gathered(self.data) if isinstance(self.data, Region) else stretches_of(self.data, self.form.nbytes)
        yield head, len(head), 0
        yield from data
        yield tail, len(tail), 0


def _saved_by_torch(tensor: torch.Tensor) -> bytes:
    """torch.save writes a view's whole storage, and so is given a copy."""
    file = io.BytesIO()
    torch.save(tensor.cpu().clone(), file)
    return file.getvalue()
