"""The simulator's C libraries, and the part of their interface that is for Python."""

import ctypes
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_long, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from accelrt.errors import Unsupported

PARAMETER_LIMIT = 512
SLOT_BYTES = 16


class Variable(ctypes.Structure):
    """sim_variable in sim.h."""

    _fields_ = (("name", c_char_p), ("address", c_void_p), ("size", c_size_t), ("initial", c_void_p))


class Module(ctypes.Structure):
    """sim_module in sim.h."""

    _fields_ = (("image", c_void_p), ("size", c_size_t), ("variables", POINTER(Variable)), ("count", c_size_t))


class KernelFacts(ctypes.Structure):
    """sim_kernel_facts in sim.h."""

    _fields_ = (
        ("count", c_int),
        *((name, c_int * PARAMETER_LIMIT) for name in ("offsets", "sizes")),
        *((name, c_int) for name in ("static_shared", "max_threads", "max_cluster", "needs_cluster")),
        *((name, c_int * 3) for name in ("block", "cluster")),
    )


class LaunchConfig(ctypes.Structure):
    """sim_launch_config in sim.h."""

    _fields_ = (
        ("dimensions", c_uint * 7),
        ("cluster", c_uint * 3),
        *((name, c_uint) for name in ("cluster_policy", "cooperative", "programmatic")),
    )


_LAUNCH = (c_char_p, POINTER(KernelFacts), POINTER(LaunchConfig), c_void_p)
DescribeModule = CFUNCTYPE(c_int, POINTER(Module), c_void_p, c_size_t)
DescribeKernel = CFUNCTYPE(c_int, POINTER(Module), c_char_p, POINTER(KernelFacts))
RunKernel = CFUNCTYPE(c_int, POINTER(Module), *_LAUNCH)
NoteLaunch = CFUNCTYPE(None, *_LAUNCH)
DescribeModel = CFUNCTYPE(c_long, c_void_p, c_void_p, c_size_t)
RunModel = CFUNCTYPE(c_int, c_long, POINTER(c_void_p))
_Report = CFUNCTYPE(None, c_char_p, c_long)


class MissingStandIn(LookupError):
    """No host function is registered for a kernel or a NEFF."""


class KernelFault(RuntimeError):
    """A kernel that ran from its source did what would fail, or be undefined, on a device."""


class Settings(ctypes.Structure):
    """sim_settings in sim.h."""

    _fields_ = (
        *((name, c_long) for name in ("devices", "transfer_limit", "registered_aliases")),
        *((name, c_long) for name in ("cufile_version", "cufile_direct", "cufile_may_fall_back")),
        *((name, c_long) for name in ("nrt_minor", "nrt_cores", "nrt_family")),
        ("describe_module", DescribeModule),
        ("describe_kernel", DescribeKernel),
        ("run_kernel", RunKernel),
        ("note_launch", NoteLaunch),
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
    library.sim_set_image.argtypes = (c_void_p, c_char_p, c_size_t)
    library.sim_add_variable.argtypes = (c_void_p, c_char_p, c_size_t, c_char_p)
    library.sim_lend.argtypes = (c_void_p, c_size_t, c_bool)
    library.sim_failed_call.restype = library.sim_take_reason.restype = library.sim_run_compiled.restype = c_char_p
    return library


@contextmanager
def locked() -> Iterator[ctypes.CDLL]:
    core().sim_lock_for_python()
    try:
        yield core()
    finally:
        core().sim_unlock_for_python()


def table(function: str) -> dict[str, int]:
    rows: dict[str, int] = {}
    with locked() as library:
        getattr(library, function)(_Report(lambda name, count: rows.update({name.decode(): count})))
    return rows


def give_reason(code: int, error: BaseException) -> None:
    """Say why the work that is running on this thread fails with that code."""
    text = (
        str(error)
        if isinstance(error, (MissingStandIn, KernelFault, Unsupported))
        else f"its host function raised {error!r}"
    )
    with locked() as simulator:
        simulator.sim_give_reason(code, text.encode(errors="replace"))


def take_reason(library: str, code: int) -> str:
    """Why this thread's last failed call gave that code, if the simulator knows. It says so once."""
    from accelrt._core._tables import SYMBOLS

    call = (core().sim_failed_call(code) or b"").decode()
    if library != next((owner for owner, symbol, _ in SYMBOLS if symbol == call), None):
        return ""
    return str(core().sim_take_reason().decode(errors="replace"))


def array_at(address: int, nbytes: int, dtype: str) -> Any:
    """A NumPy array over host memory that the simulator owns."""
    import numpy

    from accelrt._core.dtypes import itemsize, to_numpy

    memory = memoryview((ctypes.c_char * nbytes).from_address(address))
    return numpy.frombuffer(memory, to_numpy(dtype), nbytes // itemsize(dtype))
