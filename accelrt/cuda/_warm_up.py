"""cuda.warm_up. Each library whose entry has `warms_up` does its part in its own module `_first_use`."""

from importlib import import_module

from accelrt import cuda
from accelrt._core.libraries import LIBRARIES
from accelrt._core.loader import is_available


def ones(shape: tuple[int, ...], dtype: str, stream: cuda.Stream) -> cuda.Array:
    array = cuda.empty(shape, dtype, stream.device)
    array.fill_async(1, stream)
    return array


def warm_up(device: int | cuda.Device = 0) -> None:
    """Do now whatever a first Blas, linear layer or Dnn on that device would do, and wait for it.

    Making a library's handle may wait for the whole device, which no capture mode excuses. The handles that this makes
    are kept for the next Blas and the next Dnn. A library that is missing or forbidden is passed over.
    """
    with cuda.Stream(device) as stream:
        for name, entry in LIBRARIES.items():
            if entry.warms_up and is_available(name):
                import_module(f"accelrt.{entry.package}._first_use").run(stream)
