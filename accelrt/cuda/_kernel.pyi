from collections.abc import Sequence
from typing import final

from accelrt._core.resource import Handle
from accelrt.cuda._driver import Device

@final
class Kernel(Handle):
    def __init__(self, code: str | bytes, name: str, signature: str, device: int | Device = 0) -> None: ...
    def launch(
        self,
        stream: object,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        /,
        *arguments: object,
        shared_memory: int = 0,
    ) -> None: ...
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
