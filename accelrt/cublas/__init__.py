"""cuBLAS: matrix products on a stream, row-major as in NumPy."""

from accelrt._core.loader import load as _load
from accelrt._core.precision import Math
from accelrt._core.versions import runtime_version as _runtime_version
from accelrt.cublas._blas import Blas

__all__ = ["Blas", "Math", "runtime_version", "version"]


def version() -> tuple[int, ...]:
    """cuBLAS's (major, minor, patch). It needs no device."""
    return _load("cublas").version


def runtime_version() -> tuple[int, ...]:
    """The (major, minor) of the CUDA runtime that cuBLAS was built with. It needs no device."""
    _load("cublas")
    return _runtime_version("cublas")
