"""Find each tensor's bytes in its archive, and read those of this rank's shard straight into place."""

import dataclasses
from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import DefaultLoadPlanner, FileSystemReader, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import LoadItemType

from accelrt._core.scope import Scope, scoped
from accelrt.dcp._archive import END_BYTES, HEAD_BYTES, find_tensor
from accelrt.dcp._folder import as_folder
from accelrt.dcp._items import as_raw, is_movable
from accelrt.dcp._pending import wait_for_save
from accelrt.errors import FormatError
from accelrt.safetensors._allocator import empty_tensor
from accelrt.safetensors._checkpoint import OnePath
from accelrt.safetensors._filler import Filler, Target
from accelrt.safetensors._fit import stride_fault
from accelrt.safetensors._format import CODES
from accelrt.safetensors._layout import Layout
from accelrt.safetensors._shard import Shard
from accelrt.safetensors._torch_state import dtype_name

_DESTINATION_METHODS = ("resolve_tensor", "lookup_tensor", "transform_tensor", "commit_tensor")


class _Stored(NamedTuple):
    """A tensor's elements in a file, as they are to be read."""

    shard: Shard
    offset: int
    dtype_name: str
    bits: int = 8


class _Part(NamedTuple):
    """What one item of a plan wants of a stored tensor."""

    shard: Shard
    dtype: torch.dtype
    layout: Layout

    def read_into(self, filler: Filler, tensor: torch.Tensor, name: str) -> None:
        """Both have their axes put in the file's order, so that a channels-last tensor is one stretch of each."""
        layout = self.layout
        if not tensor.is_contiguous():
            axes = sorted(range(tensor.ndim), key=lambda axis: -layout.strides[axis])
            layout, tensor = layout.transposed(axes), tensor.permute(axes)
        is_converted = tensor.dtype != self.dtype
        target = Target.of(tensor if is_converted else as_raw(tensor), name)
        source = dtype_name(self) if is_converted else target.region.dtype_name
        filler.add((_Stored(self.shard, layout.start, source), layout), target)

    def fits(self, tensor: torch.Tensor) -> bool:
        """Whether accelrt can fill it as copy_ would."""
        is_convertible = tensor.dtype == self.dtype or {dtype_name(self), dtype_name(tensor)} <= CODES.keys()
        return is_convertible and is_movable(tensor) and not stride_fault(tensor.shape, tensor.stride())


def _fills_in_place(planner: LoadPlanner) -> bool:
    """Another planner may give every item the same buffer, and use it when the item is committed."""
    methods = {name: getattr(getattr(planner, name, None), "__func__", None) for name in _DESTINATION_METHODS}
    return all(method is getattr(DefaultLoadPlanner, name) for name, method in methods.items())


def _wanted(item: ReadItem) -> tuple[MetadataIndex, torch.Size]:
    return item.storage_index, item.storage_offsets


class Reader(FileSystemReader):  # type: ignore[misc]
    """The `storage_reader` of torch.distributed.checkpoint.load, for the folder `path`.

    What is not in the page cache is read past it, unless `cached`, or unless other ranks read the same bytes. As DCP's
    own reader does, it unpickles the checkpoint's metadata, so load only a checkpoint that you trust.
    """

    def __init__(self, path: OnePath, *, cached: bool = False) -> None:
        super().__init__(as_folder(path))
        self._cached = cached
        self._save_id: str | None = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        """Wait for a background save to the same folder, and then read the metadata."""
        wait_for_save(self.path)
        try:
            metadata = super().read_metadata(*args, **kwargs)
        except OSError:
            raise
        except Exception as error:
            path = self._get_metadata_path(kwargs.get("rank"))
            raise FormatError(f"cannot read {path}: it is truncated or damaged ({error!r})") from error
        is_own = kwargs.get("rank") is not None  # without collectives, each rank made a save of its own
        self._save_id = None if is_own else metadata.storage_meta.save_id
        return metadata

    def _by_file(self, plan: LoadPlan) -> dict[Path, list[ReadItem]]:
        items = defaultdict(list)
        for item in plan.items:
            items[self.storage_data[item.storage_index].relative_path].append(item)
        return {self.path / name: its_items for name, its_items in items.items()}

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        """Refuse a short or missing file now, before any rank has changed its state."""
        for path, items in self._by_file(plan).items():
            places = (self.storage_data[item.storage_index] for item in items)
            if (size := path.stat().st_size) < (end := max(place.offset + place.length for place in places)):
                raise FormatError(f"cannot read {path}: it is truncated, with {size} bytes where {end} are needed")
        return dataclasses.replace(plan, storage_data=self._save_id)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        """Tell each rank whether most of what it reads is read by others too."""
        if len({plan.storage_data for plan in plans}) > 1:
            raise FormatError(f"cannot read {self.path}: the ranks found different saves there, so load it again")
        readers = Counter(_wanted(item) for plan in plans for item in plan.items)

        def is_shared(plan: LoadPlan) -> bool:
            return sum(item.lengths.numel() * (1 if readers[_wanted(item)] > 1 else -1) for item in plan.items) > 0

        return [dataclasses.replace(plan, storage_data=len(plans) > 1 and is_shared(plan)) for plan in plans]

    def _find_parts(self, shard: Shard, items: list[ReadItem]) -> list[_Part | None]:
        """None stands for an item that is left to DCP."""
        assert shard.file is not None
        archives = {}
        for item in items:
            place = self.storage_data[item.storage_index]
            if item.type == LoadItemType.TENSOR and not place.transform_descriptors and place.length > END_BYTES:
                archives[item.storage_index] = place, bytearray(min(HEAD_BYTES, place.length)), bytearray(END_BYTES)
        shard.file.read_many(
            request
            for place, head, end in archives.values()
            for request in ((head, place.offset), (end, place.offset + place.length - END_BYTES))
        )
        parts: list[_Part | None] = [None] * len(items)
        for number, item in enumerate(items):
            if item.storage_index not in archives:
                continue
            place, head, end = archives[item.storage_index]
            if (found := find_tensor(head, end, place.length)) is None:
                continue
            dtype, layout = found
            if layout.shape != item.lengths and len(layout.shape) == len(item.lengths):
                bounds = zip(item.storage_offsets, item.lengths, strict=True)
                layout = layout.part(tuple(slice(start, start + length) for start, length in bounds))
            elif any(item.storage_offsets):
                continue
            if layout.shape == item.lengths:
                parts[number] = _Part(shard, dtype, layout._replace(start=place.offset + layout.start))
        return parts

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> "torch.futures.Future[None]":
        """Fill this rank's state."""
        scoped(self._read, plan, planner)
        done = torch.futures.Future()
        done.set_result(None)
        return done

    def _read(self, scope: Scope, plan: LoadPlan, planner: LoadPlanner) -> None:
        files, total = [], 0
        for number, (path, items) in enumerate(self._by_file(plan).items()):
            shard = Shard(scope, path, number)
            parts = self._find_parts(shard, items)
            shard.make_room(scope)
            files.append((path, zip(items, parts, strict=True)))
            total += sum(part.layout.nbytes for part in parts if part)
        filler = Filler(scope, total, None, self._cached or plan.storage_data is True)
        in_place = _fills_in_place(planner)
        for path, pairs in files:  # in DCP's order, which decides between tensors that share memory
            for is_found, run in groupby(pairs, lambda pair: pair[1] is not None):
                if is_found:
                    for item, part in run:
                        assert part is not None
                        _fill(filler, part, item, planner, in_place)
                else:
                    self._leave_to_dcp(filler, path, [item for item, _ in run], planner)
        filler.finish()

    def _leave_to_dcp(self, filler: Filler, path: Path, items: list[ReadItem], planner: LoadPlanner) -> None:
        if any(item.type == LoadItemType.TENSOR and item.lengths.numel() for item in items):
            filler.flush()
        try:
            super().read_data(LoadPlan(items), planner).wait()
        except Exception as error:
            error.add_note(f"This happened while reading {path}.")
            raise


def _fill(filler: Filler, part: _Part, item: ReadItem, planner: LoadPlanner, in_place: bool) -> None:
    name, tensor = item.dest_index.fqn, planner.resolve_tensor(item).detach()
    if tensor.shape != item.lengths:
        raise ValueError(f"the planner gives the shape {tuple(tensor.shape)} for {part.layout.shape} of {name!r}")
    if part.fits(tensor):
        part.read_into(filler, tensor, name)
    else:
        part.read_into(filler, values := empty_tensor(part.layout.shape, part.dtype, "cpu"), name)
        filler.flush()
        tensor.copy_(values)
    if not in_place:
        filler.flush()
        planner.commit_tensor(item, tensor)
