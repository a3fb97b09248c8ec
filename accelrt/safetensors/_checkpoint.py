"""Find which file holds each tensor of a checkpoint."""

import errno
import json
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from accelrt.errors import FormatError
from accelrt.safetensors import _header
from accelrt.safetensors._header import Entry


def _main_file(folder: Path) -> Path:
    for pattern in ("model.safetensors.index.json", "model.safetensors", "*.safetensors.index.json", "*.safetensors"):
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1:
            raise ValueError(f"path {folder} has {', '.join(path.name for path in found)}: pass one of them")
        if found:
            return found[0]
    raise FileNotFoundError(errno.ENOENT, "the folder has no safetensors file or index", str(folder))


def _read_index(path: Path) -> dict[str, Path]:
    if path.stat().st_size > _header.HEADER_LIMIT:
        raise FormatError(f"cannot read {path}: it is past the limit of {_header.HEADER_LIMIT} bytes")
    try:
        index = json.loads(path.read_bytes())
    except (RecursionError, ValueError) as error:
        raise FormatError(f"cannot read {path}: it is not valid JSON ({error})") from None
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict) or not all(type(shard) is str for shard in weight_map.values()):
        raise FormatError(f"cannot read {path}: it has no weight_map from tensor names to file names")
    shards = {}
    for shard in set(weight_map.values()):
        # Judged by name, since the hub's cache makes every shard a link to another folder.
        name = PurePosixPath(shard)
        if name.is_absolute() or ".." in name.parts or not name.parts or not shard.isprintable():
            raise FormatError(f"cannot read {path}: the shard {shard!r:.200} is not inside its folder")
        shards[shard] = path.parent / name
    return {key: shards[shard] for key, shard in weight_map.items()}


def _chosen(keys: Iterable[str] | None, available: Iterable[str], path: Path) -> list[str]:
    if keys is None:
        return list(available)
    if isinstance(keys, str):
        raise TypeError("keys must be a list of names, not one string")
    wanted, known = list(dict.fromkeys(keys)), set(available)
    if missing := [key for key in wanted if key not in known]:
        raise KeyError(f"{path} has no tensor named {', '.join(map(repr, missing[:10]))}")
    return wanted


def locate(path: Path, keys: Iterable[str] | None) -> dict[str, tuple[Path, Entry]]:
    """Every header that is needed has been checked when this returns."""
    if path.is_dir():
        path = _main_file(path)
    if path.suffix.lower() != ".json":
        entries = _header.read(path)
        return {key: (path, entries[key]) for key in _chosen(keys, entries, path)}
    shard_of = _read_index(path)
    wanted = _chosen(keys, shard_of, path)
    headers = {shard: _header.read(shard) for shard in dict.fromkeys(shard_of[key] for key in wanted)}
    for key in wanted:
        if key not in headers[shard_of[key]]:
            raise FormatError(f"cannot read {path}: it puts {key!r} in {shard_of[key].name}, which does not have it")
    return {key: (shard_of[key], headers[shard_of[key]][key]) for key in wanted}
