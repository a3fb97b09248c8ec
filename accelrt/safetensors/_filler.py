"""Read tensors into arrays that exist, many at once, with the result of reading them one after another."""

from itertools import pairwise
from typing import Any, NamedTuple

from accelrt._core.neuron_memory import NeuronMemory
from accelrt._core.scope import Scope
from accelrt.safetensors._fit import Place, Unread
from accelrt.safetensors._layout import Layout
from accelrt.safetensors._load import Progress, new_reader, reporter
from accelrt.safetensors._reader import Reader, Stored
from accelrt.safetensors._region import NeuronRegion, Region, is_distributed, is_tensor


class Target(NamedTuple):
    array: Any
    region: Region
    shape: tuple[int, ...]  # of the whole, for a DTensor
    block: Any  # the index of the region in the whole, or None if it has no part of it

    @classmethod
    def of(cls, array: Any, name: str) -> "Target":
        if isinstance(array, NeuronMemory):
            region: Region = NeuronRegion.of_tensor(array)
        elif is_distributed(array):
            from accelrt.safetensors._torch_state import local_block

            local, block = local_block(array, name)
            return cls(array, Region.of(local, name, writable=True), tuple(array.shape), block)
        else:
            region = Region.of(array, name, writable=True)
        return cls(array, region, region.layout.shape, ...)

    @property
    def place(self) -> Place:
        return self.region.device, self.region.layout


def _bounds(region: Region) -> tuple[int, int]:
    return (region.address, region.address + region.layout.nbytes) if region.is_contiguous else region.layout.bounds()


def _overlapping(targets: list[Target]) -> set[Place]:
    """The places whose bounds meet another's."""
    spans = sorted((hash(target.region.device), *_bounds(target.region), n) for n, target in enumerate(targets))
    found: set[Place] = set()
    reach = spans[0][2] if spans else 0
    for (device, _, _, before), (next_device, start, end, after) in pairwise(spans):
        if device == next_device and start < reach:
            found |= {targets[before].place, targets[after].place}
        reach = max(reach, end) if device == next_device else end
    return found


class Filler:
    """`most_bytes` is the size of the load, unless all the reads are known when the first starts."""

    def __init__(self, scope: Scope, most_bytes: int, progress: Progress, cached: bool) -> None:
        self.has_written = False
        self._scope, self._total, self._progress, self._cached = scope, most_bytes, progress, cached
        self._pending: dict[Place, tuple[Stored, Layout, Target]] = {}
        self._reader: Reader | None = None

    def add(self, source: tuple[Stored, Layout], target: Target) -> None:
        """It fits. Of names that are tied, the last is read, as it would win in load_state_dict."""
        entry, layout = source
        layout = layout if target.shape else layout._replace(shape=(), strides=())
        if target.block is not None and target.region.layout.nbytes:
            self._pending.pop(place := target.place, None)
            self._pending[place] = entry, layout if target.block is ... else layout.part(target.block), target

    def _started(self) -> Reader:
        if self._reader is None:
            self._reader = new_reader(self._scope, self._total, self._progress, self._cached, piecemeal=True)
        return self._reader

    def read_now(self, source: Unread, array: Any) -> None:
        """Into a new array."""
        self._started().read_part(*source, Region.of(array, source.entry.name, writable=True))
        self._started().finish()

    def flush(self) -> None:
        if not self._pending:
            return
        reads, self._pending, reader = self._pending, {}, self._started()
        self.has_written = True
        if tensors := [target.array for _, _, target in reads.values() if is_tensor(target.array)]:
            from accelrt.safetensors._torch_state import mark_changed

            mark_changed(tensors)
        shared = _overlapping([target for _, _, target in reads.values()])
        apart = [read for place, read in reads.items() if place not in shared] if shared else reads.values()
        for entry, layout, target in sorted(apart, key=lambda read: (read[0].shard.number, read[0].offset)):
            reader.read_part(entry, layout, target.region)
        for entry, layout, target in [read for place, read in reads.items() if place in shared] if shared else ():
            reader.read_part(entry, layout, target.region)
            reader.finish()
        reader.finish()

    def finish(self) -> None:
        if self._reader is None:
            self._total = sum(layout.nbytes for _, layout, _ in self._pending.values())
        self.flush()
        if self._started().done_bytes < self._total and (report := reporter(self._progress)):
            report(self._total, self._total)
