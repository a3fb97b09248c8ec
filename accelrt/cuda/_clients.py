"""Ask the other CUDA libraries of this process which stream they are on. None is imported or initialised for it."""

import sys
from contextlib import suppress


def current_streams(device: int) -> list[object]:
    """torch's and CuPy's on this thread, for those that are in use."""
    streams = []
    with suppress(KeyError, AttributeError):  # not imported, or only halfway
        if (torch := sys.modules["torch"]).cuda.is_initialized():
            streams.append(torch.cuda.current_stream(device))
    with suppress(KeyError, AttributeError, TypeError):  # an older CuPy cannot be asked about a device
        streams.append(sys.modules["cupy"].cuda.get_current_stream(device))
    return streams
