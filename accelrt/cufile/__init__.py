"""File I/O into and out of any array: by cuFile (GPUDirect Storage) where it serves, else by system calls."""

from accelrt._core.loader import load as _load
from accelrt._core.status import status_name as _status_name
from accelrt.cufile._driver import driver_close, driver_open
from accelrt.cufile._file import File
from accelrt.cufile._future import Future
from accelrt.cufile._host import nvidia_fs_loaded
from accelrt.cufile._limits import thread_count
from accelrt.cufile._queue import Queue, default_queue
from accelrt.cufile._registry import Registration, register

__all__ = [
    "File",
    "Future",
    "Queue",
    "Registration",
    "default_queue",
    "driver_close",
    "driver_open",
    "error_name",
    "nvidia_fs_loaded",
    "register",
    "thread_count",
    "version",
]


def version() -> tuple[int, ...]:
    """cuFile's (major, minor). It needs no device."""
    return _load("cufile").version


def error_name(code: int) -> str:
    """The name of a cuFile code, such as "CU_FILE_INVALID_VALUE" for 5022 or -5022."""
    return _status_name("cufile", abs(code))
