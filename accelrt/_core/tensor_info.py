"""What a model or a file says about one of its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any

from accelrt._core import dtypes

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np

_ALIAS_SUFFIX = ".must_alias_input"


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor's `name`, `shape`, `dtype_name` and `nbytes`. `note` says why it is shown as raw bytes, or is None.

    A checkpoint's tensor starts `offset` bytes into `file`. Equality leaves those two out.
    """

    name: str
    shape: tuple[int, ...]
    dtype_name: str
    nbytes: int
    note: str | None = None
    file: "Path | None" = field(default=None, compare=False, repr=False)
    offset: int | None = field(default=None, compare=False, repr=False)

    @property
    def dtype(self) -> "np.dtype[Any]":
        """Its NumPy dtype. bfloat16 and the float8 types need ml_dtypes."""
        return dtypes.to_numpy(self.dtype_name)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype_name} {self.shape}"


def reconcile(name: str, shape: tuple[int, ...], dtype_name: str, nbytes: int) -> TensorInfo:
    """The byte size is the one fact to trust. A dtype and a shape that do not add up to it give way."""
    itemsize = dtypes.itemsize(dtype_name)
    if itemsize and prod(shape) * itemsize == nbytes and len(shape) <= dtypes.MAX_NDIM:
        return TensorInfo(name, shape, dtype_name, nbytes)
    note = f"raw bytes: it is reported as {dtype_name} {shape}, which does not make its {nbytes} bytes"
    return TensorInfo(name, (nbytes,), "uint8", nbytes, note)


def find_aliases(inputs: Mapping[str, TensorInfo], outputs: Mapping[str, TensorInfo]) -> dict[str, str]:
    """Neuron's compiler names an input that the model changes X.must_alias_input. The output X is the same tensor."""
    pairs = {name: name.removesuffix(_ALIAS_SUFFIX) for name in inputs if name.endswith(_ALIAS_SUFFIX)}
    return {name: out for name, out in pairs.items() if out in outputs and outputs[out].nbytes == inputs[name].nbytes}
