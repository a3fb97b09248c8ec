"""Read ahead of transformers' threads.

transformers opens every file for the host. Only its spawn_materialize hears which tensors it wants, in what order, on
which device and in what dtype.
"""

import logging
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from accelrt._core.scope import Scope, scoped_generator
from accelrt.safetensors._allocator import Allocator, empty_tensor
from accelrt.safetensors._format import CODES
from accelrt.safetensors._header import Entry
from accelrt.safetensors._load import new_reader, part_of, read_ahead, start_new
from accelrt.safetensors._patched import Patch
from accelrt.safetensors._region import Region
from accelrt.safetensors._stand_in import LazySlice, host_room, reachable

_AHEAD_BYTES = 256 << 20
_PLANNER, _HOOK = "transformers.core_model_loading", "spawn_materialize"


class _Wish(NamedTuple):
    entry: Entry
    allocator: Allocator
    dtype: torch.dtype | None  # if it is converted on its way to a device
    cached: bool


def _read(scope: Scope, wishes: list[_Wish]) -> Generator[tuple[str, Any], None, None]:
    by_name = {wish.entry.name: wish for wish in wishes}
    reader = new_reader(scope, sum(wish.entry.nbytes for wish in wishes), None, wishes[0].cached, piecemeal=True)

    def start(entry: Entry) -> Any:
        _, allocator, dtype, _ = by_name[entry.name]
        if dtype is None:
            return start_new(reader, {}, allocator, entry)
        tensor = empty_tensor(entry.shape, dtype, allocator.torch_device)
        reader.read_part(entry, part_of(entry), Region.of(tensor, entry.name, writable=True))
        return tensor

    return read_ahead(reader, [wish.entry for wish in wishes], {}, start, _AHEAD_BYTES)


class _Load:
    """One thread adds wishes while others take their tensors, in about the same order."""

    def __init__(self) -> None:
        self.room = host_room()
        self.allocator = cache(partial(Allocator, "torch"))
        self.wishes: list[_Wish] = []
        self._lock, self._started = threading.Lock(), 0
        self._coming: Iterator[tuple[str, Any]] = iter(())
        self._ready: dict[str, Any] = {}
        self._failure: BaseException | None = None

    def take(self, name: str) -> Any:
        with self._lock:
            try:
                while name not in self._ready:
                    self._read_next()
            except BaseException as error:
                self._failure = error
                raise
            return self._ready.pop(name)

    def _read_next(self) -> None:
        if self._failure is not None:
            raise self._failure
        if (arrived := next(self._coming, None)) is not None:
            self._ready[arrived[0]] = arrived[1]
        else:
            wishes = self.wishes[self._started :]
            self._started += len(wishes)
            self._coming = scoped_generator(_read, wishes)


class _Awaited(LazySlice):
    """transformers takes all of it, once. Any other use is left to the package."""

    def __init__(self, tensor: LazySlice, load: _Load) -> None:
        super().__init__(tensor.stock, tensor.entry, tensor.file)
        self._load: _Load | None = load

    def __getitem__(self, index: Any) -> Any:
        if index is not ... or self._load is None:
            return self.stock[index]
        load, self._load = self._load, None
        return load.take(self.entry.name)


_loads: "WeakKeyDictionary[Any, _Load]" = WeakKeyDictionary()  # each has its own pool of threads


def _source(pool: Any, tensor: LazySlice, device: Any, dtype: torch.dtype | None, is_sharded: bool) -> Any:
    entry, place = tensor.entry, reachable(device)
    if place is None or entry.bits < 8 or not entry.nbytes or tensor.file.device.type != "cpu":
        return tensor
    if is_sharded or (place.type == "cpu" and (pool is None or tensor.file.stays_mapped)):
        return tensor.on(place) if place.type == "cuda" else tensor
    # With no threads transformers is saving memory, so each tensor is read only when it is taken.
    load = _Load() if pool is None else _loads.get(pool) or _loads.setdefault(pool, _Load())
    if place.type == "cpu":
        if tensor.file.is_mapped and entry.nbytes > load.room:
            return tensor
        load.room -= entry.nbytes
    wanted = str(dtype).removeprefix("torch.")
    is_converted = place.type == "cuda" and wanted != entry.dtype_name and wanted in CODES
    load.wishes.append(_Wish(entry, load.allocator(place), dtype if is_converted else None, tensor.file.cached))
    return _Awaited(tensor, load)


def _spawn(
    stock: Callable[..., Any],
    thread_pool: Any,
    tensor: Any,
    device: Any = None,
    dtype: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    if type(tensor) is LazySlice:
        tensor = _source(thread_pool, tensor, device, dtype, any(more) or options.get("sharding_op") is not None)
    return stock(thread_pool, tensor, device, dtype, *more, **options)


@cache
def _warn_of_change() -> None:
    logging.getLogger("accelrt").warning("this transformers has no %s.%s, so it reads its own weights", _PLANNER, _HOOK)


def hook_transformers(patch: Patch) -> None:
    """If it is imported by now."""
    stock = getattr(sys.modules.get(_PLANNER), _HOOK, None)
    if stock is None and "transformers.modeling_utils" in sys.modules:
        _warn_of_change()
    elif stock is not None and getattr(stock, "func", None) is not _spawn:
        patch.replace(sys.modules[_PLANNER], _HOOK, partial(_spawn, stock))
