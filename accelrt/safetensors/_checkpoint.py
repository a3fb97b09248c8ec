"""Find which file holds each tensor of a checkpoint."""

import errno
import os
from collections.abc import Collection, Iterable
from operator import attrgetter
from pathlib import Path
from typing import Self

from accelrt.errors import FormatError
from accelrt.safetensors._folder import listed, main_file
from accelrt.safetensors._header import Entry
from accelrt.safetensors._index import read_index
from accelrt.safetensors._shard import Shard, identity

OnePath = str | os.PathLike[str]
Paths = OnePath | Iterable[OnePath]

_OPEN_SHARDS = 16  # a checkpoint may have more files than a process may open


def in_file_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(sorted(entries, key=attrgetter("offset")), key=attrgetter("shard.number"))


class Checkpoint:
    """A context manager. `entries` has the tensors of `keys`, and every header that they need has been checked."""

    def __init__(
        self,
        path: Paths,
        keys: Iterable[str] | None = None,
        variant: str | None = None,
        backend: str = "auto",
        direct: bool = False,
    ) -> None:
        if isinstance(keys, str):
            raise TypeError("keys must be a list of names, not one string")
        self.metadata: dict[str, str] = {}
        self._shards: list[Shard] = []
        self._backend, self._direct = backend, direct
        self._names: Collection[str] = ()
        files = self._files(path, variant)
        self._subject = listed([str(file) for file in files])
        try:
            is_index = len(files) == 1 and files[0].suffix.lower() == ".json"
            self.entries = self._read_indexed(files[0], keys) if is_index else self._read_files(files, keys)
        except BaseException:
            self.close()
            raise

    @staticmethod
    def _files(path: Paths, variant: str | None) -> list[Path]:
        if variant is not None and not isinstance(variant, str):
            raise TypeError(f"variant must be a string such as 'fp16', not {type(variant).__name__}")
        if isinstance(path, (str, bytes, os.PathLike)):
            files = [Path(os.fsdecode(path))]
            if files[0].is_dir():
                return [main_file(files[0], variant or None)]
        elif isinstance(path, Iterable):
            files = list(dict.fromkeys(Path(os.fsdecode(file)) for file in path))
        else:
            raise TypeError(f"path must be a path or a list of them, not {type(path).__name__}")
        if not files:
            raise ValueError("path is an empty list of files")
        if variant and files[0].exists():
            raise ValueError(f"variant chooses among the files of a folder, but {files[0]} is a file")
        return files

    def require_names(self, names: Iterable[str]) -> None:
        if unknown := [repr(name) for name in names if name not in self._names]:
            raise KeyError(f"{self._subject} has no tensor named {listed(unknown)}")

    def _chosen(self, keys: Iterable[str] | None) -> Collection[str]:
        if keys is None:
            return self._names
        self.require_names(wanted := dict.fromkeys(keys))
        return wanted

    def _read_header(self, path: Path) -> dict[str, Entry]:
        shard = Shard(path, len(self._shards), self._backend, self._direct)
        self._shards.append(shard)
        entries, metadata = shard.read_header()
        self.metadata |= metadata or {}
        if len(self._shards) > _OPEN_SHARDS:
            shard.close()
        return entries

    def _read_files(self, files: list[Path], keys: Iterable[str] | None) -> dict[str, Entry]:
        self._names = entries = self._read_header(files[0])
        for file in files[1:]:
            more = self._read_header(file)
            if name := next((repr(name) for name in more if name in entries), None):
                raise ValueError(f"tensor {name} is in {file}, and also in a file before it in the list")
            entries |= more
        return entries if keys is None else {key: entries[key] for key in self._chosen(keys)}

    def _read_indexed(self, index: Path, keys: Iterable[str] | None) -> dict[str, Entry]:
        before = identity(index.stat())
        self._names = file_of = read_index(index)
        wanted = self._chosen(keys)
        files = dict.fromkeys(file_of[key] for key in wanted)
        if missing := [file for file in files if not file.exists()]:
            cause = f"{index.name} names files that are missing ({listed(sorted(file.name for file in missing))})"
            raise FileNotFoundError(errno.ENOENT, cause, str(missing[0]))
        headers = {file: self._read_header(file) for file in files}
        if identity(index.stat()) != before:  # the shards may then be of two saves
            raise FormatError(f"cannot read {index}: it was replaced during the load")
        try:
            return {key: headers[file_of[key]][key] for key in wanted}
        except KeyError as error:
            cause = f"it puts {error} in {file_of[error.args[0]].name}, which does not have it"
            raise FormatError(f"cannot read {index}: {cause}") from None

    def close(self) -> None:
        for shard in self._shards:
            shard.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
