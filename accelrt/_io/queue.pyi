from collections.abc import Iterable, Sequence
from typing import Any, final

from accelrt._core.resource import Handle
from accelrt._io.file import File
from accelrt._io.future import Future

def default_queue() -> Queue: ...

@final
class Queue(Handle):
    def __init__(self, depth: int | None = None, engine: str = "auto") -> None: ...
    def read(
        self, requests: Iterable[Sequence[object]], after: object = None, priority: int = 0, direct: bool = False
    ) -> Future[list[int]]: ...
    def write(
        self,
        requests: Iterable[Sequence[object]],
        after: object = None,
        priority: int = 0,
        direct: bool = False,
        sync: bool = False,
        replace: bool = False,
    ) -> Future[list[int]]: ...
    def stats(self) -> dict[str, int]: ...
    @property
    def engine(self) -> str: ...
    @property
    def engine_reason(self) -> str: ...
    @property
    def depth(self) -> int: ...

def submit_rows(file: File, reads: list[tuple[Any, int, int, int, int, int]], direct: bool) -> Future[list[int]]: ...
