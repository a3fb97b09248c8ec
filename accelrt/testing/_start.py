"""Put the simulator in place of the vendors' libraries."""

import os
from collections.abc import Iterable

from accelrt._core import loader
from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Error
from accelrt.testing import _native
from accelrt.testing._simulator import LIBRARIES, Simulator

_DEVICE_LIMIT = 16

_running: Simulator | None = None


def _refuse_real(name: str) -> None:
    from accelrt._core import dl, search

    handle = loader.loaded[name]._handle if name in loader.loaded else search.in_process(name)
    if handle and not os.path.samefile(path := dl.library_path(handle), _native.path_of(name)):
        raise Error(f"the simulator cannot start: the {name} library {path} is already loaded in this process")


def start(libraries: Iterable[str] = LIBRARIES, *, devices: int | None = None) -> Simulator:
    """Put the simulator in place of those libraries, for the rest of the process. Calling it again is harmless.

    It has two CUDA devices unless the first call says otherwise. It refuses to start once a real driver is loaded.
    """
    global _running
    from accelrt._core import dl

    names = [libraries] if isinstance(libraries, str) else list(libraries)
    if unknown := [name for name in names if name not in LIBRARIES]:
        raise ValueError(f"libraries must be among {', '.join(LIBRARIES)}, not {unknown}")
    if devices is not None and not 0 <= devices <= _DEVICE_LIMIT:
        raise ValueError(f"devices must be from 0 to {_DEVICE_LIMIT}, not {devices}")
    with setup_lock():
        # cuBLAS and cuDNN can have done nothing without a driver, so real ones are simply replaced.
        for name in {"cuda", *names} - {"cublas", "cudnn"}:
            _refuse_real(name)
        if _running is None:
            _running = Simulator(2 if devices is None else devices)
        elif devices not in (None, _running._settings.devices):
            raise Error(f"the simulator is already running with {_running._settings.devices} devices")
        for name in names:
            if name not in loader.loaded or not loader.loaded[name].simulated:
                loader.adopt(name, dl.open_library(_native.path_of(name)), [])
        return _running
