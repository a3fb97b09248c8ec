"""Allocate a checkpoint's tensors, and read each into its place."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from functools import partial
from numbers import Real
from typing import Any

from accelrt._core.progress import show_bar
from accelrt._core.scope import Scope, scoped, scoped_generator
from accelrt._core.tensor_info import TensorInfo
from accelrt.safetensors._allocator import Allocator
from accelrt.safetensors._checkpoint import Checkpoint, Paths, in_file_order
from accelrt.safetensors._header import Entry
from accelrt.safetensors._layout import Layout
from accelrt.safetensors._reader import BATCH_READS, Reader
from accelrt.safetensors._region import Region

_GROUP_BYTES = 128 << 20  # read between two reports of progress

Progress = Callable[[int, int], object] | bool | None
Slices = Mapping[str, Any] | None


def _show_progress(done: int, total: int) -> None:
    show_bar(done, total, f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB")


def reporter(progress: Progress) -> Callable[[int, int], object] | None:
    return _show_progress if progress is True else progress or None


def check_caching(cached: bool, direct: bool) -> None:
    if cached and direct:
        raise ValueError("cached=True and direct=True exclude each other")


def new_reader(
    scope: Scope, total: int = 0, progress: Progress = None, cached: bool = False, *, piecemeal: bool = False
) -> Reader:
    """`piecemeal` says that the `total` bytes may be asked for, and waited for, a few at a time."""
    load_bytes = total if piecemeal else 0
    if (report := reporter(progress)) is None:
        return Reader(scope, _GROUP_BYTES, cached, None, load_bytes)
    report(0, total)
    return Reader(scope, _GROUP_BYTES, cached, lambda done: report(min(done, total), total), load_bytes)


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


def start_new(reader: Reader, parts: dict[str, Layout], allocator: Allocator, entry: Entry) -> Any:
    """A new array, which the reader is to fill."""
    array = allocator.one(entry, parts.get(entry.name, entry).shape)
    _start_read(reader, entry, parts.get(entry.name), array, allocator)
    return array


def read_tensors(
    reader: Reader, entries: Collection[Entry], parts: dict[str, Layout], allocator: Allocator
) -> dict[str, Any]:
    arrays = {entry.name: allocator.one(entry, parts.get(entry.name, entry).shape) for entry in entries}
    for entry in in_file_order(entries):
        _start_read(reader, entry, parts.get(entry.name), arrays[entry.name], allocator)
    reader.finish()
    return arrays


def inspect(path: Paths, *, variant: str | None = None) -> dict[str, TensorInfo]:
    """Describe the tensors that load() would return, with the file and offset of each, reading only the headers."""
    return {
        name: TensorInfo(name, e.shape, e.dtype_name, e.nbytes, e.note, e.shard.path, e.offset)
        for name, e in scoped(Checkpoint, path, None, variant).entries.items()
    }


def metadata(path: Paths, *, variant: str | None = None) -> dict[str, str]:
    """The text that was saved with the tensors. That of several files is merged."""
    return scoped(Checkpoint, path, None, variant).metadata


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
    check_caching(cached, direct)

    def read(scope: Scope) -> dict[str, Any]:
        checkpoint = Checkpoint(scope, path, keys, variant, backend, direct)
        entries, parts = checkpoint.entries.values(), _parts(checkpoint, slices)
        allocator = Allocator(framework, device)
        reader = new_reader(scope, _total(entries, parts) if progress else 0, progress, cached)
        return read_tensors(reader, entries, parts, allocator)

    return scoped(read)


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
    order: str = "files",
) -> Generator[tuple[str, Any], None, None]:
    """Yield each name and tensor in the order of the files, while the next are being read. It takes what load() takes.

    The tensors that it holds have at most `ahead_bytes`, or are one tensor. Closing or dropping the iterator stops
    the reads. With order="keys" the tensors come in the order of `keys`.
    """
    if not isinstance(ahead_bytes, Real):
        raise TypeError(f"ahead_bytes must be a number of bytes, not {ahead_bytes!r:.100}")
    if not ahead_bytes >= 0:
        raise ValueError(f"ahead_bytes must not be negative, but is {ahead_bytes}")
    if order != "files" and (order != "keys" or keys is None):
        raise ValueError(f"order must be 'files', or 'keys' if there are keys, not {order!r}")
    check_caching(cached, direct)

    def start(scope: Scope) -> Generator[tuple[str, Any], None, None]:
        checkpoint = Checkpoint(scope, path, keys, variant, backend, direct)
        parts, allocator = _parts(checkpoint, slices), Allocator(framework, device)
        reader = new_reader(scope, _total(checkpoint.entries.values(), parts), progress, cached, piecemeal=True)
        entries = (in_file_order if order == "files" else list)(checkpoint.entries.values())
        return read_ahead(reader, entries, parts, partial(start_new, reader, parts, allocator), ahead_bytes)

    return scoped_generator(start)


def _groups(entries: list[Entry], parts: dict[str, Layout], most_bytes: float) -> Iterator[tuple[list[Entry], int]]:
    """Neighbours in one file that have at most `most_bytes`, or are one tensor; and their size."""
    group: list[Entry] = []
    nbytes = 0
    for entry in entries:
        size = parts.get(entry.name, entry).nbytes
        if group and (nbytes + size > most_bytes or len(group) >= BATCH_READS or entry.shard is not group[0].shard):
            yield group, nbytes
            group, nbytes = [], 0
        group.append(entry)
        nbytes += size
    if group:
        yield group, nbytes


def read_ahead(
    reader: Reader, entries: list[Entry], parts: dict[str, Layout], start: Callable[[Entry], Any], ahead_bytes: int
) -> Generator[tuple[str, Any], None, None]:
    """A group starts only once all of it has room, or each tensor that is taken would start a batch of one."""
    started: deque[tuple[str, int, int]] = deque()  # the name, the size and the reader's mark
    arrays: dict[str, Any] = {}  # the only references, so that the caller can free a tensor by dropping it
    room = ahead_bytes

    def take() -> tuple[str, Any]:
        nonlocal room
        name, nbytes, mark = started.popleft()
        reader.wait(mark)
        room += nbytes
        return name, arrays.pop(name)

    for group, nbytes in _groups(entries, parts, min(ahead_bytes / 2, _GROUP_BYTES)):
        while started and (nbytes > room or reader.is_full()):
            yield take()
        room -= nbytes
        for entry in group:
            arrays[entry.name] = start(entry)
            started.append((entry.name, parts.get(entry.name, entry).nbytes, reader.mark()))
        reader.flush()
    while started:
        yield take()
