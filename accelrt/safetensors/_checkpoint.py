"""Find which file holds each tensor of a checkpoint."""

import errno
import os
import warnings
from collections.abc import Collection, Iterable
from operator import attrgetter
from pathlib import Path

from accelrt._core.scope import Scope
from accelrt.cufile import File
from accelrt.errors import FormatError
from accelrt.safetensors._folder import listed, main_file
from accelrt.safetensors._header import Entry
from accelrt.safetensors._index import read_index
from accelrt.safetensors._shard import Replaced, Shard

OnePath = str | os.PathLike[str]
Paths = OnePath | Iterable[OnePath]

_ATTEMPTS = 20  # to read the headers between two saves


def as_path(path: OnePath) -> Path:
    if not (text := os.fsdecode(path)):  # which Path would take for the current folder
        raise ValueError("the path is empty")
    return Path(text)


def is_index(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def in_file_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(sorted(entries, key=attrgetter("offset")), key=attrgetter("shard.number"))


def _is_still_at(file: File, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


class Checkpoint:
    """`entries` has the tensors of `keys`, and every header that they need has been checked."""

    def __init__(
        self,
        scope: Scope,
        path: Paths,
        keys: Iterable[str] | None = None,
        variant: str | None = None,
        backend: str = "auto",
        direct: bool = False,
    ) -> None:
        if isinstance(keys, str):
            raise TypeError("keys must be a list of names, not one string")
        if variant is not None and not isinstance(variant, str):
            raise TypeError(f"variant must be a string such as 'fp16', not {type(variant).__name__}")
        self.metadata: dict[str, str] = {}
        self._scope, self._backend, self._direct = scope, backend, direct
        self._keys = None if keys is None else dict.fromkeys(keys)
        self._shards: list[Shard] = []
        self._names: Collection[str] = ()
        paths = self._paths(path)
        folder = paths[0] if isinstance(path, (str, bytes, os.PathLike)) and paths[0].is_dir() else None
        if variant and folder is None and paths[0].exists():
            raise ValueError(f"variant chooses among the files of a folder, but {paths[0]} is a file")
        for attempts_left in reversed(range(_ATTEMPTS)):
            files = [main_file(folder, variant or None)] if folder else paths
            try:
                self.entries = self._read(files)
                return
            except Replaced:
                if not attempts_left:
                    raise
            except FileNotFoundError as error:  # a save may have put an index in the place of a file, or the reverse
                if not (attempts_left and folder and error.filename == str(files[0])):
                    raise
            self._forget()

    @staticmethod
    def _paths(path: Paths) -> list[Path]:
        if isinstance(path, (str, bytes, os.PathLike)):
            return [as_path(path)]
        if not isinstance(path, Iterable):
            raise TypeError(f"path must be a path or a list of them, not {type(path).__name__}")
        if not (files := list(dict.fromkeys(map(as_path, path)))):
            raise ValueError("path is an empty list of files")
        return files

    def _forget(self) -> None:
        for shard in self._shards:
            self._scope.end(shard.file)
        self._shards, self.metadata = [], {}

    def require_names(self, names: Iterable[str]) -> None:
        if unknown := [repr(name) for name in names if name not in self._names]:
            raise KeyError(f"{self._subject} has no tensor named {listed(unknown)}")

    def _chosen(self) -> Collection[str]:
        self.require_names(self._keys or ())
        return self._names if self._keys is None else self._keys

    def _read_header(self, path: Path) -> dict[str, Entry]:
        shard = Shard(self._scope, path, len(self._shards), self._backend, self._direct)
        self._shards.append(shard)
        entries, metadata = shard.read_header()
        self.metadata |= metadata or {}
        shard.make_room(self._scope)
        return entries

    def _read(self, files: list[Path]) -> dict[str, Entry]:
        self._subject = listed([str(file) for file in files])
        if len(files) > 1 or not is_index(files[0]):
            return self._read_files(files)
        index = self._scope.hold(File.close, File, files[0])  # so that no other file can get its identity
        try:
            entries = self._read_indexed(index, files[0])
            is_current = _is_still_at(index, files[0])
        except (FileNotFoundError, FormatError):
            if is_current := _is_still_at(index, files[0]):
                raise
        self._scope.end(index)
        if not is_current:  # the shards may then be of two saves
            raise Replaced(f"cannot read {files[0]}: it was replaced during the load")
        return entries

    def _read_files(self, files: list[Path]) -> dict[str, Entry]:
        self._names = entries = self._read_header(files[0])
        for file in files[1:]:
            more = self._read_header(file)
            if name := next((repr(name) for name in more if name in entries), None):
                raise ValueError(f"tensor {name} is in {file}, and also in a file before it in the list")
            entries |= more
        return entries if self._keys is None else {key: entries[key] for key in self._chosen()}

    def _read_indexed(self, file: File, index: Path) -> dict[str, Entry]:
        self._names = file_of = read_index(file, index)
        wanted = self._chosen()
        files = dict.fromkeys(file_of[key] for key in wanted)
        if missing := [file for file in files if not file.exists()]:
            cause = f"{index.name} names files that are missing ({listed(sorted(file.name for file in missing))})"
            raise FileNotFoundError(errno.ENOENT, cause, str(missing[0]))
        headers = {file: self._read_header(file) for file in files}
        try:
            entries = {key: headers[file_of[key]][key] for key in wanted}
        except KeyError as error:
            cause = f"it puts {error} in {file_of[error.args[0]].name}, which does not have it"
            raise FormatError(f"cannot read {index}: {cause}") from None
        unlisted = [f"{key!r} in {file.name}" for file in files for key in headers[file] if key not in file_of]
        if unlisted and _is_still_at(file, index):
            cause = f"{index} does not list {listed(unlisted)}"
            warnings.warn(f"{cause}. To load those too, pass the list of the shards.", stacklevel=1)
        return entries
