from collections.abc import Iterable
from pathlib import Path
from typing import Self, final

from accelrt._io.replacement import Replacement

@final
class Switch:
    def __new__(
        cls,
        main: Replacement,
        obsolete: Iterable[Path],
        rival: Path | None = None,
        sources: Iterable[Path] = (),
        targets: Iterable[Path] = (),
        links: bool = False,
    ) -> Self: ...

@final
class FolderSave:
    def __new__(cls, folder: Path, main: str, rival: str) -> Self: ...
    @property
    def path(self) -> str: ...
    @property
    def token(self) -> str: ...
    def add_shard(self, path: Path) -> None: ...
    def look(self) -> None: ...
    def remove(self, leftovers: Iterable[Path]) -> None: ...
    def commit(self, first: Switch, second: Switch | None, sync: bool) -> bool: ...
    def close(self) -> None: ...
