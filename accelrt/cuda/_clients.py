"""Ask the other CUDA libraries of this process which stream they are on. None is imported or initialised for it."""

import sys


def _torch_streams(device: int) -> list[object]:
    try:
        torch = sys.modules["torch"]
        return [torch.cuda.current_stream(device)] if torch.cuda.is_initialized() else []
    except (KeyError, AttributeError):  # not imported, or only halfway
        return []


def _cupy_streams(device: int) -> list[object]:
    try:
        return [sys.modules["cupy"].cuda.get_current_stream(device)]
    except (KeyError, AttributeError, TypeError):  # an older CuPy cannot be asked about a device
        return []


def current_streams(device: int) -> list[object]:
    """torch's and CuPy's on this thread, for those that are in use."""
    return [*_torch_streams(device), *_cupy_streams(device)]


def keeps_its_handle(stream: object) -> bool:
    """False for torch's and CuPy's ExternalStream, whose owner may destroy the handle at any time."""
    # torch.cuda.current_stream gives one back as a plain Stream, whose id is then the handle.
    is_external_in_torch = getattr(stream, "stream_id", None) == getattr(stream, "cuda_stream", 0)
    return not is_external_in_torch and type(stream).__name__ != "ExternalStream"
