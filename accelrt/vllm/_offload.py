"""KV pages to files and back, on a cufile.Queue. The files are those of vLLM's own back end."""

import os
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from vllm.v1.kv_offload.fs.worker import FSOffloadingWorker

from accelrt import cuda, cufile
from accelrt.errors import FormatError, Unsupported

if FSOffloadingWorker.__abstractmethods__ != {"submit_io"}:
    raise Unsupported("accelrt's KV offload was written for vLLM 0.36, whose FSOffloadingWorker this vLLM has changed")

_LOAD_PRIORITY = 1  # a request is waiting for a load, and nobody for a store
_Request = tuple[str, cuda.Array, int]


class _Load:
    """A read that is short has left stale bytes in a page, so here it is a failure."""

    def __init__(self, future: "Future[list[int]]", requests: list[_Request]) -> None:
        self.done, self._future, self._requests = future.done, future, requests

    def result(self, timeout: float | None = None) -> None:
        error = self._future.exception(timeout)
        counts = self._future.result() if error is None else getattr(error, "results", [])
        ends = {
            path: offset + page.nbytes
            for (path, page, offset), count in zip(self._requests, counts, strict=False)
            if isinstance(count, int) and count < page.nbytes
        }
        for path, end in ends.items():
            # A store skips a file that exists, so a short one would fail for ever. It may have been replaced since.
            with suppress(OSError):
                if os.path.getsize(path) < end:
                    os.remove(path)
        if error is not None:
            raise error
        if ends:
            raise FormatError(f"{min(ends)} ends before the pages that it should hold")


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
        self._device, self._caches = device.index, others  # the caches must outlive the transfers of their addresses
        self._queue = cufile.Queue(extra_config.get("accelrt_depth"))

    def submit_io(self, file_ops: list[tuple[str, list[Any]]], is_store: bool, ready_event: Any) -> list[Any]:
        try:
            if is_store:
                # A file is named by a hash of its content, so one that exists is already right.
                file_ops = [(path, ops) for path, ops in file_ops if not os.path.exists(path)]
                for folder in {os.path.dirname(path) for path, _ in file_ops}:
                    os.makedirs(folder, exist_ok=True)
        except OSError as error:  # to vLLM a failed job is a miss, while an exception would end the engine
            failed: Future[None] = Future()
            failed.set_exception(error)
            return [failed]
        requests = [
            (path, cuda.from_address(op.device_ptr, op.size_bytes, "uint8", self._device), op.file_offset)
            for path, ops in file_ops
            for op in ops
        ]
        if is_store:
            # A file that holds only some of its blocks has holes, and two jobs may store the same one.
            return [self._queue.write(requests, after=ready_event, direct=self._direct, replace=True)]
        return [_Load(self._queue.read(requests, ready_event, _LOAD_PRIORITY, self._direct), requests)]

    def shutdown_dispatch(self) -> None:
        self._queue.close()
