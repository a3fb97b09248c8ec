"""Copy a state, and then plan and write its checkpoint on a thread."""

import dataclasses
import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.distributed.checkpoint import DefaultSavePlanner, SavePlan, WriteItem
from torch.distributed.checkpoint.default_planner import create_default_local_save_plan
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.stateful import Stateful

from accelrt.dcp._items import Item
from accelrt.dcp._pending import follow, wait_for_save
from accelrt.dcp._ranks import Ranks
from accelrt.dcp._staging import Key, Staging
from accelrt.dcp._writer import Writer
from accelrt.safetensors._checkpoint import OnePath

_spare: list[Staging] = []  # a save takes it out, so that one from a signal handler cannot share it


def _is_plain(value: Any) -> bool:
    """Attributes can tell DCP that a tensor is a shard."""
    return type(value) in (torch.Tensor, torch.nn.Parameter) and not vars(value)


def _state_of(value: Any) -> Any:
    return value.state_dict() if not _is_plain(value) and isinstance(value, Stateful) else value


class _Save:
    def __init__(self, writer: Writer, ranks: Ranks) -> None:
        self._writer, self._ranks, self._planner = writer, ranks, DefaultSavePlanner()
        self._staging: Staging | None = None
        self._items: dict[Key, Item] = {}
        self.failure: BaseException | None = None

    def copy(self, state: dict[str, Any]) -> None:
        planner, is_coordinator = self._planner, self._ranks.rank == 0
        wait_for_save()
        self._writer.set_up_storage_writer(is_coordinator, rank=self._ranks.rank)
        planner.set_up_planner({key: _state_of(value) for key, value in state.items()}, None, is_coordinator)
        # A plain tensor is one item, so the caller need not wait for its plan.
        self._plain = {name: value.detach() for name, value in planner.state_dict.items() if _is_plain(value)}
        planner.state_dict = {name: value for name, value in planner.state_dict.items() if name not in self._plain}
        self._plan = planner.create_local_plan()
        items: dict[Key, Item] = {name: Item.of(tensor, name) for name, tensor in self._plain.items()}
        items |= {each.index: Item.of(planner.resolve_data(each), each.index.fqn) for each in self._plan.items}
        planner.state_dict = {}  # the caller may free its tensors
        try:
            self._staging = _spare.pop()
        except IndexError:
            self._staging = Staging()
        self._items = self._staging.copies_of(items)

    def _local_plan(self) -> SavePlan:
        if self.failure is not None:
            raise self.failure
        items = create_default_local_save_plan(self._plain, self._ranks.rank == 0).items + self._plan.items
        self._plain = {}
        return self._writer.prepare_local_plan(dataclasses.replace(self._plan, items=items))

    def _item(self, planned: WriteItem) -> Item:
        return self._items.get(planned.index.fqn) or self._items[planned.index]

    def _global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        plans, self._metadata = self._planner.create_global_plan(plans)
        return self._writer.prepare_global_plan(plans)

    def _finish(self, results: list[Any]) -> list[Metadata]:
        self._writer.finish(self._metadata, results)
        return [self._metadata] * len(results)

    def _save(self) -> Metadata:
        def write() -> object:  # in one call, during which it needs no GIL
            return self._writer._write(plan, self._item, math.inf)

        try:
            plan = self._ranks.agree("plan", self._local_plan, self._global_plan)
            return self._ranks.agree("write", write, self._finish)
        finally:
            self._writer.reset()
            _spare[:] = _spare if self._staging is None else [self._staging]
            self._staging, self._items = None, {}

    def run(self, future: "Future[Metadata]", earlier: "list[Future[Any]]") -> None:
        wait(earlier)
        earlier.clear()
        try:
            metadata = self._save()
        except BaseException as error:
            if self._ranks.rank == 0:
                logging.getLogger("accelrt").error("the save to %s failed: %s", self._writer.path, error)
            future.set_exception(error)
        else:
            future.set_result(metadata)


def _in_background(work: Callable[[], None]) -> None:
    """In an exit handler Python starts no thread, or does not wait for one. The caller then does the work."""
    if threading.current_thread() is not threading.main_thread() or threading.main_thread().is_alive():
        with suppress(RuntimeError):
            return threading.Thread(target=work, name="accelrt-dcp", daemon=False).start()
    work()


def async_save(
    state: dict[str, Any], path: OnePath, *, process_group: Any = None, sync: bool = True, overwrite: bool = True
) -> "Future[Metadata]":
    """Copy `state`, and save the copy to the folder `path` in the background, as a Writer would. All ranks call it.

    It first waits for the previous call's save, and then reuses its buffers. The future gives DCP's metadata. If any
    rank fails, every rank's future raises DCP's CheckpointException.
    """
    if not hasattr(state, "items"):
        raise TypeError(f"state must be a dict, such as {{'model': model}}, not {type(state).__name__}")
    writer = Writer(path, sync=sync, overwrite=overwrite)
    save = _Save(writer, Ranks.of(process_group))
    future: Future[Metadata] = Future()
    future.set_running_or_notify_cancel()  # the other ranks count on this one
    try:
        save.copy(state)
    except BaseException as error:
        save.failure = error
    _in_background(partial(save.run, future, follow(writer.path, future)))
    if save.failure is not None and not isinstance(save.failure, Exception):
        raise save.failure
    return future


def release_buffers() -> None:
    """Wait for async_save's last save, and free the copy of the state that it keeps for the next."""
    wait_for_save()
    _spare.clear()
