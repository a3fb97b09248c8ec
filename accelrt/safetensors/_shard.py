"""One safetensors file, which must stay the file that its header describes."""

import os
from pathlib import Path

from accelrt.cufile import File
from accelrt.errors import FormatError
from accelrt.safetensors._format import HEADER_LIMIT, LENGTH_BYTES
from accelrt.safetensors._header import Entry, parse

PREFIX_BYTES = 64


def identity(facts: os.stat_result) -> tuple[int, ...]:
    return facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns


def header_length(prefix: bytes | bytearray, size: int) -> int:
    """From the first bytes of a file of that size."""
    if size < LENGTH_BYTES:
        raise FormatError(f"it has {size} bytes, too few for a header")
    if prefix.startswith(b"version https://git-lfs"):
        raise FormatError("it is a Git LFS pointer, and not the file itself: run git lfs pull")
    length = int.from_bytes(prefix[:LENGTH_BYTES], "little")
    if length > HEADER_LIMIT:
        raise FormatError(f"it is not safetensors, or its header of {length} bytes is past the limit of {HEADER_LIMIT}")
    if LENGTH_BYTES + length > size:
        raise FormatError(f"it is truncated: its header ends at byte {LENGTH_BYTES + length} of {size}")
    return length


class Shard:
    """While it is open, a rename cannot take its file away. After close() it opens the path again for each use."""

    def __init__(self, path: Path, number: int = 0, backend: str = "auto", direct: bool = False) -> None:
        self.path, self.number, self.direct, self._backend = path, number, direct, backend
        self._file: File | None = self._open()
        self._identity = identity(os.fstat(self._file.fileno()))

    def _open(self) -> File:
        return File(self.path, "r", self._backend, direct=self.direct)

    def file(self) -> File:
        """It closes when the last reference to it goes."""
        file = self._file
        if file is None:
            file = self._open()
            self.require_unchanged(file)
        return file

    def require_unchanged(self, file: File) -> None:
        if identity(os.fstat(file.fileno())) != self._identity:
            raise FormatError(f"cannot read {self.path}: it was replaced, changed or truncated during the load")

    def read_header(self) -> tuple[dict[str, Entry], dict[str, str] | None]:
        file = self.file()
        size, prefix = file.size, bytearray(PREFIX_BYTES)
        file.read(prefix)
        try:
            header = bytearray(header_length(prefix, size))
            file.read(header, LENGTH_BYTES)
            return parse(header, LENGTH_BYTES + len(header), size, self)
        except FormatError as error:
            self.close()
            raise FormatError(f"cannot read {self.path}: {error}") from None

    def close(self) -> None:
        self._file = None
