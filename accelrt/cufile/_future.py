"""The future of a submitted transfer."""

import concurrent.futures
import sys
import threading
import time
from concurrent.futures import CancelledError
from concurrent.futures._base import FINISHED, PENDING
from typing import Any, TypeVar

_T = TypeVar("_T")
_MADE_ON_NEED = {"_condition": threading.Condition, "_waiters": list, "_done_callbacks": list}


def _threads_are_greenlets() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


class Future(concurrent.futures.Future[_T]):
    """A concurrent.futures.Future that can also be aborted. cancel() succeeds only if none of it has started."""

    _state = PENDING
    _result: Any = None
    _exception: BaseException | None = None
    _requests: Any = None  # until it is done
    _results: list[object] | None = None  # of one that was cancelled

    def __init__(self) -> None:
        """The base class's lock and lists cost more than a cached read, so they are made when first used."""

    def __getattr__(self, name: str) -> object:
        if name not in _MADE_ON_NEED:
            raise AttributeError(f"'Future' object has no attribute {name!r}")
        if name == "_waiters" and self._state == PENDING and _threads_are_greenlets():
            sys.modules["gevent"].spawn(self._keep_hub_running)
        return self.__dict__.setdefault(name, _MADE_ON_NEED[name]())

    def _keep_hub_running(self) -> None:
        """gevent knows nothing of native threads, so it would take concurrent.futures.wait() for a deadlock."""
        while not self.done():
            time.sleep(1e-3)
        with self._condition:  # which the thread that completes it holds until it has told the waiters
            pass

    def _wait(self, timeout: float | None) -> float | None:
        """Wait natively, and then complete it on this thread. Returns the time that is left."""
        if (requests := self._requests) is None:
            return timeout
        if not _threads_are_greenlets():
            done = requests.wait(timeout)
        else:
            end, pause = time.monotonic() + (float("inf") if timeout is None else timeout), 1e-4
            while not (done := requests.wait(0)) and time.monotonic() < end:
                time.sleep(pause := min(2 * pause, 5e-3))
        if done:
            requests.complete()
        return None if done else 0

    def _end_as_cancelled(self, results: list[object]) -> None:
        self._results = results
        super().cancel()
        self.set_running_or_notify_cancel()

    def done(self) -> bool:
        """Whether it has finished, or been cancelled."""
        if self._state == PENDING:
            self._wait(0)
        return self._state != PENDING

    def running(self) -> bool:
        """Whether some of it has started, and it is not done."""
        requests = self._requests
        return not self.done() and requests is not None and bool(requests.started)

    def result(self, timeout: float | None = None) -> _T:
        """The byte count of the request, or the list of them. A failure has `results`, one for each request."""
        if self._state == PENDING:
            timeout = self._wait(timeout)
        if self._state == FINISHED and self._exception is None:
            return self._result  # type: ignore[no-any-return]
        try:
            return super().result(timeout)
        except CancelledError as error:
            error.results = self._results  # type: ignore[attr-defined]
            raise
        finally:
            del self  # the traceback would keep it, and it the exception

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """The first request's failure, or None."""
        return super().exception(self._wait(timeout))

    def cancel(self) -> bool:
        """Cancel it, and let go of its buffers, unless some of it has started."""
        if (requests := self._requests) is not None and requests.stop(only_unstarted=True):
            self._await_end()
        return self.cancelled()

    def abort(self) -> None:
        """Start no more of it, and return once nothing touches its buffers. Unless it has finished, it is cancelled."""
        if (requests := self._requests) is not None:
            requests.stop(only_unstarted=False)
        self._await_end()

    def _await_end(self) -> None:
        try:
            self.exception()
        except CancelledError:
            return
