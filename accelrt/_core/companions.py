"""Open the files that a library would otherwise look for at first use, when it is too late to fail well."""

import os
from glob import escape, glob

from accelrt import _dl as dl
from accelrt._core import elf

# libcudnn only forwards to these, and aborts the process when one is missing. Later ones need earlier ones.
_CUDNN_PARTS = ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled")
_CUDNN_CHECKS = {part: f"cudnn{part.capitalize()}VersionCheck" for part in _CUDNN_PARTS[:4]}


def open_for(name: str, path: str) -> str | None:
    """What is wrong with the companions of the library at `path`, or None."""
    folder = os.path.dirname(path)
    try:
        if name == "cudnn":
            _open_cudnn_parts(folder)
        elif name == "nvrtc":
            # NVRTC 13.0 has no rpath, and finds its builtins only if they are already in the process.
            for builtins in glob(os.path.join(escape(folder), "libnvrtc-builtins.so.*")):
                _open(builtins)
    except OSError as error:
        return f"opened, but a file that it needs cannot be used: {error}"
    return None


def _open(path: str) -> int:
    if damage := elf.truncation(path):
        raise OSError(f"{path}: {damage}")
    return dl.open_library(path)


def _open_cudnn_parts(folder: str) -> None:
    """The first Dnn calls their version checks, since those initialise the driver."""
    for part in _CUDNN_PARTS:
        soname = f"libcudnn_{part}.so.9"
        beside = os.path.join(folder, soname)
        handle = _open(beside if os.path.exists(beside) else soname)
        if part in _CUDNN_CHECKS and not dl.find_symbol(handle, _CUDNN_CHECKS[part]):
            raise OSError(f"{dl.library_path(handle)} lacks {_CUDNN_CHECKS[part]}: it is from another release of cuDNN")
