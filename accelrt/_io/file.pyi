import os
from collections.abc import Iterable, Sequence
from typing import Literal, final

from accelrt._core.resource import Handle
from accelrt._io.future import Future
from accelrt.cuda import Device

@final
class File(Handle):
    @property
    def handle(self) -> int | None: ...
    def __init__(
        self,
        path: str | bytes | os.PathLike[str] | os.PathLike[bytes],
        mode: str = "r",
        backend: str = "auto",
        device: int | Device | None = None,
        *,
        direct: bool = False,
        cached: bool = False,
    ) -> None: ...
    def read(
        self, buf: object, offset: int = 0, *, size: int | None = None, buf_offset: int = 0, stream: object = None
    ) -> int: ...
    def read_many(self, requests: Iterable[Sequence[object]], *, stream: object = None) -> list[int]: ...
    def submit_read(
        self,
        buf: object,
        offset: int = 0,
        *,
        size: int | None = None,
        buf_offset: int = 0,
        stream: object = None,
        after: object = None,
        priority: int = 0,
    ) -> Future[int]: ...
    def submit_read_many(
        self, requests: Iterable[Sequence[object]], *, stream: object = None, after: object = None, priority: int = 0
    ) -> Future[list[int]]: ...
    def write(
        self, buf: object, offset: int = 0, *, size: int | None = None, buf_offset: int = 0, stream: object = None
    ) -> int: ...
    def write_many(self, requests: Iterable[Sequence[object]], *, stream: object = None) -> list[int]: ...
    def submit_write(
        self,
        buf: object,
        offset: int = 0,
        *,
        size: int | None = None,
        buf_offset: int = 0,
        stream: object = None,
        after: object = None,
        priority: int = 0,
    ) -> Future[int]: ...
    def submit_write_many(
        self, requests: Iterable[Sequence[object]], *, stream: object = None, after: object = None, priority: int = 0
    ) -> Future[list[int]]: ...
    def read_rows(self, out: object, offsets: object, *, stream: object = None) -> int: ...
    def write_rows(self, x: object, offsets: object, *, stream: object = None) -> int: ...
    def submit_read_rows(
        self, out: object, offsets: object, *, stream: object = None, after: object = None, priority: int = 0
    ) -> Future[int]: ...
    def submit_write_rows(
        self, x: object, offsets: object, *, stream: object = None, after: object = None, priority: int = 0
    ) -> Future[int]: ...
    def sync(self) -> None: ...
    def truncate(self, size: int) -> None: ...
    def fileno(self) -> int: ...
    @property
    def path(self) -> str | bytes: ...
    @property
    def mode(self) -> str: ...
    @property
    def backend(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def route(self) -> Literal["cufile", "posix"]: ...
    @property
    def route_reason(self) -> str: ...

def size_of(descriptor: int) -> int: ...
def reopen(path: str | bytes, mode: str, backend: str, options: dict[str, bool], identity: tuple[int, ...]) -> File: ...
