from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, final

from accelrt._core.resource import Handle
from accelrt.cuda._call import Call
from accelrt.cuda._driver import Device
from accelrt.cuda._module import Module

@final
class Kernel(Handle):
    def __init__(
        self, code: str | bytes | PathLike[str] | Module, name: str, signature: str, device: int | Device = 0
    ) -> None: ...
    @staticmethod
    def from_triton(compiled: object, device: int | Device = 0) -> Kernel: ...
    def launch(
        self,
        stream: object,
        grid: int | Sequence[int] | Callable[[dict[str, Any]], Sequence[int]],
        block: int | Sequence[int] | None,
        /,
        *arguments: object,
        shared_memory: int = 0,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
        programmatic: bool = False,
        **for_triton: object,
    ) -> None: ...
    def bind(
        self,
        stream: object,
        grid: int | Sequence[int] | Callable[[dict[str, Any]], Sequence[int]],
        block: int | Sequence[int] | None,
        /,
        *arguments: object,
        shared_memory: int = 0,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
        programmatic: bool = False,
        **for_triton: object,
    ) -> Call: ...
    def occupancy(self, block: int | Sequence[int] | None = None, shared_memory: int = 0) -> int: ...
    @property
    def handle(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def signature(self) -> str: ...
    @property
    def device(self) -> int: ...
    @property
    def max_threads_per_block(self) -> int: ...
    @property
    def max_shared_memory(self) -> int: ...
