import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, final

from accelrt._core.resource import Handle
from accelrt._io.file import File
from accelrt._io.future import Future

_Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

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
    def read_pages(
        self,
        paths: Iterable[_Path],
        pools: object,
        pages: object,
        *,
        after: object = None,
        priority: int = 0,
        direct: bool = False,
    ) -> Future[list[int]]: ...
    def write_pages(
        self,
        paths: Iterable[_Path],
        pools: object,
        pages: object,
        skip_existing: bool = False,
        *,
        after: object = None,
        priority: int = 0,
        direct: bool = False,
        sync: bool = False,
    ) -> Future[list[int]]: ...
    def stats(self) -> dict[str, int]: ...
    @property
    def engine(self) -> str: ...
    @property
    def engine_reason(self) -> str: ...
    @property
    def depth(self) -> int: ...

def submit_rows(file: File, reads: list[tuple[Any, int, int, int, int, int]], direct: bool) -> Future[list[int]]: ...
def submit_addresses(
    queue: Queue,
    paths: Iterable[_Path],
    ends: object,
    table: object,
    device: int,
    write: bool,
    after: object,
    priority: int,
    direct: bool,
) -> Future[list[int]]: ...
