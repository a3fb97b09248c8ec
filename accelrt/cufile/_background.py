"""The threads on which submitted transfers wait for their streams and complete their futures."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from accelrt._core.pool import thread_count


@cache
def executor() -> ThreadPoolExecutor:
    """The interpreter waits for it at exit, so a submitted write is never lost."""
    return ThreadPoolExecutor(max(thread_count(), 4), "accelrt-io")


def retire() -> None:
    """Wait until the threads have ended. A later transfer starts new ones."""
    old = executor()
    executor.cache_clear()
    old.shutdown()


os.register_at_fork(after_in_child=executor.cache_clear)
