"""Read tensors in batches on the default queue, with several batches in flight and bounded memory."""

import errno
import logging
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from accelrt import cufile
from accelrt._core.scope import Scope
from accelrt._io.engines.rows import SIFTED_GAP
from accelrt._io.future import Future
from accelrt._io.queue import submit_rows
from accelrt.errors import CufileError, FormatError
from accelrt.safetensors._layout import Layout
from accelrt.safetensors._page_cache import CacheJudge
from accelrt.safetensors._region import Region
from accelrt.safetensors._shard import Shard

_BATCHES = 8
BATCH_READS = 8192
_PIECE_BYTES = 4 << 20  # of a tensor that is not one stretch of the file and of memory
_STAGED_BYTES = 24 << 20  # of pieces in flight that cannot be read straight into their place
_REGISTERED_BYTES = 16 << 20  # registering less costs more than it saves

_Read = tuple[Any, int, int, int, int, int]  # as submit_rows takes it


class Stored(Protocol):
    """A tensor in a file of any format."""

    @property
    def shard(self) -> Shard: ...
    @property
    def offset(self) -> int: ...
    @property
    def dtype_name(self) -> str: ...
    @property
    def bits(self) -> int: ...


class _Batch:
    """Reads of one file."""

    future: "Future[list[int]]"

    def __init__(self, shard: Shard, file: cufile.File) -> None:
        self.shard, self.file = shard, file
        self.reads: list[_Read] = []
        self.afterwards: list[Callable[[], object]] = []
        self.nbytes = self.staged_bytes = 0
        self.gap_bytes = 0  # read, but not wanted


def has_neighbours() -> bool:
    """Whether a launcher such as torchrun has started other ranks on this machine."""
    return os.environ.get("LOCAL_WORLD_SIZE", "1") != "1"


def place(staged: Any, layout: Layout, dtype_name: str, target: Region, converts: bool) -> None:
    import numpy

    values: Any = numpy.ndarray(layout.shape, f"V{layout.itemsize}", staged, layout.start, layout.strides)
    target.put(target.converted(values, dtype_name) if converts else values)


def needs_conversion(entry: Stored, target: Region) -> bool:
    return entry.bits >= 8 and entry.dtype_name != target.dtype_name


class Reader:
    """For one thread. What is still in flight when its scope ends is aborted.

    Batches are retired in the order of their submission. `report` is given the bytes that are done, after each.
    `load_bytes` is the size of a load that may come in small batches, or else 0.
    """

    def __init__(
        self, scope: Scope, batch_bytes: int, cached: bool, report: Callable[[int], object] | None, load_bytes: int
    ) -> None:
        self._scope, self._batch_bytes, self._cached, self._report = scope, batch_bytes, cached, report
        self._judge = CacheJudge(load_bytes)
        # The other ranks of a machine take the other columns, so through the cache they share one read of the disk.
        self._has_neighbours = has_neighbours()
        self._filling: _Batch | None = None
        self._flying: deque[_Batch] = deque()
        self._retired = self.done_bytes = 0

    def _batch_for(self, shard: Shard) -> _Batch:
        batch = self._filling
        is_full = batch is not None and (batch.nbytes >= self._batch_bytes or len(batch.reads) >= BATCH_READS)
        if batch is None or batch.shard is not shard or is_full:
            self.flush()
            last = self._flying[-1] if self._flying else None
            file = last.file if last and last.shard is shard else shard.open(self._scope)
            batch = self._filling = _Batch(shard, file)
        return batch

    def read(self, shard: Shard, offset: int, nbytes: int, array: object, on_device: bool) -> None:
        """Fill a contiguous array."""
        registration = None
        if on_device and nbytes >= _REGISTERED_BYTES and self._batch_for(shard).file.route == "cufile":
            with suppress(CufileError):  # such as the limit on pinned memory: the read works without
                registration = self._scope.hold(cufile.Registration.close, cufile.register, array)
        for start in range(0, nbytes, self._batch_bytes):
            batch, size = self._batch_for(shard), min(nbytes - start, self._batch_bytes)
            batch.reads.append((array, start, offset + start, size, 1, 0))
            batch.nbytes += size
        if registration is not None:
            batch.afterwards.append(partial(self._scope.end, registration))

    def read_part(self, entry: Stored, source: Layout, target: Region) -> None:
        """Fill any array of the same shape from a part of a tensor."""
        if not source.nbytes:
            return
        if source.is_contiguous and target.is_contiguous and not needs_conversion(entry, target):
            self.read(entry.shard, source.start, source.nbytes, target.array, target.on_gpu)
        else:
            target.wait()
            self._read_piece(entry, source, target)

    def _read_piece(self, entry: Stored, source: Layout, target: Region) -> None:
        import numpy

        flips, converts = source.flips(), needs_conversion(entry, target)
        runs = source.part(flips).runs(with_gaps=True)
        nbytes = runs.total_rows * runs.width
        if max(nbytes, target.layout.nbytes) > _PIECE_BYTES or runs.total_rows // runs.rows > BATCH_READS:
            for source_half, target_half in zip(source.halves(), target.halves(), strict=True):
                self._read_piece(entry, source_half, target_half)
            return
        batch, packed = self._batch_for(entry.shard), runs.packed.part(flips)
        # Rows would reach a device one copy at a time, so they are gathered on the host.
        if packed.is_contiguous and target.is_contiguous and target.device is None and not converts:
            buf, at = target.array, target.layout.start - target.address
        else:
            buf, at = numpy.empty(nbytes, "uint8"), 0
            batch.afterwards.append(partial(place, buf, packed, entry.dtype_name, target, converts))
            batch.staged_bytes += nbytes
        for number, start in enumerate(runs.starts()):
            batch.reads.append((buf, at + number * runs.rows * runs.width, start, runs.width, runs.rows, runs.pitch))
        batch.nbytes += nbytes
        batch.gap_bytes += nbytes - source.nbytes
        if batch.staged_bytes >= _PIECE_BYTES:
            self.flush()

    def _goes_direct(self, batch: _Batch) -> bool:
        if self._cached or batch.shard.direct:
            return False
        stretches, rows = [], 0
        for _, _, offset, width, count, pitch in batch.reads:
            is_sifted = pitch - width < SIFTED_GAP and not self._has_neighbours
            stretches.append((offset, width + (count - 1) * pitch if is_sifted else width))
            rows += 1 if is_sifted else count
        nbytes = max(batch.nbytes, sum(size for _, size in stretches))
        return self._judge.favours_direct(batch.file, stretches, nbytes, rows)

    def _submit(self, batch: _Batch) -> "Future[list[int]]":
        if self._goes_direct(batch):
            try:
                return self._scope.hold(Future._abandon, submit_rows, batch.file, batch.reads, True)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
            logging.getLogger("accelrt").info("%s refuses direct reads, so they use the page cache", batch.shard.path)
            self._cached = True
        return self._scope.hold(Future._abandon, submit_rows, batch.file, batch.reads, False)

    def is_full(self) -> bool:
        """Whether another batch would have to wait."""
        while self._flying and self._flying[0].future.done():
            self._retire()
        return len(self._flying) >= _BATCHES or sum(batch.staged_bytes for batch in self._flying) >= _STAGED_BYTES

    def flush(self) -> None:
        """Start all that has been asked for."""
        if self._filling is not None:
            while self.is_full():
                self._retire()
            self._filling.future = self._submit(self._filling)
            self._flying.append(self._filling)
            self._filling = None

    def _retire(self) -> None:
        batch = self._flying[0]
        if sum(batch.future.result()) != batch.nbytes:
            raise FormatError(f"cannot read {batch.shard.path}: it was truncated during the load")
        batch.shard.require_unchanged(batch.file)
        for step in batch.afterwards:
            step()
        self._flying.popleft()
        self._scope.keep(batch.future)
        following = self._flying[0] if self._flying else self._filling
        if batch.file is not batch.shard.file and (following is None or following.file is not batch.file):
            self._scope.end(batch.file)
        self._retired += 1
        self.done_bytes += batch.nbytes - batch.gap_bytes
        if self._report:
            self._report(self.done_bytes)

    def mark(self) -> int:
        """For wait(): all that has been asked for so far."""
        return self._retired + len(self._flying) + (self._filling is not None)

    def wait(self, mark: int) -> None:
        self.flush()
        while self._retired < mark:
            self._retire()

    def finish(self) -> None:
        self.wait(self.mark())
