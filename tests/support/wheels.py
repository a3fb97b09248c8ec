"""Find NVIDIA's libraries and headers in the installed wheels."""

import re
import site
from pathlib import Path

import pytest
from support import run

from accelrt._core.libraries import LIBRARIES
from tools import abi


def in_wheels(pattern):
    return [path for folder in site.getsitepackages() for path in Path(folder).glob(f"nvidia/*/{pattern}")]


def wheel_library(name):
    """The library's file, of whichever CUDA is installed."""
    files = [path for soname in LIBRARIES[name].sonames for path in in_wheels(f"lib/{soname}")]
    return files[0] if files else pytest.skip(f"needs NVIDIA's wheel of {name}")


def include_flags(name):
    if not all(in_wheels(f"include/{header}") for header in (LIBRARIES[name].headers[-1], "cuda.h")):
        pytest.skip("needs NVIDIA's wheels")
    return [f"-I{folder}" for folder in in_wheels("include")]


def missing_symbols(name, file):
    exported = set(re.findall(r" [TWi] (\w+)", run(["nm", "-D", "--defined-only", file]).stdout))
    return [function.name for function in abi.read_library(name).functions if function.name not in exported]
