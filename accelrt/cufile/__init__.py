"""File I/O into and out of any array: by cuFile (GPUDirect Storage) where it serves, else by system calls."""

from accelrt._core.loader import load as _load
from accelrt._core.status import status_name as _status_name
from accelrt._io import devices as _io_devices
from accelrt._io.file import File
from accelrt._io.future import Future
from accelrt._io.queue import Queue, default_queue
from accelrt._io.threads import thread_count
from accelrt.cufile._host import nvidia_fs_loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from accelrt.cufile._driver import driver_close, driver_open
    from accelrt.cufile._registry import Registration, register
else:

    def __getattr__(name: str) -> object:
        # These need accelrt.cuda, which host I/O does without.
        if name in ("driver_close", "driver_open"):
            from accelrt.cufile import _driver as module
        elif name in ("Registration", "register"):
            from accelrt.cufile import _registry as module
        else:
            raise AttributeError(f"module 'accelrt.cufile' has no attribute {name!r}")
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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


def _cuda_devices() -> _io_devices.Devices:
    from accelrt.cufile._devices import CudaDevices

    return CudaDevices()


_io_devices.provide(_cuda_devices)
