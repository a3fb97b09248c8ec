"""Copy values into and out of any array, with any strides, on the host or a device.

Values travel as NumPy arrays of raw elements, so no dtype needs NumPy to know it.
"""

import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

from accelrt._core import dtypes
from accelrt.safetensors._format import TORCH_F4
from accelrt.safetensors._layout import Layout, Runs
from accelrt.safetensors._memory import describe, wait_for


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_distributed(value: object) -> bool:
    return is_tensor(value) and hasattr(value, "placements")


def _copy_rows(packed: Any, device: int, runs: Runs, *, to_device: bool) -> None:
    from accelrt.safetensors._device_rows import copy_rows  # it needs accelrt.cuda, which host arrays do without

    copy_rows(packed, device, runs.starts(), runs.width, runs.rows, runs.pitch, to_device)


class Region(NamedTuple):
    """All of `array`, or a part. `layout` has addresses, which `owner` keeps valid."""

    array: Any
    owner: object
    address: int  # of the whole array
    is_contiguous: bool  # the whole array
    layout: Layout
    dtype_name: str
    device: Any  # None for the host, a GPU's ordinal, or a Neuron tensor's storage

    @classmethod
    def of(cls, array: Any, name: str, *, writable: bool) -> "Region":
        is_packed = is_tensor(array) and str(array.dtype) == f"torch.{TORCH_F4}"
        plain = array.view(sys.modules["torch"].uint8) if is_packed else array
        owner, address, shape, strides, itemsize, dtype_name, device = describe(plain, f"tensor {name!r}", writable)
        layout = Layout(address, shape, strides, itemsize) if strides else Layout.contiguous(address, shape, itemsize)
        return cls(plain, owner, address, not strides, layout, TORCH_F4 if is_packed else dtype_name, device)

    @property
    def on_gpu(self) -> bool:
        return isinstance(self.device, int)

    def wait(self) -> None:
        """Wait for the streams that may be using it."""
        wait_for(self.array)

    def halves(self) -> list["Region"]:
        return [self._replace(layout=half) for half in self.layout.halves()]

    def _on_host(self) -> Any:
        import numpy

        start, shape, strides, itemsize = self.layout
        interface = {"version": 3, "data": (start, False), "shape": shape, "strides": strides}
        keeper = SimpleNamespace(owner=self.owner, __array_interface__={**interface, "typestr": f"|V{itemsize}"})
        return numpy.asarray(keeper)

    def _in_memory_order(self) -> tuple[tuple[Any, ...], list[int], Runs]:
        """The index and the order of axes by which its addresses only rise, and the runs that they then make."""
        index = [
            flip if stride else slice(1) for flip, stride in zip(self.layout.flips(), self.layout.strides, strict=True)
        ]
        rising = self.layout.part(tuple(index))
        axes = sorted(range(len(index)), key=lambda axis: -rising.strides[axis])
        return (*index, ...), axes, rising.transposed(axes).runs(with_gaps=False)

    def put(self, values: Any) -> None:
        import numpy

        if self.device is None:
            self._on_host()[...] = values
            return
        index, axes, runs = self._in_memory_order()
        packed = numpy.ascontiguousarray(values[index].transpose(axes))
        _copy_rows(packed, self.device, runs, to_device=True)

    def get(self) -> Any:
        """Its values, in C order. They may be the array's own memory."""
        import numpy

        if self.device is None:
            return numpy.ascontiguousarray(self._on_host())
        index, axes, runs = self._in_memory_order()
        packed = numpy.empty(runs.packed.shape, f"V{self.layout.itemsize}")
        _copy_rows(packed, self.device, runs, to_device=False)
        values = packed.transpose([axes.index(axis) for axis in range(len(axes))])[index]
        return numpy.ascontiguousarray(numpy.broadcast_to(values, self.layout.shape))

    def converted(self, values: Any, dtype_name: str) -> Any:
        """Values of that dtype in this one's, rounded as the array's own library would."""
        import numpy

        raw = f"V{self.layout.itemsize}"
        if not is_tensor(self.array):
            return values.view(dtypes.to_numpy(dtype_name)).astype(dtypes.to_numpy(self.dtype_name)).view(raw)
        torch = sys.modules["torch"]
        flat = torch.from_numpy(numpy.ascontiguousarray(values).reshape(-1).view("uint8"))
        result = flat.view(getattr(torch, dtype_name)).to(self.array.dtype)
        return result.view(torch.uint8).numpy().view(raw).reshape(values.shape)


class NeuronRegion(Region):
    """A Neuron tensor to load into. It has no address, so its place in its storage stands for one."""

    __slots__ = ()

    @classmethod
    def of_tensor(cls, tensor: Any) -> "NeuronRegion":
        storage, start, dtype_name = tensor._place
        address = start + 1  # 0 would mean that it has no memory
        layout = Layout.contiguous(address, tensor.shape, dtypes.itemsize(dtype_name))
        return cls(tensor, tensor, address, True, layout, dtype_name, storage)

    def wait(self) -> None:
        """It has no streams."""

    def put(self, values: Any) -> None:
        """It is contiguous, and so is each of its halves."""
        import numpy

        self.array.write(numpy.ascontiguousarray(values).reshape(-1).view("uint8"), self.layout.start - self.address)
