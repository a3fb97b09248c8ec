"""Allocate a checkpoint's tensors, and read each into its place."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from numbers import Real
from typing import Any

from accelrt._core.progress import show_bar
from accelrt._core.tensor_info import TensorInfo
from accelrt.safetensors._allocator import Allocator
from accelrt.safetensors._checkpoint import Checkpoint, Paths, in_file_order
from accelrt.safetensors._header import Entry
from accelrt.safetensors._layout import Layout
from accelrt.safetensors._reader import Reader
from accelrt.safetensors._region import Region

_GROUP_BYTES = 128 << 20  # read between two reports of progress

Progress = Callable[[int, int], object] | bool | None
Slices = Mapping[str, Any] | None


def _show_progress(done: int, total: int) -> None:
    show_bar(done, total, f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB")


def new_reader(total: int, progress: Progress = None, cached: bool = False, direct: bool = False) -> Reader:
    if cached and direct:
        raise ValueError("cached=True and direct=True exclude each other")
    if not progress:
        return Reader(_GROUP_BYTES, cached, None)
    report = _show_progress if progress is True else progress
    report(0, total)
    return Reader(_GROUP_BYTES, cached, lambda done: report(done, total))


def part_of(entry: Entry, index: Any = ...) -> Layout:
    whole = Layout.contiguous(entry.offset, entry.shape, entry.itemsize)
    try:
        return whole if index is ... else whole.part(index)
    except (IndexError, TypeError, ValueError) as error:
        raise type(error)(f"the slice of tensor {entry.name!r}: {error}") from None


def as_slices(slices: Slices) -> Mapping[str, Any]:
    if slices is not None and not isinstance(slices, Mapping):
        raise TypeError(f"slices must map tensor names to indexes, such as np.s_[:, :8], not be {slices!r:.100}")
    return slices or {}


def _parts(checkpoint: Checkpoint, slices: Slices) -> dict[str, Layout]:
    indexes, entries = as_slices(slices), checkpoint.entries
    checkpoint.require_names(indexes)
    return {name: part_of(entries[name], index) for name, index in indexes.items() if name in entries}


def _total(entries: Collection[Entry], parts: dict[str, Layout]) -> int:
    return sum(parts.get(entry.name, entry).nbytes for entry in entries)


def _start_read(reader: Reader, entry: Entry, part: Layout | None, array: object, allocator: Allocator) -> None:
    if part is None:
        reader.read(entry.shard, entry.offset, entry.nbytes, array, allocator.device is not None)
    else:
        reader.read_part(entry, part, Region.of(array, entry.name, writable=True))


def fill(
    reader: Reader, entries: Collection[Entry], parts: dict[str, Layout], arrays: dict[str, Any], allocator: Allocator
) -> dict[str, Any]:
    with reader:
        for entry in in_file_order(entries):
            _start_read(reader, entry, parts.get(entry.name), arrays[entry.name], allocator)
    return arrays


def inspect(path: Paths, *, variant: str | None = None) -> dict[str, TensorInfo]:
    """Describe the tensors that load() would return, with the file and offset of each, reading only the headers."""
    with Checkpoint(path, variant=variant) as checkpoint:
        return {
            name: TensorInfo(name, e.shape, e.dtype_name, e.nbytes, e.note, e.shard.path, e.offset)
            for name, e in checkpoint.entries.items()
        }


def metadata(path: Paths, *, variant: str | None = None) -> dict[str, str]:
    """The text that was saved with the tensors. That of several files is merged."""
    with Checkpoint(path, variant=variant) as checkpoint:
        return checkpoint.metadata


def load(
    path: Paths,
    device: object = None,
    *,
    keys: Iterable[str] | None = None,
    progress: Progress = None,
    backend: str = "auto",
    direct: bool = False,
    framework: str | None = None,
    slices: Slices = None,
    variant: str | None = None,
    cached: bool = False,
) -> dict[str, Any]:
    """The tensors by name: NumPy arrays, or cuda.Arrays on `device`; or with framework="torch", torch's tensors.

    `path` is a safetensors file, a list of them, a sharded checkpoint's index, or a folder, in which `variant` such as
    "fp16" chooses. `device` is a number, a cuda.Device, or any of torch's spellings. `keys` chooses tensors, and
    `slices` parts of them, as in {name: np.s_[:, :8]}. `progress` is True for a bar, or is called with the bytes that
    are done and their total. What is not in the page cache is read past it, unless `cached`; with `direct`, all is.
    `backend` is as for cufile.File. A damaged file raises FormatError before anything is allocated.
    """
    with Checkpoint(path, keys, variant, backend, direct) as checkpoint:
        entries, parts = checkpoint.entries.values(), _parts(checkpoint, slices)
        allocator = Allocator(framework, device)
        arrays = allocator.many([(entry, parts.get(entry.name, entry).shape) for entry in entries])
        reader = new_reader(_total(entries, parts) if progress else 0, progress, cached, direct)
        return fill(reader, entries, parts, arrays, allocator)


def iterate(
    path: Paths,
    device: object = None,
    framework: str | None = None,
    ahead_bytes: int = 1 << 30,
    *,
    keys: Iterable[str] | None = None,
    progress: Progress = None,
    backend: str = "auto",
    direct: bool = False,
    slices: Slices = None,
    variant: str | None = None,
    cached: bool = False,
) -> Generator[tuple[str, Any], None, None]:
    """Yield each name and tensor in the order of the files, while the next are being read. It takes what load() takes.

    The tensors that it holds have at most `ahead_bytes`, or are one tensor. Each has memory of its own. Closing or
    dropping the iterator stops the reads.
    """
    if not isinstance(ahead_bytes, Real):
        raise TypeError(f"ahead_bytes must be a number of bytes, not {ahead_bytes!r:.100}")
    if not ahead_bytes >= 0:
        raise ValueError(f"ahead_bytes must not be negative, but is {ahead_bytes}")
    checkpoint = Checkpoint(path, keys, variant, backend, direct)
    parts, allocator = _parts(checkpoint, slices), Allocator(framework, device)
    reader = new_reader(_total(checkpoint.entries.values(), parts), progress, cached, direct)
    return _stream(checkpoint, parts, allocator, reader, ahead_bytes)


def _stream(
    checkpoint: Checkpoint, parts: dict[str, Layout], allocator: Allocator, reader: Reader, ahead_bytes: int
) -> Generator[tuple[str, Any], None, None]:
    unread = deque(in_file_order(checkpoint.entries.values()))
    started: deque[tuple[str, int, int]] = deque()  # the name, the size and the reader's mark
    arrays: dict[str, Any] = {}  # the only references, so that the caller can free a tensor by dropping it
    with checkpoint, reader:
        while unread or started:
            while unread:
                entry = unread[0]
                part = parts.get(entry.name, entry)
                if started and (part.nbytes > ahead_bytes or reader.is_full()):
                    break
                arrays[entry.name] = allocator.one(entry, part.shape)
                _start_read(reader, entry, parts.get(entry.name), arrays[entry.name], allocator)
                started.append((unread.popleft().name, part.nbytes, reader.mark()))
                ahead_bytes -= part.nbytes
            name, nbytes, mark = started.popleft()
            reader.wait(mark)
            ahead_bytes += nbytes
            yield name, arrays.pop(name)
