"""Let the ranks of a background save agree, while training goes on in their process group.

They have connections of their own, of which torch.distributed does not know. So no message can mix with training's
collectives, any backend will do, and destroy_process_group() does not end a save.
"""

import pickle
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import CheckpointException

_connected: "WeakKeyDictionary[Any, Ranks]" = WeakKeyDictionary()


def _attempt(step: Callable[..., object], *arguments: object) -> Any:
    """Its result, or its failure as DCP reports one."""
    try:
        return step(*arguments)
    except BaseException as error:
        frames = [tuple(frame) for frame in traceback.extract_tb(error.__traceback__)]
        return _Failed((error, traceback.StackSummary.from_list(frames)))


class _Failed(tuple[BaseException, traceback.StackSummary]):
    pass


def _pickled(message: object) -> bytes:
    """Some exceptions cannot be pickled or unpickled, and the other rank must hear of them all the same."""
    if not isinstance(message, (_Failed, CheckpointException)):
        return pickle.dumps(message)
    try:
        pickle.loads(content := pickle.dumps(message))
    except Exception:
        error = RuntimeError(repr(message[0]) if isinstance(message, _Failed) else str(message))
        plain = _Failed((error, traceback.StackSummary()))
        return pickle.dumps(plain if isinstance(message, _Failed) else CheckpointException("save", {0: tuple(plain)}))
    return content


def _timeout_of(group: Any) -> Any:
    """torch has no public way to ask, and not every backend has one."""
    try:
        return group._get_backend(group._device_types[0]).options._timeout
    except (AttributeError, RuntimeError):
        return dist.default_pg_timeout


class Ranks:
    """Rank 0 is the coordinator."""

    def __init__(self, group: Any = None) -> None:
        self.rank: int = 0 if group is None else group.rank()
        self._count: int = 1 if group is None else group.size()
        if self._count > 1:
            names = [uuid.uuid4().hex]  # the store may still have the addresses of a job that was restarted
            dist.broadcast_object_list(names, dist.get_global_rank(group, 0), group)
            store = dist.PrefixStore(f"accelrt/{names[0]}", group.get_group_store())
            self._gloo = dist.ProcessGroupGloo(store, self.rank, self._count, _timeout_of(group))

    @classmethod
    def of(cls, group: Any) -> "Ranks":
        """Of that group, or else of the default one. The first call for a group is a collective."""
        if not (dist.is_available() and dist.is_initialized()):
            return cls()
        group = dist.group.WORLD if group is None else group
        if not isinstance(group, dist.ProcessGroup):
            raise ValueError("process_group must be a process group of which this rank is a member")
        if group not in _connected:
            _connected[group] = cls(group)
        return _connected[group]

    def _send(self, content: bytes, rank: int) -> None:
        for part in (len(content).to_bytes(8, "little"), content):
            self._gloo.send([torch.frombuffer(bytearray(part), dtype=torch.uint8)], rank, 0).wait()

    def _receive_bytes(self, size: int, rank: int) -> bytearray:
        content = bytearray(size)
        self._gloo.recv([torch.frombuffer(content, dtype=torch.uint8)], rank, 0).wait()
        return content

    def _receive(self, rank: int) -> Any:
        return pickle.loads(self._receive_bytes(int.from_bytes(self._receive_bytes(8, rank), "little"), rank))

    def agree(self, name: str, local: Callable[[], object], combine: Callable[[list[Any]], list[Any]]) -> Any:
        """The coordinator combines each rank's result into an answer for each. A failure is raised on all."""
        result = _attempt(local)
        if self.rank:
            self._send(_pickled(result), 0)
            answer = self._receive(0)
        else:
            results = [result, *(_attempt(self._receive, rank) for rank in range(1, self._count))]
            failures = {rank: tuple(each) for rank, each in enumerate(results) if isinstance(each, _Failed)}
            if not failures and isinstance(answers := _attempt(combine, results), _Failed):
                failures = {0: tuple(answers)}
            if failures:
                answers = [CheckpointException(name, failures)] * self._count
            for rank in range(1, self._count):
                if rank == 1 or answers[rank] is not answers[rank - 1]:  # the metadata is large, and all get the same
                    content = _pickled(answers[rank])
                with suppress(RuntimeError):  # it has died, and the others must still be told
                    self._send(content, rank)
            answer = answers[0]
        if isinstance(answer, CheckpointException):
            raise answer
        return answer
