"""One file of a checkpoint, which must stay the file that its header describes."""

import os
import resource
from pathlib import Path
from typing import Any

from accelrt._core.scope import Scope
from accelrt.cufile import File
from accelrt.errors import FormatError
from accelrt.safetensors._format import FOREIGN_STARTS, HEADER_LIMIT, LENGTH_BYTES, LFS_CAUSE, LFS_POINTER
from accelrt.safetensors._header import Entry, parse
from accelrt.safetensors._memory import Mapped

PREFIX_BYTES = 64
_OPEN_SHARDS = 16  # a checkpoint may have more files than a process may open


class Replaced(FormatError):
    """Its path now leads to another file, or to none."""


def identity(facts: os.stat_result) -> tuple[int, ...]:
    return facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns


def header_length(prefix: bytes | bytearray, size: int) -> int:
    """From the first bytes of a file of that size."""
    if size < LENGTH_BYTES:
        raise FormatError(f"it has {size} bytes, too few for a header")
    if prefix.startswith(LFS_POINTER):
        raise FormatError(LFS_CAUSE)
    length = int.from_bytes(prefix[:LENGTH_BYTES], "little")
    if length > HEADER_LIMIT or prefix[LENGTH_BYTES:].lstrip()[:1] not in b"{":
        for starts, kind in FOREIGN_STARTS.items():
            if prefix.startswith(starts) and length > size - LENGTH_BYTES:
                raise FormatError(f"it is not safetensors, but {kind}")
    if length > HEADER_LIMIT:
        raise FormatError(f"it is not safetensors, or its header of {length} bytes is past the limit of {HEADER_LIMIT}")
    if LENGTH_BYTES + length > size:
        raise FormatError(f"it is truncated: its header ends at byte {LENGTH_BYTES + length} of {size}")
    return length


class Shard:
    """While `file` is open, a rename cannot take it away. Once that is set aside, it is opened again for each use."""

    def __init__(self, scope: Scope, path: Path, number: int = 0, backend: str = "auto", direct: bool = False) -> None:
        self.path, self.number, self.direct, self._backend = path, number, direct, backend
        self._place: str | Path = path
        self.mapped: Mapped | None = None  # for one that must outlast its name, and keep no descriptor
        self.file: File | None = self._open(scope)
        self._identity = identity(os.fstat(self.file.fileno()))

    def _open(self, scope: Scope) -> File:
        # The reader decides which batches bypass the page cache, since it knows the whole load.
        return scope.hold(File.close, File, self._place, "r", self._backend, direct=self.direct, cached=not self.direct)

    def is_one_of_many(self) -> bool:
        """Whether the process has so many descriptors that this one should not be kept."""
        return self.file is not None and self.file.fileno() >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4

    def set_aside(self, scope: Scope) -> None:
        self._place = os.path.realpath(self.path)  # the current folder, or a link, may change
        scope.end(self.file)
        self.file = None

    def make_room(self, scope: Scope) -> None:
        """Set it aside, unless it is one of its checkpoint's first few files."""
        if self.number >= _OPEN_SHARDS or (self.number and self.is_one_of_many()):
            self.set_aside(scope)

    def open(self, scope: Scope) -> File:
        """Unless it is `file`, the caller ends it."""
        if self.file is not None:
            return self.file
        try:
            file = self._open(scope)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            file = None
        if file is None or identity(os.fstat(file.fileno()))[:2] != self._identity[:2]:
            raise Replaced(f"cannot read {self.path}: it was replaced, moved or removed during the load")
        self.require_unchanged(file)
        return file

    def require_unchanged(self, file: File) -> None:
        if identity(os.fstat(file.fileno())) != self._identity:
            raise FormatError(f"cannot read {self.path}: it was replaced, changed or truncated during the load")

    def read_rows(self, scope: Scope, out: Any, offsets: Any) -> None:
        """Fill each row of a NumPy array from its offset."""
        try:
            file = self.open(scope)
        except Replaced:
            if self.mapped is None or not all(map(self.mapped.read, out, offsets)):
                raise
            return
        try:
            file.read_rows(out, offsets)
        except EOFError:
            raise FormatError(f"cannot read {self.path}: it was truncated during the load") from None
        self.require_unchanged(file)

    def read_header(self) -> tuple[dict[str, Entry], dict[str, str] | None]:
        """Before it is set aside."""
        assert self.file is not None
        size, prefix = self.file.size, bytearray(PREFIX_BYTES)
        self.file.read(prefix)
        try:
            header = bytearray(header_length(prefix, size))
            self.file.read(header, LENGTH_BYTES)
            return parse(header, LENGTH_BYTES + len(header), size, self)
        except FormatError as error:
            raise FormatError(f"cannot read {self.path}: {error}") from None
