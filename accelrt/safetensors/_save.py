"""Save a checkpoint, so that its path always holds a whole one: the old, or the new.

In a folder, one step decides what is loaded: a new index or model.safetensors takes its name, or an old
model.safetensors, which outranks an index, is removed. No file is touched while the index names it.
"""

import fcntl
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any

from accelrt.cufile._replacement import Replacement
from accelrt.errors import FormatError
from accelrt.safetensors._checkpoint import OnePath
from accelrt.safetensors._folder import INDEX_FILE, SINGLE_FILE
from accelrt.safetensors._index import read_index
from accelrt.safetensors._region import Region
from accelrt.safetensors._writer import Contents, Metadata, regions_of

_SHARD = re.compile(r"model-\d{5}-of-\d{5}(\.new-[0-9a-f]{8})?\.safetensors")


def _divided(regions: dict[str, Region], max_shard_bytes: int) -> list[dict[str, Region]]:
    shards: list[dict[str, Region]] = [{}]
    nbytes = 0
    for name, region in regions.items():
        if shards[-1] and nbytes + region.layout.nbytes > max_shard_bytes:
            shards.append({})
            nbytes = 0
        shards[-1][name] = region
        nbytes += region.layout.nbytes
    return shards


def _shard_paths(folder: Path, count: int, token: str = "") -> list[Path]:
    return [folder / f"model-{number + 1:05}-of-{count:05}{token}.safetensors" for number in range(count)]


def _remove_unless_indexed(folder: Path, paths: Iterable[Path]) -> None:
    """It asks the index on the disk, since an interrupt may come just as that is replaced."""
    try:
        indexed = set(read_index(folder / INDEX_FILE).values())
    except (FileNotFoundError, FormatError):
        indexed = set()
    for path in set(paths) - indexed:
        path.unlink(missing_ok=True)


@contextmanager
def _saving_in(folder: Path, sync: bool) -> Iterator[None]:
    """Saves into one folder take turns, and each that succeeds removes the shards of those before it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        if sync:
            os.fsync(descriptor)
        _remove_unless_indexed(folder, [folder / name for name in os.listdir(folder) if _SHARD.fullmatch(name)])
    finally:
        with suppress(OSError):  # a forked child would keep the lock
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _write_index(folder: Path, shards: list[dict[str, Region]], paths: list[Path], sync: bool) -> None:
    total = sum(region.layout.nbytes for shard in shards for region in shard.values())
    weight_map = {name: path.name for shard, path in zip(shards, paths, strict=True) for name in shard}
    # ASCII, since readers open it in the locale's encoding.
    text = json.dumps({"metadata": {"total_size": total}, "weight_map": weight_map}, indent=2)
    with Replacement(folder / INDEX_FILE) as replacement:
        replacement.file.write(f"{text}\n".encode())
        replacement.publish(sync)


def _link_all(sources: list[Path], targets: list[Path]) -> bool:
    """False on a file system with no hard links."""
    try:
        for source, target in zip(sources, targets, strict=True):
            target.unlink(missing_ok=True)
            target.hardlink_to(source)
    except OSError:
        return False
    return True


def _save_shards(folder: Path, shards: list[dict[str, Region]], contents: list[Contents], sync: bool) -> None:
    paths = usual = _shard_paths(folder, len(shards))
    if any(map(os.path.lexists, usual)):  # the old shards keep their names until the index has left them
        paths = _shard_paths(folder, len(shards), f".new-{os.urandom(4).hex()}")
    try:
        for path, content in zip(paths, contents, strict=True):
            content.write(path, sync)
        _write_index(folder, shards, paths, sync)
    except BaseException:
        _remove_unless_indexed(folder, paths)
        raise
    (folder / SINGLE_FILE).unlink(missing_ok=True)
    if paths != usual and _link_all(paths, usual):
        with suppress(OSError):  # the checkpoint is saved, whatever its shards are called
            _write_index(folder, shards, usual, sync)


def save(
    tensors: Mapping[str, Any],
    path: OnePath,
    metadata: Metadata = None,
    max_shard_bytes: int | None = None,
    *,
    sync: bool = True,
) -> None:
    """Write host or device arrays, with any strides, as standard safetensors. `metadata` maps strings to strings.

    With `max_shard_bytes`, `path` is a folder, which gets shards and their index. An existing folder otherwise gets
    model.safetensors. Until the new checkpoint is whole, the old one is. With `sync` that holds through a power cut
    too, and the call returns once all is on the storage.
    """
    target, regions = Path(os.fsdecode(path)), regions_of(tensors)
    if max_shard_bytes is not None:
        if not isinstance(max_shard_bytes, Real):
            raise TypeError(f"max_shard_bytes must be a number of bytes, not {max_shard_bytes!r:.100}")
        if not max_shard_bytes > 0:
            raise ValueError(f"max_shard_bytes must be positive, but is {max_shard_bytes}")
        shards = _divided(regions, max_shard_bytes)
        contents = [Contents(shard, metadata) for shard in shards]
        target.mkdir(parents=True, exist_ok=True)
        with _saving_in(target, sync):
            _save_shards(target, shards, contents, sync)
    elif target.is_dir() or os.fsdecode(path).endswith("/"):
        target.mkdir(parents=True, exist_ok=True)
        with _saving_in(target, sync):
            Contents(regions, metadata).write(target / SINGLE_FILE, sync)
            (target / INDEX_FILE).unlink(missing_ok=True)
    else:
        Contents(regions, metadata).write(target, sync)
