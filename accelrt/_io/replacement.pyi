import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self, final

from accelrt._io.file import File

def sync_name(path: Path) -> None: ...

@final
class Permissions:
    def __new__(cls, paths: Iterable[str | os.PathLike[str]]) -> Self: ...

@final
class Replacement:
    def __new__(
        cls,
        path: str | os.PathLike[str],
        inherited: Permissions | None = None,
        *,
        follow: bool = False,
        marked: bool = False,
        sweeps: bool = False,
    ) -> Self: ...
    @property
    def path(self) -> str: ...
    @property
    def file(self) -> File: ...
    @property
    def swept(self) -> bool: ...
    def reserve(self, size: int) -> None: ...
    def start_sync(self) -> None: ...
    def publish(self, sync: bool) -> None: ...
    def close(self) -> None: ...
