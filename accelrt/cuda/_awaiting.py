"""Wait for events in asyncio.

The driver's own wait spins, and would take a core for each event. So one thread asks after all of them in turn.
"""

import asyncio
import threading
import time
from concurrent.futures import Future

from accelrt.cuda._event import Event

_PAUSE_SECONDS = 50e-6
_LONGEST_PAUSE_SECONDS = 1e-3
_PAUSE_SHARE = 0.01  # of the time that the newest wait has taken so far

_lock = threading.Condition()
_round = threading.Lock()  # a round holds its events until it ends, also those whose tasks it has woken
_pending: dict["Future[None]", Event] = {}
_watcher: threading.Thread | None = None
_latest_start = 0.0


async def wait(event: Event) -> None:
    global _watcher, _latest_start
    if event.query():
        return
    future: Future[None] = Future()
    with _lock:
        if _watcher is None or not _watcher.is_alive():
            _watcher = threading.Thread(target=_watch, name="accelrt events", daemon=True)
            _watcher.start()
        _pending[future], _latest_start = event, time.monotonic()
        _lock.notify()
    await asyncio.wrap_future(future)


def _settle(future: "Future[None]", event: Event) -> None:
    failure = None
    try:
        if not (future.cancelled() or event.query()):
            return
    except Exception as error:
        failure = error.with_traceback(None)
    with _lock:
        del _pending[future]
    if future.set_running_or_notify_cancel():
        future.set_exception(failure) if failure else future.set_result(None)


def _ask_after_all() -> None:
    with _lock:
        waits = list(_pending.items())
    for future, event in waits:
        _settle(future, event)


def release_finished() -> None:
    """Once this returns, no event is held here for a wait that has ended."""
    if _watcher is not None and _watcher.is_alive():  # after a fork it is not, and may have left the locks taken
        with _round:
            _ask_after_all()


def _watch() -> None:
    while True:
        with _lock:
            _lock.wait_for(lambda: _pending)
        with _round:
            _ask_after_all()
        time.sleep(min(_PAUSE_SECONDS + _PAUSE_SHARE * (time.monotonic() - _latest_start), _LONGEST_PAUSE_SECONDS))
