"""Put accelrt in the place of the safetensors package's safe_open, for as long as any thread asks for that."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_USERS = ("safetensors", "safetensors.torch", "transformers.modeling_utils")  # diffusers goes through the first two


class Patch:
    """transformers and diffusers need not be imported yet, since they then import the stand-in by themselves."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.blocks: list[bool] = []  # the `cached` of each that is open
        self._replaced: list[tuple[dict[str, Any], str, object, object]] = []

    @property
    def is_applied(self) -> bool:
        return bool(self._replaced)

    def replace(self, module: object, name: str, stand_in: object) -> None:
        self._replaced.append((vars(module), name, vars(module)[name], stand_in))
        vars(module)[name] = stand_in

    def apply(self) -> None:
        import safetensors

        from accelrt.safetensors._stand_in import Opener
        from accelrt.safetensors._transformers import hook_transformers

        self._imported, self._stock = sys.modules.copy(), safetensors.safe_open
        self._stand_in = Opener(self._stock, self, hook_transformers)
        for module in map(sys.modules.get, _USERS):
            if getattr(module, "__dict__", {}).get("safe_open") is self._stock:
                self.replace(module, "safe_open", self._stand_in)

    def undo(self) -> None:
        if not self.is_applied:
            return
        for name in sys.modules.copy().keys() - self._imported:
            names = getattr(sys.modules.get(name), "__dict__", {})
            for key in [key for key, value in list(names.items()) if value is self._stand_in]:
                names[key] = self._stock
        while self._replaced:
            names, name, stock, stand_in = self._replaced.pop()
            if names.get(name) is stand_in:
                names[name] = stock


_patch = Patch()


@contextmanager
def patched(*, cached: bool = False) -> Iterator[None]:
    """Within this block, transformers' and diffusers' from_pretrained read their weights with accelrt.

    A file that is in the page cache and is wanted on the host is still mapped by the safetensors package. Others are
    read ahead, straight to the device that is asked for, and past the page cache unless `cached`.
    """
    with _patch.lock:
        _patch.blocks.append(cached)
    try:
        with _patch.lock:
            if not _patch.is_applied:
                _patch.apply()
        yield
    finally:
        with _patch.lock:
            _patch.blocks.remove(cached)
            if not _patch.blocks:
                _patch.undo()
