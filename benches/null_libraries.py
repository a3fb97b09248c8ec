"""Build the libraries whose calls return at once, and the Cython modules that benchmarks compare with."""

import ctypes
import importlib
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import accelrt
from tools import abi

ROOT = Path(__file__).resolve().parent.parent
NATIVE = ROOT / "benches" / "native"
BUILD = ROOT / "build" / "benches"
SONAMES = {name: abi.LIBRARIES[name].sonames[0] for name in ("cuda", "cufile", "cublas", "cublaslt", "nrt")}
# Peers resolve these as well, and never call them here.
PEER_SYMBOLS = ROOT / "accelrt" / "testing" / "native" / "cuda"


def install(libraries=tuple(SONAMES)):
    """Load them, so that accelrt and each peer find them in the process."""
    BUILD.mkdir(parents=True, exist_ok=True)
    names = {function.name for library in abi.read_libraries() for function in library.functions}
    names |= {name for source in PEER_SYMBOLS.glob("*.c") for name in re.findall(r"\bcu[A-Z]\w+", source.read_text())}
    rest = BUILD / "rest.c"
    rest.write_text("".join(f"__attribute__((weak)) long {name}(void) {{ return 0; }}\n" for name in sorted(names)))
    for name in libraries:
        soname = SONAMES[name]
        flags = [
            "-O2",
            "-shared",
            "-fPIC",
            "-Wl,-Bsymbolic-functions",
            f"-Wl,-soname,{soname}",
            f"-I{ROOT / 'include'}",
        ]
        subprocess.run(["cc", *flags, NATIVE / "null_vendor.c", rest, "-ldl", "-o", BUILD / soname], check=True)
        os.environ[f"ACCELRT_LIB_{name.upper()}"] = str(BUILD / soname)
        accelrt.load(name)


def install_for_torch():
    """The simulator's stand-in for the CUDA runtime forwards to whichever driver it finds."""
    from accelrt.testing import _native

    install(["cuda"])  # torch links to the real ones of the rest
    ctypes.CDLL(accelrt.load("cuda").path, ctypes.RTLD_GLOBAL)
    _native.core()
    ctypes.CDLL(_native.path_of("cudart"), ctypes.RTLD_GLOBAL)
    os.environ["TRITON_LIBCUDA_PATH"] = str(BUILD)


@cache
def library(name):
    return ctypes.CDLL(accelrt.load(name).path)


def address(name, function):
    return ctypes.cast(getattr(library(name), function), ctypes.c_void_p).value


def setting(name, variable):
    return ctypes.c_int.in_dll(library(name), variable)


@cache
def compiled(name, *include_dirs):
    from Cython.Build import cythonize
    from setuptools import Distribution, Extension

    extension = Extension(name, [str(NATIVE / f"{name}.pyx")], include_dirs=[*include_dirs], extra_compile_args=["-O2"])
    directives = {"language_level": 3, "binding": False, "freethreading_compatible": True}
    modules = cythonize(extension, build_dir=str(BUILD), compiler_directives=directives, quiet=True)
    command = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = str(BUILD)
    command.ensure_finalized()
    command.run()
    sys.path.append(str(BUILD))
    return importlib.import_module(name)
