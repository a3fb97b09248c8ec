"""Run a benchmark's work on threads, so that a failure or Ctrl-C ends it."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A signal does not wake the main thread if it comes just before that sleeps, or if another thread takes it.
_SIGNAL_CHECK_SECONDS = 0.1


def on_each(
    pool: ThreadPoolExecutor, work: Callable[[Item], Result], items: Iterable[Item], stop: Callable[[], None]
) -> list[Result]:
    """The results, in no order. Before it raises it calls `stop`, which must make the other threads return."""
    results: list[Result] = []
    try:
        running = {pool.submit(work, item) for item in items}
        while running:
            done, running = wait(running, _SIGNAL_CHECK_SECONDS, FIRST_EXCEPTION)
            results += [future.result() for future in done]
    except BaseException:
        stop()
        raise
    return results
