"""The reading half of the safetensors package's interface."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, Self

from accelrt._core.scope import Scope, scoped
from accelrt.errors import Closed, Error, FormatError, Unsupported
from accelrt.safetensors._allocator import FRAMEWORKS, Allocator
from accelrt.safetensors._checkpoint import OnePath, as_path
from accelrt.safetensors._format import LENGTH_BYTES
from accelrt.safetensors._header import Entry, parse
from accelrt.safetensors._layout import Layout, is_basic
from accelrt.safetensors._load import new_reader, part_of, read_tensors
from accelrt.safetensors._memory import Mapped
from accelrt.safetensors._reader import place
from accelrt.safetensors._region import Region
from accelrt.safetensors._selection import Rows, select
from accelrt.safetensors._shard import PREFIX_BYTES, Replaced, Shard, header_length

SafetensorError = Error


class _OutOfRange(Error, IndexError):
    """The package raises its own error for NumPy, and IndexError for torch."""


@contextmanager
def _checking_range() -> Iterator[None]:
    try:
        yield
    except IndexError as error:
        raise _OutOfRange(str(error)) from None


def check_backend(backend: str) -> None:
    if backend not in ("mmap", "pread"):
        raise Unsupported(f"backend {backend!r} is invalid: it must be 'mmap' or 'pread'")


def _from_memory(allocator: Allocator, entry: Entry, part: Layout, content: Any, start: int) -> Any:
    """`content` has the file's bytes from `start` on."""
    array = allocator.one(entry, part.shape)
    if part.nbytes:
        (region := Region.of(array, entry.name, writable=True)).wait()
        place(content, part._replace(start=part.start - start), entry.dtype_name, region, False)
    return array


def _from_rows(scope: Scope, allocator: Allocator, entry: Entry, rows: Rows) -> Any:
    import numpy

    content = numpy.empty((len(rows.offsets), rows.width), "uint8")
    entry.shard.read_rows(scope, content, rows.offsets)
    return _from_memory(allocator, entry, rows.packed, content, 0)


def _in_bytes(entry: Entry, index: Any) -> Any:
    """An index into packed elements, as get_shape() counts them, as one into their bytes."""
    elements = Layout.contiguous(0, entry.declared_shape, 1)
    if is_basic(index) and elements.part(index) == elements:
        return ...
    if is_basic(index) and len(entry.shape) == len(entry.declared_shape):
        items = elements.spelled_out(index)
        last = max(position for position, item in enumerate(items) if item is not None)
        if type(items[last]) is slice:
            chosen = range(entry.declared_shape[-1])[items[last]]
            (start, into_first), (count, into_last) = (divmod(n * entry.bits, 8) for n in (chosen.start, len(chosen)))
            if not chosen or (chosen.step == 1 and not (into_first or into_last)):
                return (*items[:last], slice(start, start + count), *items[last + 1 :])
    raise Unsupported(f"tensor {entry.name!r} is packed {entry.code}, so {index!r:.200} must take a run of whole bytes")


class Destination:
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
        self._framework, self._allocator = FRAMEWORKS[framework], Allocator(framework, device)

    def _from_mapping(self, entry: Entry, part: Layout, error: Replaced) -> Any:
        start, end = part.bounds() if part.nbytes else (entry.offset, entry.offset)
        content = bytearray(end - start)
        if entry.shard.mapped is None or not entry.shard.mapped.read(content, start):
            raise error
        return _from_memory(self._allocator, entry, part, content, start)

    def read_many(
        self, scope: Scope, entries: Collection[Entry], parts: dict[str, Layout], cached: bool
    ) -> dict[str, Any]:
        try:
            arrays = read_tensors(new_reader(scope, cached=cached), entries, parts, self._allocator)
        except Replaced as error:
            arrays = {e.name: self._from_mapping(e, parts.get(e.name) or part_of(e), error) for e in entries}
        return {name: x if self._other_device is None else x.to(self._other_device) for name, x in arrays.items()}

    def read(self, entry: Entry, index: Any = ...) -> Any:
        with _checking_range():
            index = _in_bytes(entry, index) if entry.bits < 8 else index
            parts = {} if index is ... else {entry.name: part_of(entry, index)}
        # Through the page cache, which reads ahead for the next call, and serves the other ranks.
        return scoped(self.read_many, [entry], parts, True)[entry.name]

    def pick(self, scope: Scope, entry: Entry, index: Any) -> Any:
        """For an index that has lists, arrays or masks. The result is put together on the host."""
        import numpy

        host = Destination(self._framework, None)
        with _checking_range():
            source, rest = select(part_of(entry), index, self._framework == "torch")
            if isinstance(source, Rows):
                picked = _from_rows(scope, host._allocator, entry, source)[rest]
            else:
                picked = host.read_many(scope, [entry], {entry.name: source}, True)[entry.name][rest]
        if self._framework == "numpy":
            return numpy.asarray(picked, order="C")
        return picked.contiguous().to(self._other_device or self._allocator.torch_device)


class Slice:
    """A tensor that has not been read. Indexing it reads that part."""

    def __init__(self, entry: Entry, destination: Destination) -> None:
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
        if self._entry.bits < 8 and (isinstance(index, tuple) or len(self._entry.shape) < 2):
            return self._destination.read(self._entry, index)  # which refuses it, since it may count bytes
        return scoped(self._destination.pick, self._entry, index)


class safe_open:
    """One file, opened as the safetensors package's safe_open does. Threads may share it.

    `framework` is "pt" or "np". `backend` is the package's "mmap" or "pread"; with either, tensors own their memory.
    """

    def __init__(self, filename: OnePath, framework: str, device: object = "cpu", *, backend: str = "mmap") -> None:
        check_backend(backend)
        self._path, self._destination = as_path(filename), Destination(framework, device)
        self._header: tuple[dict[str, Entry], dict[str, str] | None] | None = scoped(self._open)

    def _open(self, scope: Scope) -> tuple[dict[str, Entry], dict[str, str] | None]:
        shard = Shard(scope, self._path)
        header = shard.read_header()
        if shard.file is not None and shard.is_one_of_many():  # the package keeps no descriptor
            shard.mapped = Mapped(shard.file.fileno(), shard.file.size)
            shard.set_aside(scope)
        scope.keep(shard.file)
        return header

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
        return scoped(self._destination.read_many, entries.values(), {}, False)

    def get_slice(self, name: str) -> Slice:
        """A tensor to be indexed, with get_shape() and get_dtype(). It outlives the `with` block."""
        return Slice(self._entry(name), self._destination)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._header = None  # the file closes with the last entry, which a Slice may have


def read_file(scope: Scope, filename: OnePath, framework: str, device: object, backend: str) -> dict[str, Any]:
    check_backend(backend)
    entries, _ = Shard(scope, as_path(filename)).read_header()
    return Destination(framework, device).read_many(scope, entries.values(), {}, False)


def from_bytes(data: bytes, framework: str) -> dict[str, Any]:
    content = memoryview(data).cast("B")
    try:
        start = LENGTH_BYTES + header_length(bytes(content[:PREFIX_BYTES]), len(content))
        entries, _ = parse(bytearray(content[LENGTH_BYTES:start]), start, len(content), None)
    except FormatError as error:
        raise FormatError(f"cannot read the data: {error}") from None
    allocator = Allocator(framework, None)
    return {name: _from_memory(allocator, entry, part_of(entry), content, 0) for name, entry in entries.items()}
