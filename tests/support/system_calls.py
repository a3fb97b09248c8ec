"""Stop an operation at each of its steps in turn: by an interrupt, by a failed system call, or by a kill."""

import concurrent.futures
import ctypes
import itertools
import os
import signal
import sys
from pathlib import Path

import pytest
from support import ROOT, compile_library, run, sanitized

_TRACED = str(ROOT / "accelrt"), os.path.dirname(concurrent.futures.__file__)


@pytest.fixture(scope="session")
def run_with_faults(tmp_path_factory):
    """Calls a function of a test module in a new process, in a new folder, with system_calls.c in place."""
    if sanitized:
        pytest.skip("a sanitizer has its own versions of these calls")
    source = Path(__file__).with_suffix(".c").read_text()
    library = compile_library(source, tmp_path_factory.mktemp("faults") / "system_calls.so", "-ldl")

    def run_there(function, *arguments):
        code = f"from {function.__module__} import {function.__name__} as function; function(*{arguments!r})"
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code]  # of a fork beside threads
        done = run(command, cwd=tmp_path_factory.mktemp("faults"), env={"LD_PRELOAD": library})
        assert done.stderr == ""

    return run_there


def _variable(kind, name):
    return kind.in_dll(ctypes.CDLL(None), name)


def pose_as(*lacks):
    """Any of "no_tmpfile", "no_links", "no_locks" and "no_folder_sync"."""
    for name in lacks:
        _variable(ctypes.c_int, name).value = 1


def descriptors():
    """What each refers to. The listing's own is gone by the time it is looked at."""
    paths = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    return {path: os.readlink(path) for path in paths if os.path.lexists(path)}


def at_line(number, operation, handler):
    """Call the handler, as a signal would, at that line of accelrt's Python. Returns whether there was such a line."""
    lines = itertools.count(1)

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(_TRACED):
            return None
        if event == "line" and next(lines) == number:
            handler()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        operation()
    finally:
        sys.settrace(previous)
    return next(lines) > number


def interrupt():
    raise KeyboardInterrupt


def interrupted(number, operation):
    """Each of these three returns whether the operation had that many steps, and what it raised."""
    try:
        return at_line(number, operation, interrupt), None
    except KeyboardInterrupt as error:
        return True, error  # whose traceback keeps every frame alive, as at a prompt


def failed(number, operation):
    countdown, error = _variable(ctypes.c_long, "countdown"), None
    countdown.value = number
    try:
        operation()
    except OSError as failure:
        error = failure
    left, countdown.value = countdown.value, -1
    return left <= 0, error


def killed(number, operation):
    if not (child := os.fork()):
        _variable(ctypes.c_int, "kills").value = 1
        try:
            os._exit(failed(number, operation)[1] is not None)
        finally:
            os._exit(2)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0, status or None


STOPS = {"interrupted": interrupted, "failed": failed, "killed": killed}
