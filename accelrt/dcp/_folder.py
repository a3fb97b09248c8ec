"""The files of a checkpoint's folder. Each save writes under new names, so the old files stay whole until it ends."""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from accelrt.safetensors._checkpoint import OnePath, as_path
from accelrt.safetensors._folder_save import live_tokens

METADATA = ".metadata"
_ANY_METADATA = re.compile(r"(__\d+)?\.metadata")
_ANY_DATA = re.compile(rb"__\d+_\d+(?:\.[0-9a-f]{16})?\.distcp")
_OUR_DATA = re.compile(r"__\d+_0\.[0-9a-f]{16}\.distcp")


def is_url(path: OnePath) -> bool:
    return "://" in os.fsdecode(path)


def as_folder(path: OnePath) -> Path:
    if is_url(path):
        raise ValueError(f"the path {os.fsdecode(path)!r} is a URL, and accelrt needs a folder: mount it")
    return as_path(path)


def metadata_of(rank: int) -> str:
    """In a save without collectives, each rank has its own."""
    return f"__{rank}{METADATA}"


def new_data_name(rank: int) -> str:
    return f"__{rank}_0.{secrets.token_hex(8)}.distcp"


def like_those_of(folder: Path, rank: int) -> list[Path]:
    """The files whose permissions a rank's new file takes."""
    names = os.listdir(folder) if (folder / METADATA).exists() else []
    return [folder / name for name in names if name.startswith((f"__{rank}_", "__0_")) and name.endswith(".distcp")]


class Account:
    """What the saver with that token finds in a folder."""

    def __init__(self, folder: Path, token: str) -> None:
        # In this order, a file whose saver is not seen is abandoned, or is in metadata that is read afterwards.
        self._folder, self._names = folder, os.listdir(folder)
        self._is_alone = live_tokens(folder) <= {token}
        self.metadata = [folder / name for name in os.listdir(folder) if _ANY_METADATA.fullmatch(name)]
        self._named: set[str] = set()
        for path in self.metadata:
            with suppress(FileNotFoundError):  # unpickling could run any code, so the names are only searched for
                self._named.update(map(bytes.decode, _ANY_DATA.findall(path.read_bytes())))

    def data(self) -> list[Path]:
        """The files of the checkpoint that is there."""
        return [self._folder / name for name in sorted(self._named)]

    def abandoned(self) -> list[Path]:
        """Those of saves that were killed. While another save is at work, they cannot be told from its own."""
        ours = filter(_OUR_DATA.fullmatch, self._names) if self._is_alone else ()
        return [self._folder / name for name in ours if name not in self._named]

    def obsolete(self) -> list[Path]:
        """What goes once new metadata is in place."""
        return [path for path in self.metadata if path.name != METADATA] + self.data()
