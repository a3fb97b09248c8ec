"""Copy a state's tensors into buffers that serve one save after another."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy
import torch

import accelrt
from accelrt.dcp._items import Item
from accelrt.safetensors._memory import prefer_huge_pages
from accelrt.safetensors._region import Region
from accelrt.safetensors._writer import gathered

_ALIGNMENT = 64

Key = Hashable


def _identity(item: Item) -> object:
    """It is the same for tied tensors, which are copied once."""
    data = item.data
    return (data.device, data.layout) if isinstance(data, Region) else (data.device, data.data_ptr(), data.numel())


def _gpu_of(item: Item) -> int | None:
    """A strided tensor comes by way of the host."""
    return None if isinstance(item.data, Region) or item.data.is_cpu else int(item.data.device.index)


class _Buffer:
    def __init__(self) -> None:
        self._memory = numpy.empty(0, "uint8")
        self._pin: object = None

    def divided(self, sizes: list[int], gpu: int | None) -> list[Any]:
        """With a GPU, the parts are pinned. torch's pinned memory would be rounded up to a power of two."""
        starts = numpy.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        if starts[-1] > self._memory.nbytes:
            self._memory, self._pin = numpy.empty(0, "uint8"), None  # the old one goes first
            memory = numpy.empty(starts[-1], "uint8")
            prefer_huge_pages(memory)
            self._memory, self._pin = memory, None if gpu is None else accelrt.cuda.pin(memory, gpu)
        return [self._memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]


class Staging:
    def __init__(self) -> None:
        self._plain, self._pinned = _Buffer(), _Buffer()

    def copies_of(self, items: dict[Key, Item]) -> dict[Key, Item]:
        """They are good until the next call."""
        identities = {index: _identity(item) for index, item in items.items() if item.form is not None}
        distinct = {identity: items[index] for index, identity in identities.items()}
        on_host = {identity: item for identity, item in distinct.items() if _gpu_of(item) is None}
        on_gpus = {identity: item for identity, item in distinct.items() if identity not in on_host}
        copies = self._copy_from_gpus(on_gpus) if on_gpus else {}
        copies |= self._copy_on_host(on_host)
        return items | {index: Item(items[index].form, copies[identity]) for index, identity in identities.items()}

    def _copy_on_host(self, items: dict[object, Item]) -> dict[object, Any]:
        parts = self._plain.divided([item.form.nbytes for item in items.values() if item.form], None)
        targets, sources = [], []
        for part, item in zip(parts, items.values(), strict=True):
            if isinstance(item.data, Region):
                end = 0
                for piece, size, _ in gathered(item.data):
                    part[end : (end := end + size)] = piece
            else:
                targets.append(torch.from_numpy(part))
                sources.append(item.data)
        if targets:
            torch._foreach_copy_(targets, sources)  # it releases the GIL once, and not for each tensor
        return dict(zip(items, parts, strict=True))

    def _copy_from_gpus(self, items: dict[object, Item]) -> dict[object, Any]:
        tensors = [item.data for item in items.values()]
        parts = self._pinned.divided([tensor.numel() for tensor in tensors], tensors[0].device.index)
        pairs = defaultdict(list)
        for part, tensor in zip(parts, tensors, strict=True):
            pairs[tensor.device].append((part, tensor))
        streams = [torch.cuda.current_stream(device) for device in pairs]
        try:
            for stream, its_pairs in zip(streams, pairs.values(), strict=True):
                accelrt.cuda.copy_many_async(its_pairs, stream)
        finally:
            for stream in streams:
                accelrt.cuda.Stream.wrap(stream).synchronize()
        return dict(zip(items, parts, strict=True))
