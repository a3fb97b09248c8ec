"""The one lock around first-time work: loading, initialising and filling caches. Hot calls never take it."""

import os
from _thread import RLock

_lock = RLock()


def setup_lock() -> RLock:
    return _lock


def _renew() -> None:
    # The thread that held it at the fork does not exist in the child.
    global _lock
    _lock = RLock()


os.register_at_fork(after_in_child=_renew)
