"""cuDNN: convolution, pooling and recurrent networks, each prepared once and run many times."""

from accelrt._core.loader import load as _load
from accelrt._core.precision import Math
from accelrt._core.versions import runtime_version as _runtime_version
from accelrt.cudnn._conv import Conv2d
from accelrt.cudnn._dnn import Dnn
from accelrt.cudnn._pool import Pool2d
from accelrt.cudnn._rnn import Rnn

__all__ = ["Conv2d", "Dnn", "Math", "Pool2d", "Rnn", "runtime_version", "version"]


def version() -> tuple[int, ...]:
    """cuDNN's (major, minor, patch). It needs no device."""
    return _load("cudnn").version


def runtime_version() -> tuple[int, ...]:
    """The (major, minor) of the CUDA runtime that cuDNN was built with: its file name is the same for all."""
    _load("cudnn")
    return _runtime_version("cudnn")
