"""Write each rank's file under a new name, and then switch the folder to them by replacing its metadata."""

import errno
import pickle
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import DefaultSavePlanner, SavePlan, SavePlanner, StorageWriter, WriteItem
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex, StorageMeta
from torch.distributed.checkpoint.storage import WriteResult

from accelrt._core.scope import Scope, scoped
from accelrt._io.replacement import Permissions, Replacement
from accelrt.dcp._folder import METADATA, Account, as_folder, is_url, like_those_of, metadata_of, new_data_name
from accelrt.dcp._items import Item
from accelrt.dcp._pending import wait_for_save
from accelrt.safetensors._checkpoint import OnePath
from accelrt.safetensors._commit import FolderSave, Switch
from accelrt.safetensors._folder_save import commit, make_folder, remove_abandoned, require_writable
from accelrt.safetensors._writer import Stretch, write_in_turn

_FORMAT_VERSION = "1.0.0"


class _Failure(NamedTuple):
    """It travels as a result. Were it raised, DCP would skip finish(), and nothing would remove the other files."""

    relative_path: str
    error: BaseException


def _tensor_bytes(plan: SavePlan) -> int:
    tensors = [item.tensor_data for item in plan.items if item.tensor_data is not None]
    return sum(tensor.chunk.sizes.numel() * tensor.properties.dtype.itemsize for tensor in tensors)


class Writer(StorageWriter):  # type: ignore[misc]
    """The `storage_writer` of torch.distributed.checkpoint.save, for the folder `path`, which all ranks share.

    Until the new checkpoint is whole, the old one is. With `sync` that holds through a power cut too, and the save
    returns once all is on the storage. Without `overwrite`, a checkpoint that is there is an error.
    """

    def __init__(self, path: OnePath, *, sync: bool = True, overwrite: bool = True) -> None:
        self.path, self._sync, self._overwrite = as_folder(path), sync, overwrite
        self._save_id = str(uuid.uuid4())
        self._saving: tuple[Scope, FolderSave] | None = None  # on the coordinator

    @property
    def checkpoint_id(self) -> Path:
        """The folder."""
        return self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: OnePath) -> bool:
        """Whether it is a path, and not a URL."""
        return not is_url(checkpoint_id)

    def reset(self, checkpoint_id: OnePath | None = None) -> None:
        """DCP calls this before each save, and the other methods during one."""
        self._end()
        self.path = as_folder(checkpoint_id) if checkpoint_id else self.path
        self._save_id = str(uuid.uuid4())

    def _end(self) -> None:
        if self._saving is not None:
            scope, saving = self._saving
            scope.end(saving)
            self._saving = None

    def storage_meta(self) -> StorageMeta:
        """The folder, and an identifier of this save."""
        return StorageMeta(checkpoint_id=self.path, save_id=self._save_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """Wait for a background save to the same folder."""
        self._folder, self._rank = self.path.absolute(), kwargs.get("rank", 0)
        self._main = METADATA if kwargs.get("use_collectives", True) else metadata_of(self._rank)
        wait_for_save(self._folder)

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        """Make the folder."""
        make_folder(self._folder, self._sync)
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        """Refuse a checkpoint that may not be replaced, and remove what killed saves have left."""
        self._end()
        if self._main != METADATA and any((self._folder / name).exists() for name in (METADATA, self._main)):
            cause = "without collectives the ranks cannot replace a checkpoint together: save to a new folder"
            raise FileExistsError(errno.EEXIST, cause, str(self.path))
        scope = Scope()
        self._saving = scope, scope.hold(FolderSave.close, FolderSave, self._folder, self._main, metadata_of(0))
        try:
            if self._main == METADATA:
                remove_abandoned(self._account().abandoned())
        except BaseException:
            self._end()
            raise
        return plans

    def _account(self) -> Account:
        assert self._saving is not None
        account = Account(self._folder, self._saving[1].token)
        if account.metadata and not self._overwrite:
            raise FileExistsError(errno.EEXIST, "the folder has a checkpoint, and overwrite is False", str(self.path))
        require_writable(account.data())
        return account

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> "torch.futures.Future[list[WriteResult]]":
        """Write this rank's file."""
        # Another planner may give every item in the same buffer, so each is written before the next is asked for.
        group_bytes = None if type(planner) is DefaultSavePlanner else 0
        done = torch.futures.Future()
        done.set_result(
            self._write(plan, lambda each: Item.of(planner.resolve_data(each), each.index.fqn), group_bytes)
        )
        return done

    def _write(
        self, plan: SavePlan, item_of: Callable[[WriteItem], Item], group_bytes: float | None
    ) -> list[WriteResult]:
        name = new_data_name(self._rank)
        results: list[WriteResult] = []

        def stretches() -> Iterator[Stretch]:
            offset = 0
            for planned in plan.items:
                item = item_of(planned)
                yield from item.stretches()
                length = item.length
                results.append(WriteResult(planned.index, length, _StorageInfo(name, offset, length)))
                offset += length

        def write_file(scope: Scope) -> None:
            like = Permissions(like_those_of(self._folder, self._rank))
            file = scope.hold(Replacement.close, Replacement, self._folder / name, like)
            file.reserve(reserved := _tensor_bytes(plan))
            if (size := write_in_turn(file, stretches(), self._sync, group_bytes)) < reserved:
                file.file.truncate(size)
            file.publish(self._sync)

        try:
            if plan.items:
                scoped(write_file)
        except BaseException as error:  # as DCP does, since the other ranks wait for this one
            error.add_note(f"Rank {self._rank} could not write its part of {self.path}.")
            return [WriteResult(MetadataIndex(""), 0, _Failure(name, error))]
        return results

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        """Switch the folder to the new files, or remove them if any rank has failed."""
        assert self._saving is not None
        _, saving = self._saving
        try:
            lasts = [each[-1].storage_data for each in results if each]
            for last in lasts:
                saving.add_shard(self._folder / last.relative_path)
            if failures := [last.error for last in lasts if isinstance(last, _Failure)]:
                raise failures[0]
            for last in lasts:
                if not (path := self._folder / last.relative_path).exists():
                    cause = "a rank's file is not in the folder: all ranks must save to one shared folder"
                    raise FileNotFoundError(errno.ENOENT, cause, str(path))
            metadata.storage_data = {result.index: result.storage_data for each in results for result in each}
            metadata.storage_meta, metadata.version = self.storage_meta(), _FORMAT_VERSION
            content = pickle.dumps(metadata)
            commit(saving, lambda scope: (self._switch(scope, content), None), self._sync)
        finally:
            self._end()

    def _switch(self, scope: Scope, content: bytes) -> Switch:
        obsolete = self._account().obsolete() if self._main == METADATA else []
        main = scope.hold(Replacement.close, Replacement, self._folder / self._main)
        main.file.write(content)
        return Switch(main, obsolete)
