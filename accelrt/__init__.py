"""Accelerator runtimes at the cost of a C call.

Importing opens no library, starts no thread and leaves NumPy alone.
"""

from accelrt._core.loader import Library, is_available, load, set_driver_only, versions
from accelrt.errors import (
    Busy,
    Closed,
    CublasError,
    CudaError,
    CudnnError,
    CufileError,
    Error,
    ForkError,
    FormatError,
    LibraryForbidden,
    LibraryUnavailable,
    MismatchError,
    NeuronError,
    NvrtcError,
    Unsupported,
    VendorError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from accelrt.plan import Plan
else:

    def __getattr__(name: str) -> object:
        # Loaded on first mention: those who use one library should not pay for the others.
        from importlib import import_module

        from accelrt._core.libraries import LIBRARIES

        if name == "Plan":
            return import_module("accelrt.plan").Plan
        if name in ("dcp", "neff", "safetensors", "testing", *(entry.package for entry in LIBRARIES.values())):
            return import_module(f"accelrt.{name}")
        raise AttributeError(f"module 'accelrt' has no attribute {name!r}")


__version__ = "0.1.0"

__all__ = [
    "Busy",
    "Closed",
    "CublasError",
    "CudaError",
    "CudnnError",
    "CufileError",
    "Error",
    "ForkError",
    "FormatError",
    "Library",
    "LibraryForbidden",
    "LibraryUnavailable",
    "MismatchError",
    "NeuronError",
    "NvrtcError",
    "Plan",
    "Unsupported",
    "VendorError",
    "get_include",
    "is_available",
    "load",
    "set_driver_only",
    "versions",
]


def get_include() -> str:
    """The folder of accelrt's C headers, for the include path of a downstream extension."""
    from pathlib import Path

    package = Path(__file__).parent
    installed = package / "include"
    return str(installed if installed.is_dir() else package.parent / "include")
