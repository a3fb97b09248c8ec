"""Save a checkpoint, so that its path always holds a whole one: the old, or the new.

In a folder, one step decides what is loaded: a new index or model.safetensors takes its name, or an old
model.safetensors, which outranks an index, is removed. No file is touched while an index names it.
"""

import errno
import json
import os
from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from accelrt._core.scope import Scope, scoped
from accelrt._io.replacement import Permissions, Replacement
from accelrt.safetensors._checkpoint import OnePath, as_path, is_index
from accelrt.safetensors._commit import FolderSave, Switch
from accelrt.safetensors._folder import Account, shard_names, usual_names
from accelrt.safetensors._folder_save import commit, make_folder, remove_abandoned
from accelrt.safetensors._format import INDEX_FILE, SINGLE_FILE
from accelrt.safetensors._region import Region
from accelrt.safetensors._writer import Contents, Metadata, regions_of

_Shards = list[dict[str, Region]]


def _divided(regions: dict[str, Region], max_shard_bytes: int) -> _Shards:
    shards: _Shards = [{}]
    nbytes = 0
    for name, region in regions.items():
        if shards[-1] and nbytes + region.layout.nbytes > max_shard_bytes:
            shards.append({})
            nbytes = 0
        shards[-1][name] = region
        nbytes += region.layout.nbytes
    return shards


def _begin(scope: Scope, folder: Path, main: str, sync: bool) -> tuple[FolderSave, Permissions]:
    """Refuse what could not be loaded again, and make room."""
    make_folder(folder, sync)
    saving = scope.hold(FolderSave.close, FolderSave, folder, SINGLE_FILE, INDEX_FILE)
    saving.look()
    account = Account(folder)
    account.require_replaceable(main)
    remove_abandoned(account.abandoned())
    if outdated := account.outdated():
        saving.remove(outdated)
    return saving, Permissions(account.weights())


def _index(scope: Scope, account: Account, shards: _Shards, files: list[str], like: Permissions) -> Replacement:
    total = sum(region.layout.nbytes for shard in shards for region in shard.values())
    weight_map = {name: file for shard, file in zip(shards, files, strict=True) for name in shard}
    # ASCII, since readers open it in the locale's encoding.
    text = json.dumps({"metadata": {"total_size": total}, "weight_map": weight_map}, indent=2)
    inherited = None if INDEX_FILE in account.names else like
    index = scope.hold(Replacement.close, Replacement, account.folder / INDEX_FILE, inherited)
    index.file.write(f"{text}\n".encode())
    return index


def _save_shards(scope: Scope, folder: Path, shards: _Shards, metadata: Metadata, sync: bool) -> None:
    contents = [Contents(shard, metadata) for shard in shards]
    saving, like = _begin(scope, folder, INDEX_FILE, sync)
    new, usual = shard_names(len(shards), saving.token), shard_names(len(shards))
    sources, targets = [folder / name for name in new], [folder / name for name in usual]
    for path, content in zip(sources, contents, strict=True):
        saving.add_shard(path)
        shard = scope.hold(Replacement.close, Replacement, path, like)
        content.write(shard, sync)
        shard.publish(sync)
        scope.end(shard)

    def plan(drafts: Scope) -> tuple[Switch, Switch | None]:
        account = Account(folder)
        obsolete, rival = account.obsolete(), folder / SINGLE_FILE
        is_free = not any(account.is_kept(name) for name in usual)
        if is_free and account.may_show(usual):
            return Switch(_index(drafts, account, shards, usual, like), obsolete, rival, sources, targets), None
        # The old shards keep their names until the index has left them.
        first = Switch(_index(drafts, account, shards, new, like), obsolete, rival)
        if not is_free:
            return first, None
        return first, Switch(_index(drafts, account, shards, usual, like), sources, None, sources, targets, links=True)

    commit(saving, plan, sync)


def _save_single_file(scope: Scope, folder: Path, contents: Contents, sync: bool) -> None:
    saving, like = _begin(scope, folder, SINGLE_FILE, sync)
    file = scope.hold(Replacement.close, Replacement, folder / SINGLE_FILE, like)
    contents.write(file, sync)
    commit(saving, lambda _: (Switch(file, Account(folder).obsolete(), folder / INDEX_FILE), None), sync)


def _in_folder(save_there: Callable[..., None], folder: Path, *arguments: object) -> None:
    """The current folder may change meanwhile. Errors still name files as the caller did."""
    absolute = folder.absolute()
    try:
        scoped(save_there, absolute, *arguments)
    except OSError as error:
        if isinstance(error.filename, str) and Path(error.filename).is_relative_to(absolute):
            error.filename = str(folder / Path(error.filename).relative_to(absolute))
        raise


def save_as_file(scope: Scope, filename: OnePath, contents: Contents, sync: bool) -> None:
    path = as_path(filename)
    if os.fsdecode(filename).endswith("/"):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(filename))
    outranks_index = path.name == SINGLE_FILE and path.with_name(INDEX_FILE).exists()
    like = Permissions(Account(path.parent).weights()) if outranks_index else None
    # A link is itself replaced, since the hub's cache shares what its links point to.
    file = scope.hold(Replacement.close, Replacement, path, like, follow=not path.exists(), sweeps=True)
    if file.swept:
        remove_abandoned(Account(path.parent).abandoned())
    contents.write(file, sync)
    file.publish(sync)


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
    target, regions = as_path(path), regions_of(tensors)
    if max_shard_bytes is not None:
        if not isinstance(max_shard_bytes, Real):
            raise TypeError(f"max_shard_bytes must be a number of bytes, not {max_shard_bytes!r:.100}")
        if not max_shard_bytes > 0:
            raise ValueError(f"max_shard_bytes must be positive, but is {max_shard_bytes}")
        if target.name in usual_names() and not target.is_dir():
            raise ValueError(f"with max_shard_bytes the path is a folder: pass {target.parent}, and not {target}")
        _in_folder(_save_shards, target, _divided(regions, max_shard_bytes), metadata, sync)
    elif target.is_dir() or os.fsdecode(path).endswith("/"):
        _in_folder(_save_single_file, target, Contents(regions, metadata), sync)
    elif is_index(target):
        raise ValueError(f"path {target} would be loaded as an index: name it .safetensors, or pass its folder")
    else:
        scoped(save_as_file, target, Contents(regions, metadata), sync)
