"""The simulator's C libraries, and the part of their interface that is for Python."""

import ctypes
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_long, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

DescribeKernel = CFUNCTYPE(c_int, c_void_p, c_size_t, c_char_p, POINTER(c_int), c_int)
RunKernel = CFUNCTYPE(c_int, c_char_p, POINTER(c_uint), c_void_p)
DescribeModel = CFUNCTYPE(c_long, c_void_p, c_void_p, c_size_t)
RunModel = CFUNCTYPE(c_int, c_long, POINTER(c_void_p))
_Report = CFUNCTYPE(None, c_char_p, c_long)


class Settings(ctypes.Structure):
    """sim_settings in sim.h."""

    _fields_ = (
        *((name, c_long) for name in ("devices", "transfer_limit", "nrt_minor", "nrt_cores", "nrt_family")),
        ("describe_kernel", DescribeKernel),
        ("run_kernel", RunKernel),
        ("describe_model", DescribeModel),
        ("run_model", RunModel),
    )


def path_of(name: str) -> str:
    return str(Path(__file__).with_name("lib") / f"{name}{sysconfig.get_config_var('EXT_SUFFIX')}")


@cache
def core() -> ctypes.CDLL:
    library = ctypes.CDLL(path_of("core"), ctypes.RTLD_GLOBAL)
    library.sim_add_rule.argtypes = (c_char_p, c_bool, c_int, c_long, c_long, c_long, c_bool)
    library.sim_waiting.restype = c_long
    library.sim_failed.restype = library.sim_violations.restype = c_char_p
    library.sim_bytes_from.argtypes, library.sim_bytes_from.restype = (c_void_p,), c_size_t
    library.sim_device_bytes.argtypes, library.sim_device_bytes.restype = (c_void_p, c_size_t), c_void_p
    return library


@contextmanager
def locked() -> Iterator[ctypes.CDLL]:
    core().sim_lock()
    try:
        yield core()
    finally:
        core().sim_unlock()


def table(function: str) -> dict[str, int]:
    rows: dict[str, int] = {}
    with locked() as library:
        getattr(library, function)(_Report(lambda name, count: rows.update({name.decode(): count})))
    return rows


def array_at(address: int, nbytes: int, dtype: str) -> Any:
    """A NumPy array over host memory that the simulator owns."""
    import numpy

    from accelrt._core.dtypes import itemsize, to_numpy

    memory = memoryview((ctypes.c_char * nbytes).from_address(address))
    return numpy.frombuffer(memory, to_numpy(dtype), nbytes // itemsize(dtype))
