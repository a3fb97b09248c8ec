"""Tell whether a read is better made past the page cache."""

import os
from itertools import accumulate
from random import Random

_SAMPLES = 8

# Looking at a page brings it in, so the same places would look cached the second time.
_random = Random()


def is_mostly_uncached(descriptor: int, stretches: list[tuple[int, int]]) -> bool:
    """Judged from a few bytes of these (offset, size). It is False where the file system will not say."""
    ends = list(accumulate(size for _, size in stretches))
    uncached = 0
    for offset, size in _random.choices(stretches, cum_weights=ends, k=_SAMPLES):
        try:
            os.preadv(descriptor, [bytearray(1)], offset + _random.randrange(size), os.RWF_NOWAIT)
        except BlockingIOError:
            uncached += 1
        except OSError:
            return False
    return uncached > _SAMPLES // 2
