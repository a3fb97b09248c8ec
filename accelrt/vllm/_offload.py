"""KV pages to files and back, on a cufile.Queue. The files are those of vLLM's own back end."""

import os
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from vllm.v1.kv_offload.fs.worker import FSOffloadingWorker
from vllm.v1.kv_offload.pointer_utils import iter_pointer_groups

from accelrt import cufile
from accelrt._io.queue import submit_addresses
from accelrt.errors import FormatError, Unsupported

if FSOffloadingWorker.__abstractmethods__ != {"submit_io"}:
    raise Unsupported("accelrt's KV offload was written for vLLM 0.36, whose FSOffloadingWorker this vLLM has changed")

_LOAD_PRIORITY = 1  # a request is waiting for a load, and nobody for a store


class _Files(NamedTuple):
    """Each row of `table` has a page's address, size and offset. Those of paths[i] end at the row ends[i]."""

    paths: list[str]
    ends: list[int]
    table: Any


def _pages_of(pointers: Any, group: Any, blocks_per_file: int) -> tuple[Any, Any]:
    """The table of one group of layers, and how many of its rows each file has. A file holds each layer in turn."""
    shape, first = (group.n_data_refs, group.group_size), group.dev_ptr_offset
    addresses, sizes = (
        values[first : first + shape[0] * shape[1]].astype("int64").reshape(shape)
        for values in (pointers.ptrs, pointers.sizes)
    )
    files, places = np.divmod(group.skip + np.arange(group.group_size), blocks_per_file)
    offsets = (np.arange(group.n_data_refs)[:, None] * blocks_per_file + places) * sizes
    by_file = np.argsort(np.broadcast_to(files, shape), axis=None, kind="stable")
    return np.stack([addresses, sizes, offsets], -1).reshape(-1, 3)[by_file], np.bincount(files) * group.n_data_refs


class _Load:
    """A read that is short has left stale bytes in a page, so here it is a failure."""

    def __init__(self, future: "Future[list[int]]", files: _Files) -> None:
        self.done, self._future, self._files = future.done, future, files

    def result(self, timeout: float | None = None) -> None:
        error = self._future.exception(timeout)
        counts = self._future.result() if error is None else getattr(error, "results", [])
        paths, ends, table = self._files
        totals = np.concatenate([[0], table[:, 1].cumsum()])
        wanted = np.diff(totals[[0, *ends]]).tolist()
        short = [number for number, count in enumerate(counts) if isinstance(count, int) and count < wanted[number]]
        for number in short:
            _, sizes, offsets = table[ends[number - 1] if number else 0 : ends[number]].T
            # A store skips a file that exists, so a short one would fail for ever. It may have been replaced since.
            with suppress(OSError):
                if os.path.getsize(paths[number]) < (offsets + sizes).max():
                    os.remove(paths[number])
        if error is not None:
            raise error
        if short:
            raise FormatError(f"{paths[short[0]]} ends before the pages that it should hold")


class Worker(FSOffloadingWorker):  # type: ignore[misc]
    extra_config_keys = frozenset({"accelrt_depth", "accelrt_direct"})

    def __init__(
        self, file_mapper: Any, blocks_per_file: int, device: Any, extra_config: Mapping[str, Any], **others: Any
    ) -> None:
        super().__init__(file_mapper=file_mapper, blocks_per_file=blocks_per_file)
        if device.type != "cuda":
            raise Unsupported(f"accelrt offloads the KV cache of a CUDA device, but this one is on {device}")
        self._direct = extra_config.get("accelrt_direct", False)
        if not isinstance(self._direct, bool):
            raise TypeError(f"accelrt_direct must be true or false, not {self._direct!r}")
        self._device = torch.cuda.current_device() if device.index is None else device.index
        self._caches = others  # they must outlive the transfers of their addresses
        self._queue = cufile.Queue(extra_config.get("accelrt_depth"))

    def _start(self, files: _Files, is_store: bool, ready_event: Any) -> list[Any]:
        """A file is named by a hash of its content, so a store leaves one that exists."""
        priority = 0 if is_store else _LOAD_PRIORITY
        future = submit_addresses(self._queue, *files, self._device, is_store, ready_event, priority, self._direct)
        return [future if is_store else _Load(future, files)]

    def _submit_io(self, device_ptrs: Any, keys: list[Any], is_store: bool) -> tuple[list[Any], int]:
        """vLLM's own makes an object for each page, on the engine's thread, and passes those to submit_io."""
        tables, counts = [np.empty((0, 3), "int64")], []
        for group in iter_pointer_groups(device_ptrs, self._blocks_per_file):
            table, rows = _pages_of(device_ptrs, group, self._blocks_per_file)
            tables.append(table)
            counts += rows.tolist()
        files = _Files(
            list(map(self._file_mapper.get_file_name, keys)), list(accumulate(counts)), np.concatenate(tables)
        )
        ready_event = torch.Event()
        ready_event.record()
        return self._start(files, is_store, ready_event), int(files.table[:, 1].sum())

    def submit_io(self, file_ops: list[tuple[str, list[Any]]], is_store: bool, ready_event: Any) -> list[Any]:
        rows = [(op.device_ptr, op.size_bytes, op.file_offset) for _, ops in file_ops for op in ops]
        paths, ends = [path for path, _ in file_ops], list(accumulate(len(ops) for _, ops in file_ops))
        return self._start(_Files(paths, ends, np.array(rows, "int64").reshape(-1, 3)), is_store, ready_event)

    def shutdown_dispatch(self) -> None:
        self._queue.close()
