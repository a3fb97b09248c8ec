"""Tell whether a read is better made past the page cache."""

from itertools import accumulate
from random import Random

from accelrt._io.engines.system_calls import is_uncached

_SAMPLES = 8

# Looking at a page brings it in, so the same places would look cached the second time.
_random = Random()


def is_mostly_uncached(descriptor: int, stretches: list[tuple[int, int]]) -> bool:
    """Judged from a few bytes of these (offset, size). It is False where the file system will not say."""
    ends = list(accumulate(size for _, size in stretches))
    samples = _random.choices(stretches, cum_weights=ends, k=_SAMPLES)
    uncached = sum(is_uncached(descriptor, offset + _random.randrange(size)) for offset, size in samples)
    return uncached > _SAMPLES // 2
