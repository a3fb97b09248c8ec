"""The JSON files beside a checkpoint's shards."""

import json
import os
from pathlib import Path, PurePosixPath

from accelrt.cufile import File
from accelrt.errors import FormatError
from accelrt.safetensors import _json
from accelrt.safetensors._format import HEADER_LIMIT


def read_member(path: Path, name: str) -> str | dict[str, str] | None:
    with File(path) as file:
        if file.size > HEADER_LIMIT:
            raise FormatError(f"cannot read {path}: it is past the limit of {HEADER_LIMIT} bytes")
        content = bytearray(file.size)
        file.read(content)
    try:
        if content.startswith(b"version https://git-lfs"):
            raise FormatError("it is a Git LFS pointer, and not the file itself: run git lfs pull")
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


def read_index(path: Path) -> dict[str, Path]:
    """The file of each tensor."""
    weight_map = read_member(path, "weight_map")
    if not isinstance(weight_map, dict):
        raise FormatError(f"cannot read {path}: it has no weight_map from tensor names to file names")
    shards = {shard: beside(path, shard) for shard in set(weight_map.values())}
    return {key: shards[shard] for key, shard in weight_map.items()}
