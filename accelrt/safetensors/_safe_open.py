"""The reading half of the safetensors package's interface."""

import os
from pathlib import Path
from typing import Any, Self

from accelrt.errors import Closed, Error, FormatError, Unsupported
from accelrt.safetensors._allocator import FRAMEWORKS, Allocator
from accelrt.safetensors._checkpoint import OnePath
from accelrt.safetensors._format import LENGTH_BYTES
from accelrt.safetensors._header import Entry, parse
from accelrt.safetensors._layout import is_basic
from accelrt.safetensors._load import fill, new_reader, part_of
from accelrt.safetensors._region import Region
from accelrt.safetensors._shard import PREFIX_BYTES, Shard, header_length

SafetensorError = Error


class _OutOfRange(Error, IndexError):
    """The package raises its own error for NumPy, and IndexError for torch."""


class _Destination:
    """A framework and a device. A device of torch's that is not CUDA's is reached through the host."""

    def __init__(self, framework: str, device: object) -> None:
        if framework not in FRAMEWORKS:
            raise Unsupported(f"framework {framework!r} is invalid: accelrt has 'pt' and 'np'")
        self._other_device = None
        try:
            if FRAMEWORKS[framework] == "torch" and device is not None and not isinstance(device, int):
                import torch

                if torch.device(str(device)).type not in ("cpu", "cuda"):
                    self._other_device, device = device, None
            elif FRAMEWORKS[framework] == "numpy" and device not in (None, "cpu"):
                raise ValueError("NumPy's arrays are on the host")
        except (RuntimeError, ValueError) as error:
            raise Unsupported(f"device {device!r} is invalid: {error}") from None
        self.allocator = Allocator(framework, device)

    def deliver(self, array: Any) -> Any:
        return array if self._other_device is None else array.to(self._other_device)

    def read(self, entry: Entry, index: Any = ...) -> Any:
        try:
            parts = {} if index is ... else {entry.name: part_of(entry, index)}
        except IndexError as error:
            raise _OutOfRange(str(error)) from None
        arrays = {entry.name: self.allocator.one(entry, parts.get(entry.name, entry).shape)}
        # Through the page cache, which reads ahead for the next call, and serves the other ranks.
        return self.deliver(fill(new_reader(0, cached=True), [entry], parts, arrays, self.allocator)[entry.name])


class Slice:
    """A tensor that has not been read. Indexing it reads that part."""

    def __init__(self, entry: Entry, destination: _Destination) -> None:
        self._entry, self._destination = entry, destination

    def get_shape(self) -> list[int]:
        """The shape of the whole tensor."""
        return list(self._entry.declared_shape)

    def get_dtype(self) -> str:
        """The format's name for its dtype, such as "BF16"."""
        return self._entry.code

    def __getitem__(self, index: Any) -> Any:
        if is_basic(index):
            return self._destination.read(self._entry, index)
        return self._destination.read(self._entry)[index]


class safe_open:
    """One file, opened as the safetensors package's safe_open does. Threads may share it.

    `framework` is "pt" or "np". `backend` is the package's "mmap" or "pread"; with either, tensors own their memory.
    """

    def __init__(self, filename: OnePath, framework: str, device: object = "cpu", *, backend: str = "mmap") -> None:
        if backend not in ("mmap", "pread"):
            raise Unsupported(f"backend {backend!r} is invalid: it must be 'mmap' or 'pread'")
        self._path = Path(os.fsdecode(filename))
        self._header: tuple[dict[str, Entry], dict[str, str] | None] | None = Shard(self._path).read_header()
        self._destination = _Destination(framework, device)

    def _opened(self) -> tuple[dict[str, Entry], dict[str, str] | None]:
        if (header := self._header) is None:
            raise Closed(f"the file {self._path} is closed")
        return header

    def _entry(self, name: str) -> Entry:
        entries, _ = self._opened()
        if name not in entries:
            raise Error(f"the file {self._path} does not contain tensor {name!r}")
        return entries[name]

    def keys(self) -> list[str]:
        """The names of the tensors, sorted."""
        return sorted(self.offset_keys())

    def offset_keys(self) -> list[str]:
        """The names of the tensors, in the order of their bytes."""
        entries, _ = self._opened()
        return list(entries)

    def metadata(self) -> dict[str, str] | None:
        """The text that was saved with the tensors, or None."""
        _, metadata = self._opened()
        return None if metadata is None else dict(metadata)

    def get_tensor(self, name: str) -> Any:
        """Read one tensor."""
        return self._destination.read(self._entry(name))

    def get_tensors(self) -> dict[str, Any]:
        """Read all the tensors, which is faster than one at a time."""
        entries, _ = self._opened()
        allocator = self._destination.allocator
        arrays = {name: allocator.one(entry, entry.shape) for name, entry in entries.items()}
        fill(new_reader(0), entries.values(), {}, arrays, allocator)
        return {name: self._destination.deliver(array) for name, array in arrays.items()}

    def get_slice(self, name: str) -> Slice:
        """A tensor to be indexed, with get_shape() and get_dtype(). It outlives the `with` block."""
        return Slice(self._entry(name), self._destination)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._header = None  # the file closes with the last entry, which a Slice may have


def from_bytes(data: bytes, framework: str) -> dict[str, Any]:
    import numpy

    content = memoryview(data).cast("B")
    try:
        start = LENGTH_BYTES + header_length(bytes(content[:PREFIX_BYTES]), len(content))
        entries, _ = parse(bytearray(content[LENGTH_BYTES:start]), start, len(content), None)
    except FormatError as error:
        raise FormatError(f"cannot read the data: {error}") from None
    arrays = Allocator(framework, None).many([(entry, entry.shape) for entry in entries.values()])
    for name, entry in entries.items():
        if entry.nbytes:
            values = numpy.frombuffer(content[entry.offset : entry.offset + entry.nbytes], f"V{entry.itemsize}")
            Region.of(arrays[name], name, writable=True).put(values.reshape(entry.shape))
    return arrays
