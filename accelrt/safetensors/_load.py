"""Allocate a checkpoint's tensors, and read each straight into its place."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from accelrt import cuda, cufile
from accelrt._core.dtypes import MAX_NDIM, to_numpy
from accelrt._core.tensor_info import TensorInfo
from accelrt.errors import CufileError, FormatError
from accelrt.safetensors._checkpoint import locate
from accelrt.safetensors._header import Entry
from accelrt.safetensors._pages import prefer_huge_pages

_GROUP_BYTES = 128 << 20  # read between two reports of progress
_HUGE_PAGE_BYTES = 256 << 10  # neighbours of this size can share one
_REGISTERED_BYTES = 16 << 20  # registering less costs more than it saves

_Request = tuple[Any, int, int, int]  # as File.read_many takes it
_numpy_dtype = cache(to_numpy)


def inspect(path: str | os.PathLike[str]) -> dict[str, TensorInfo]:
    """Describe the tensors that load() would return, reading only the headers."""
    return {key: entry.info for key, (_, entry) in locate(Path(path), None).items()}


def _allocate(info: TensorInfo, device: int | cuda.Device | None) -> Any:
    import numpy

    if len(info.shape) > MAX_NDIM:
        raise FormatError(f"tensor {info.name!r} has {len(info.shape)} dimensions; the limit is {MAX_NDIM}")
    try:
        if device is None:
            array = numpy.empty(info.shape, _numpy_dtype(info.dtype_name))
            if info.nbytes >= _HUGE_PAGE_BYTES:
                prefer_huge_pages(array)
            return array
        return cuda.empty(info.shape, info.dtype_name, device)
    except (OverflowError, ValueError):  # empty, but with other extents that are vast
        raise FormatError(f"tensor {info.name!r} has the shape {info.shape}, which no array can have") from None


def _groups(entries: list[Entry], tensors: dict[str, Any]) -> Iterator[list[_Request]]:
    group: list[_Request] = []
    nbytes = 0
    for offset, info in sorted(entries, key=lambda entry: entry.offset):
        for start in range(0, info.nbytes, _GROUP_BYTES):
            group.append((tensors[info.name], offset + start, min(info.nbytes - start, _GROUP_BYTES), start))
            nbytes += group[-1][2]
            if nbytes >= _GROUP_BYTES:
                yield group
                group, nbytes = [], 0
    if group:
        yield group


def _read_group(file: cufile.File, group: list[_Request], register: bool) -> int:
    with ExitStack() as registrations:
        for tensor, _, size, _ in group if register else ():
            if size >= _REGISTERED_BYTES:
                with suppress(CufileError):  # such as the limit on pinned memory: the read works without
                    registrations.enter_context(cufile.register(tensor))
        counts = file.read_many(group)
    if counts != [size for _, _, size, _ in group]:
        raise FormatError(f"cannot read {file.path!s}: it was truncated during the load")
    return sum(counts)


def load(
    path: str | os.PathLike[str],
    device: int | cuda.Device | None = None,
    *,
    keys: Iterable[str] | None = None,
    progress: Callable[[int, int], object] | None = None,
    backend: str = "auto",
    direct: bool = False,
) -> dict[str, Any]:
    """The tensors by name: cuda.Arrays on `device`, or with None, NumPy arrays that own their memory.

    `path` is a safetensors file, a sharded checkpoint's index, or the folder of either. `keys` chooses tensors.
    `progress(done, total)` is called with byte counts. `backend` and `direct` are as for cufile.File.
    A damaged file raises FormatError before anything is allocated.
    """
    located = locate(Path(path), keys)
    if device is not None:
        cuda.get_context(device)
    tensors = {key: _allocate(entry.info, device) for key, (_, entry) in located.items()}
    by_file: dict[Path, list[Entry]] = {}
    for shard, entry in located.values():
        by_file.setdefault(shard, []).append(entry)
    done, total = 0, sum(entry.info.nbytes for _, entry in located.values())
    if progress:
        progress(done, total)
    for shard, entries in by_file.items():
        with cufile.File(shard, "r", backend, device, direct=direct) as file:
            register = device is not None and file.route == "cufile"
            for group in _groups(entries, tensors):
                done += _read_group(file, group, register)
                if progress:
                    progress(done, total)
    return tensors
