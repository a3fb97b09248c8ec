"""The JSON files beside a checkpoint's shards."""

import json
import os
from pathlib import Path, PurePosixPath

from accelrt._core.scope import Scope, scoped
from accelrt.cufile import File
from accelrt.errors import FormatError
from accelrt.safetensors import _json
from accelrt.safetensors._format import HEADER_LIMIT, LFS_CAUSE, LFS_POINTER


def _read(file: File, most: int) -> bytearray:
    content = bytearray(min(file.size, most))
    file.read(content)
    return content


def content_of(file: File) -> bytearray:
    if file.size > HEADER_LIMIT:
        raise FormatError(f"cannot read {file.path!s}: it is past the limit of {HEADER_LIMIT} bytes")
    return _read(file, HEADER_LIMIT)


def _open(scope: Scope, path: Path) -> File:
    return scope.hold(File.close, File, path)


def read_whole(path: Path) -> bytearray:
    return scoped(lambda scope: content_of(_open(scope, path)))


def read_start(path: Path, nbytes: int) -> bytearray:
    return scoped(lambda scope: _read(_open(scope, path), nbytes))


def member(content: bytearray, path: Path, name: str) -> str | dict[str, str] | None:
    try:
        if content.startswith(LFS_POINTER):
            raise FormatError(LFS_CAUSE)
        return _json.member(bytearray(content.decode(json.detect_encoding(content)), "utf-8"), name)
    except UnicodeError as error:
        raise FormatError(f"cannot read {path}: it is not valid JSON ({error})") from None
    except FormatError as error:
        raise FormatError(f"cannot read {path}: {error}") from None


def beside(path: Path, name: str) -> Path:
    """The file that `path` names. It is judged by name, since the hub's cache makes each a link to another folder."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or os.pardir in relative.parts or not relative.parts or not name.isprintable():
        raise FormatError(f"cannot read {path}: the shard {name!r:.200} is not inside its folder")
    return path.parent / relative


def read_index(file: File, path: Path) -> dict[str, Path]:
    """The file of each tensor."""
    weight_map = member(content_of(file), path, "weight_map")
    if not isinstance(weight_map, dict):
        raise FormatError(f"cannot read {path}: it has no weight_map from tensor names to file names")
    shards = {shard: beside(path, shard) for shard in set(weight_map.values())}
    return {key: shards[shard] for key, shard in weight_map.items()}
