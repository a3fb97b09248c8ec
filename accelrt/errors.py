"""The exceptions that accelrt raises. Failures of the operating system are plain OSError."""

TYPE_CHECKING = False  # importing typing would cost more than the rest of accelrt
if TYPE_CHECKING:
    from typing import Any

    from numpy.typing import NDArray


class Error(RuntimeError):
    """The base of accelrt's own exceptions."""


class LibraryUnavailable(Error):
    """A vendor library could not be loaded.

    `library` is its name, and `attempts` holds a (candidate, reason) pair for each place tried.
    """

    def __init__(self, library: str, attempts: list[tuple[str, str]], advice: str = "") -> None:
        super().__init__(library, attempts, advice)
        self.library = library
        self.attempts = list(attempts)
        self.advice = advice

    def __str__(self) -> str:
        tried = "".join(f"\n  {place}: {reason.removeprefix(f'{place}: ')}." for place, reason in self.attempts)
        return f"cannot load the {self.library} library. Tried:{tried}\n{self.advice}".rstrip()


class LibraryForbidden(Error):
    """The driver-only policy forbids the library named by `library`."""

    def __init__(self, library: str) -> None:
        super().__init__(library)
        self.library = library

    def __str__(self) -> str:
        return (
            f"the {self.library} library is forbidden by the driver-only policy "
            "(ACCELRT_DRIVER_ONLY, or accelrt.set_driver_only)"
        )


class Unsupported(Error):
    """The loaded library, or this machine, cannot do what was asked."""


class Closed(Error):
    """An object was used after close()."""


class Busy(Error):
    """An object is in a use that excludes this one, and waiting for it could never end."""


class ForkError(Error):
    """A forked child used a runtime that its parent had initialised."""


class VendorError(Error):
    """A vendor call failed: `function` returned `code`, which the vendor calls `name`."""

    def __init__(self, function: str, code: int, name: str, detail: str = "") -> None:
        super().__init__(function, code, name, detail)
        self.function = function
        self.code = code
        self.name = name
        self.detail = detail

    def __str__(self) -> str:
        summary = f"{self.function} failed with {self.name} ({self.code})"
        return f"{summary}: {self.detail}" if self.detail else summary


class CudaError(VendorError):
    """A call into the CUDA driver failed."""


class CufileError(VendorError):
    """A call into cuFile failed."""


class CublasError(VendorError):
    """A call into cuBLAS or cuBLASLt failed."""


class CudnnError(VendorError):
    """A call into cuDNN failed."""


class NvrtcError(VendorError):
    """A call into NVRTC failed."""


class NeuronError(VendorError):
    """A call into the Neuron runtime failed."""


class NumericalError(NeuronError):
    """A Neuron model ran to its end and made a NaN. `outputs` holds its results, as NumPy arrays by name."""

    outputs: dict[str, "NDArray[Any]"] | None = None


class CompileError(NvrtcError):
    """NVRTC refused the source or an option. `log` holds what the compiler said."""

    @property
    def log(self) -> str:
        """The compiler's messages."""
        return self.detail


class FormatError(Error, ValueError):
    """A NEFF or a checkpoint's file is damaged, foreign or past a limit."""


class MismatchError(Error, ValueError):
    """A checkpoint does not fit what it was to be loaded into. `missing` and `unexpected` hold the names."""

    def __init__(self, message: str, missing: list[str], unexpected: list[str]) -> None:
        super().__init__(message, missing, unexpected)
        self.missing = missing
        self.unexpected = unexpected

    def __str__(self) -> str:
        return str(self.args[0])
