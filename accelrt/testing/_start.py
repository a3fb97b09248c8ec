"""Put the simulator in place of the vendors' libraries."""

import ctypes
import os
from collections.abc import Iterable

from accelrt._core import loader
from accelrt._core.libraries import LIBRARIES as ENTRIES
from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Error
from accelrt.testing import _native
from accelrt.testing._simulator import LIBRARIES, Simulator

_DEVICE_LIMIT = 16
_GPU_LIBRARIES = {"cuda", *(name for name in LIBRARIES if ENTRIES[name].toolkit_name)}
_CUDA_ERROR_NOT_INITIALIZED = 3

_running: Simulator | None = None


def _real_library(name: str) -> str | None:
    """The path of the vendor's own library, if that is what accelrt has or would take."""
    from accelrt import _dl as dl
    from accelrt._core import search

    handle = loader.loaded[name]._handle if name in loader.loaded else search.in_process(name)
    if not handle:
        return None
    path = dl.library_path(handle)
    return None if os.path.exists(path) and os.path.samefile(path, _native.path_of(name)) else path


def _is_unused(name: str, path: str) -> bool:
    """Whether the library is loaded and nothing more, which is how importing torch leaves it."""
    try:
        library = ctypes.CDLL(path, os.RTLD_NOLOAD)
        if name == "cuda":
            return bool(library.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == _CUDA_ERROR_NOT_INITIALIZED)
        return name == "cufile" and library.cuFileUseCount() == 0
    except (AttributeError, OSError):
        return False


def _refuse_real(names: set[str], torch: bool) -> None:
    # Whatever is not simulated would find the real driver, and hand it the simulator's pointers.
    driver_is_shared = torch or ("cuda" in names and not names >= _GPU_LIBRARIES)
    # Those that compute can have done nothing without a driver, so real ones are simply replaced.
    for name in sorted(name for name in {"cuda", *names} if not ENTRIES[name].computes):
        path = _real_library(name)
        must_stay = name == "cuda" and (driver_is_shared or name in loader.loaded)
        if path and (must_stay or not _is_unused(name, path)):
            raise Error(f"the simulator cannot start: the {name} library {path} is already loaded in this process")


def start(libraries: Iterable[str] = LIBRARIES, *, devices: int | None = None, torch: bool = False) -> Simulator:
    """Put the simulator in place of those libraries, for the rest of the process. Calling it again is harmless.

    It has two CUDA devices unless the first call says otherwise. It refuses to start once a real driver is in use.
    With `torch=True`, before `import torch`, torch's CUDA tensors, streams and copies run on it too; its kernels raise.
    Triton can then launch on it as well.
    """
    global _running
    from accelrt import _dl as dl
    from accelrt.testing import _torch

    names = [libraries] if isinstance(libraries, str) else list(libraries)
    if unknown := [name for name in names if name not in LIBRARIES]:
        raise ValueError(f"libraries must be among {', '.join(LIBRARIES)}, not {unknown}")
    names += [name for name in LIBRARIES if ENTRIES[name].simulated_with in names]
    if devices is not None and not 0 <= devices <= _DEVICE_LIMIT:
        raise ValueError(f"devices must be from 0 to {_DEVICE_LIMIT}, not {devices}")
    if torch and "cuda" not in names:
        raise ValueError("libraries must include cuda with torch=True")
    with setup_lock():
        if torch:
            _torch.check()
        _refuse_real(set(names), torch)
        if _running is None:
            _running = Simulator(2 if devices is None else devices)
        elif devices not in (None, _running._settings.devices):
            raise Error(f"the simulator is already running with {_running._settings.devices} devices")
        for name in names:
            if name not in loader.loaded or not loader.loaded[name].simulated:
                loader.adopt(name, dl.open_library(_native.path_of(name)), [])
        if torch:
            _torch.install()
        return _running
