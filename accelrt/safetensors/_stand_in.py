"""A file that both the safetensors package and accelrt have open, so that each read can go to the better of them."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch

from accelrt._core.scope import scoped
from accelrt.errors import Error
from accelrt.safetensors._allocator import FRAMEWORKS
from accelrt.safetensors._header import Entry
from accelrt.safetensors._host_memory import available_bytes
from accelrt.safetensors._page_cache import is_mostly_uncached
from accelrt.safetensors._patched import Patch
from accelrt.safetensors._reader import has_neighbours
from accelrt.safetensors._safe_open import Destination, Slice, safe_open


def reachable(device: object) -> torch.device | None:
    """As torch's device, if it is the host or one of NVIDIA's."""
    if isinstance(device, int) and not torch.cuda.is_available():
        return None
    found = torch.device("cpu" if device is None else device)
    return found if found.type == "cpu" or (found.type == "cuda" and torch.version.hip is None) else None


def host_room() -> int:
    """The bytes that a load may copy to the host. Beyond that it maps them, so a model larger than memory loads."""
    return available_bytes() // 2


class LazySlice:
    """The package's slice, and what accelrt needs to read it instead."""

    def __init__(self, stock: Any, entry: Entry, file: "File") -> None:
        self.stock, self.entry, self.file = stock, entry, file

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("stock"), name)

    def on(self, device: torch.device) -> Slice:
        return Slice(self.entry, Destination("pt", device))

    def __getitem__(self, index: Any) -> Any:
        is_ours = self.file.device.type == "cuda" and self.entry.bits >= 8
        return self.on(self.file.device)[index] if is_ours else self.stock[index]


class File:
    """Whatever is not defined here is the package's."""

    def __init__(self, stock: Any, ours: safe_open, device: torch.device, is_mapped: bool, cached: bool) -> None:
        self._stock, self._ours, self.device = stock, ours, device
        self.cached = cached or has_neighbours()
        self.is_mapped = is_mapped and device.type == "cpu"
        # For the host. A mapping fills the page cache, and a machine's ranks share it.
        self.stays_mapped = self.is_mapped and (self.cached or not self._is_cold())

    def _is_cold(self) -> bool:
        entries, _ = self._ours._opened()
        stretches = [(entry.offset, entry.nbytes) for entry in entries.values() if entry.nbytes]
        shard = next((entry.shard for entry in entries.values()), None)
        return bool(shard and stretches and scoped(lambda scope: is_mostly_uncached(shard.open(scope), stretches)))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_stock"), name)

    def get_slice(self, name: str) -> LazySlice:
        return LazySlice(self._stock.get_slice(name), self._ours._entry(name), self)

    def get_tensor(self, name: str) -> Any:
        self._stock.get_slice(name)  # for the package's own errors
        return (self._stock if self.device.type == "cpu" else self._ours).get_tensor(name)

    def get_tensors(self) -> Any:
        self._stock.metadata()  # which raises if it is closed
        entries, _ = self._ours._opened()
        if self.stays_mapped or (self.is_mapped and sum(entry.nbytes for entry in entries.values()) > host_room()):
            return self._stock.get_tensors()
        return scoped(Destination("pt", self.device).read_many, entries.values(), {}, self.cached)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._ours.__exit__()
        self._stock.__exit__(*exception)


class Opener:
    """It stands for the package's class safe_open. `prepare` is called before each file that accelrt may read."""

    def __init__(self, stock: type, patch: Patch, prepare: Callable[[Patch], None]) -> None:
        self._stock, self._patch, self._prepare = stock, patch, prepare

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, (File, self._stock))

    def __call__(self, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
        by_stock = partial(self._stock, filename, framework, device, **options)
        with self._patch.lock:
            blocks = list(self._patch.blocks)  # there may be none, since a caller may have kept this object
            if blocks:
                self._prepare(self._patch)
        if not blocks or FRAMEWORKS.get(framework) != "torch":
            return by_stock()
        try:
            before, place = os.stat(filename), reachable(device)
            ours = None if place is None else safe_open(filename, framework, place)
        except (Error, OSError, RuntimeError, TypeError, ValueError):  # the package says what is wrong, or can do it
            ours = place = None
        stock = by_stock()
        if ours is None or not os.path.samestat(os.stat(filename), before):  # the two might then have different files
            return stock
        return File(stock, ours, place, options.get("backend", "mmap") == "mmap", any(blocks))
