"""Tell whether a batch of reads is better made past the page cache."""

from itertools import accumulate
from random import Random

from accelrt._io.engines.system_calls import is_uncached
from accelrt.cufile import File

_SAMPLES = 8
# The kernel's read-ahead serves smaller loads, and smaller reads, better than direct reads would.
_DIRECT_BYTES = 4 << 20
_DIRECT_ROW_BYTES = 256 << 10
# A smaller batch may lie in what the kernel read ahead for the one before, and so look cached in a cold file.
_TELLING_BYTES = 32 << 20
_STRETCH_BYTES = 128 << 20

# Looking at a page brings it in, so the same places would look cached the second time.
_random = Random()


def is_mostly_uncached(file: File, stretches: list[tuple[int, int]]) -> bool:
    """Judged from a few bytes of these (offset, size). It is False where the file system will not say."""
    ends = list(accumulate(size for _, size in stretches))
    samples = _random.choices(stretches, cum_weights=ends, k=_SAMPLES)
    uncached = sum(is_uncached(file.fileno(), offset + _random.randrange(size)) for offset, size in samples)
    return uncached > _SAMPLES // 2


class CacheJudge:
    """For the batches of one load. If that has `load_bytes`, small batches share the verdict on a longer stretch."""

    def __init__(self, load_bytes: int) -> None:
        self._load_bytes = self._unjudged_bytes = load_bytes
        self._path: str | bytes | None = None
        self._stretch, self._is_uncached = range(0), False

    def favours_direct(self, file: File, stretches: list[tuple[int, int]], nbytes: int, rows: int) -> bool:
        remaining, self._unjudged_bytes = self._unjudged_bytes, self._unjudged_bytes - nbytes
        if max(nbytes, self._load_bytes) < _DIRECT_BYTES or nbytes < rows * _DIRECT_ROW_BYTES:
            return False
        start, _ = stretches[0]
        if nbytes < _TELLING_BYTES and file.path == self._path and start in self._stretch:
            return self._is_uncached
        size = min(remaining, _STRETCH_BYTES, file.size - start)
        if nbytes >= min(size, _TELLING_BYTES):
            return is_mostly_uncached(file, stretches)
        self._path, self._stretch = file.path, range(start, start + size)
        self._is_uncached = is_mostly_uncached(file, [(start, size)])
        return self._is_uncached
