"""Put a stand-in for the CUDA runtime where torch will find it first, and the driver where Triton will."""

import ctypes
import importlib.util
import os
import re
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from accelrt.errors import Error
from accelrt.testing import _native


def _obstacle() -> str | None:
    if sys.modules.get("torch") is not None:
        return "torch is already imported. Call testing.start(torch=True) before `import torch`"
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return "torch is not installed. Install its build for CUDA 13"
    facts = Path(spec.origin).with_name("version.py").read_text(encoding="utf-8")
    version = re.search(r"^cuda\b.*= ['\"](\d+)", facts, re.MULTILINE)
    if version is None:
        return "this build of torch has no CUDA support. Install its build for CUDA 13"
    if version[1] != "13":
        return f"this build of torch is for CUDA {version[1]}. Install its build for CUDA 13"
    if hasattr(ctypes.CDLL(None), "cudaMalloc"):
        return "the real CUDA runtime is already loaded. Call testing.start(torch=True) before whatever loads it"
    return None


def check() -> None:
    """Raise unless torch will take the stand-in."""
    if not install.cache_info().currsize and (obstacle := _obstacle()):
        raise Error(f"torch cannot run on the simulator: {obstacle}")


@cache
def install() -> None:
    """Global symbols win over those of a later library's own dependencies, so this needs no LD_PRELOAD."""
    for name in ("cuda", "cudart"):
        ctypes.CDLL(_native.path_of(name), ctypes.RTLD_GLOBAL)
    os.environ["TRITON_LIBCUDA_PATH"] = _driver_folder().name


@cache
def _driver_folder() -> TemporaryDirectory[str]:
    """Triton links its launcher to a file of this name. The folder lasts until the process ends."""
    folder = TemporaryDirectory(prefix="accelrt-")
    os.symlink(_native.path_of("cuda"), os.path.join(folder.name, "libcuda.so.1"))
    return folder
