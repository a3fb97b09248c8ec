import os
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

sys.path.insert(0, str(Path(__file__).parent))
from tools.abi import LIBRARIES
from tools.generate import CHECKED_CALLS, generate

JOBS = len(os.sched_getaffinity(0))
HEADERS = sorted(map(str, [*Path("include").rglob("*.h"), *Path("accelrt").rglob("*.h")]))
IS_SANITISED = "-fsanitize" in os.environ.get("CFLAGS", "")
# CFLAGS=-O0 builds several times as fast. The simulator's arithmetic stays optimised.
IS_DEBUG = IS_SANITISED or "-O0" in os.environ.get("CFLAGS", "")
SIMULATOR_FLAGS = [] if IS_SANITISED else ["-O3", "-g0"]
DEBUG_MACROS = [("ACCELRT_DEBUG", "1")] if IS_DEBUG else []  # see _core/invariant.pxd
GENERATED_CODE_FLAGS = ["-Wno-unused-function", "-Wno-discarded-qualifiers"]
# gcc takes 1.5x as long at -O3 as at -O2, and 0.6x at -O1. These need -O3 to inline the whole of a hot call.
HOT_MODULES = {"_io.engines.cufile", "_io.transfer", "cublas._blas", "cuda._call", "cuda._copy", "cuda._kernel"}
# These only set things up or report errors.
COLD_MODULES = {
    *("_dl", "_core.capture_mode", "_core.status", "_core.versions", "_io.engines.choice", "_io.replacement"),
    *("cuda._driver", "cuda._pin", "cudnn._dnn", "cufile._driver", "cufile._registry", "neuron._probe"),
    *("neuron._runtime", "nvrtc._compiler", "safetensors._commit"),
}

# Cython writes its own support code once, into this module, and not into each of ours.
SHARED_UTILITY = Path("accelrt/_cython_utility.c")

DIRECTIVES = {
    "language_level": 3,
    "binding": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
    "allow_none_for_extension_args": False,
    "auto_pickle": False,
    "cdivision": True,
    "annotation_typing": False,
    "freethreading_compatible": True,
}

# The simulator's folders, and each library's SONAME.
SIMULATED = {"core": "libaccelrt_sim.so", "cudart": "libaccelrt_sim_cudart.so"}
SIMULATED |= {name: entry.simulated_soname for name, entry in LIBRARIES.items() if entry.simulated_soname}


def module_name(source: Path) -> str:
    return ".".join(source.with_suffix("").parts)


def optimisation(source: Path) -> list[str]:
    name = module_name(source).removeprefix("accelrt.")
    if IS_DEBUG:
        return []
    if name in HOT_MODULES:
        return ["-g0", "-O3", "-finline-limit=800"]
    return ["-g0", "-O1" if name in COLD_MODULES else "-O2"]


def cython_module(source: Path) -> Extension:
    return Extension(
        module_name(source),
        [str(source)],
        include_dirs=["include", str(Path(CHECKED_CALLS).parent), numpy.get_include()],
        depends=[CHECKED_CALLS],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"),
            ("CYTHON_COMPRESS_STRINGS", "0"),  # or importing accelrt imports zlib
            *DEBUG_MACROS,
        ],
        extra_compile_args=[*optimisation(source), "-fno-plt", "-fvisibility=hidden", *GENERATED_CODE_FLAGS],
    )


def simulated_library(name: str, soname: str) -> Extension:
    """A plain C library, built as an extension because that needs no other build system."""
    native = Path("accelrt/testing/native")
    return Extension(
        f"accelrt.testing.lib.{name}",
        sorted(map(str, (native / name).glob("*.c"))),
        include_dirs=["include", str(native)],
        depends=HEADERS,
        define_macros=[("_GNU_SOURCE", "1")],
        extra_compile_args=[*SIMULATOR_FLAGS, "-std=gnu11", "-Wextra", "-Wno-unused-parameter"],
        extra_link_args=[f"-Wl,-soname,{soname}", "-Wl,-Bsymbolic-functions"],
        libraries=["m", "dl", "pthread"],
    )


if __name__ == "__main__":  # Cython's worker processes may import this file
    generate()
    Path("accelrt/testing/lib").mkdir(exist_ok=True)
    # The largest come first, so that no core is left with one of them at the end.
    sources = sorted(Path("accelrt").rglob("*.pyx"), key=lambda source: (-source.stat().st_size, source))
    setup(
        packages=[*find_packages(include=["accelrt", "accelrt.*"]), "accelrt.include"],
        ext_modules=[
            *cythonize(
                [cython_module(source) for source in (*sources, SHARED_UTILITY)],
                build_dir="build/cython",
                compiler_directives=DIRECTIVES,
                shared_utility_qualified_name=module_name(SHARED_UTILITY),
                shared_utility_features_disabled=["MemoryView"],
                nthreads=JOBS,
                quiet=True,
            ),
            *(simulated_library(name, soname) for name, soname in SIMULATED.items()),
        ],
        options={"build_ext": {"parallel": JOBS}},
    )
