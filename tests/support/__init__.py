"""Helpers for the tests: child processes, compiled libraries and hand-made arrays."""

import json
import os
import resource
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from accelrt import cuda, testing
from tools import abi

ROOT = Path(__file__).resolve().parents[2]
AREAS = sorted({path.parent for path in ROOT.glob("tests/*/test_*.py")})  # a child may import its own test's module
HANG_SECONDS = 600  # a busy machine can be ten times as slow as an idle one
on_hardware = False
sanitized = "san.so" in os.environ.get("LD_PRELOAD", "")

PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np
import pytest
import accelrt
from accelrt import cublas, cublaslt, cuda, cudnn, cufile, neuron, nvrtc, safetensors, testing
"""


def run(command, *, env=None, timeout=HANG_SECONDS, status=0, **options):
    folders = [ROOT, ROOT / "tests", ROOT / "examples", *AREAS, os.environ.get("PYTHONPATH")]
    paths = os.pathsep.join(str(folder) for folder in folders if folder)
    environment = {**os.environ, "PYTHONPATH": paths, **{name: str(value) for name, value in (env or {}).items()}}
    done = subprocess.run(
        list(map(str, command)), env=environment, timeout=timeout, capture_output=True, text=True, **options
    )
    assert status is None or done.returncode == status, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_python(code, *arguments, devices=True, torch=False, **options):
    """Run code that may crash or hang. With `devices` it has the hardware, or else the simulator as `simulator`.

    With `torch` it has torch too, with CUDA. Such a test needs the marker `torch`.
    """
    start = f"simulator = testing.start(torch={torch})\n" if devices and not on_hardware else ""
    start += "import torch\n" if torch else ""
    return run([sys.executable, "-c", PRELUDE + start + textwrap.dedent(code), *arguments], **options)


def torchrun(ranks, *arguments, **options):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return run([*launcher, f"--nproc-per-node={ranks}", *arguments], env={"GLOO_SOCKET_IFNAME": "lo"}, **options)


def cap_memory(nbytes):
    """Let this process grow by no more than that."""
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + nbytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def compile_c(source, target, *flags):
    command = ["cc", "-x", "c", "-", "-x", "none", f"-I{ROOT / 'include'}", "-o", target, *flags]
    run(command, input=source, env={"LD_PRELOAD": ""})
    return target


def compile_library(source, target, *flags):
    return compile_c(source, target, "-shared", "-fPIC", *flags)


def symbols(library, *, required_only=False):
    return [
        function.name for function in abi.read_library(library).functions if not (required_only and function.optional)
    ]


def fake_library(library, target, *, returns=0, without=(), extra="", flags=(), required_only=False):
    """Each function returns one number, and writes no output. `extra` replaces any of them."""
    names = [name for name in symbols(library, required_only=required_only) if name not in without]
    lines = [f"long {name}(void) {{ return {returns}; }}" for name in names if f" {name}(" not in extra]
    return compile_library("\n".join([*lines, extra]), target, *flags)


AXPY_SIGNATURE = "float32, const float32*, float32*, int64"
AXPY_PTX = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry axpy(.param .f32 a, .param .u64 x, .param .u64 y, .param .u64 n)
{
    .reg .pred %p;
    .reg .f32 %f<3>;
    .reg .b32 %r<4>;
    .reg .b64 %d<5>;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r3, %r0, %r1, %r2;
    cvt.u64.u32 %d0, %r3;
    ld.param.u64 %d1, [n];
    setp.ge.s64 %p, %d0, %d1;
    @%p ret;
    shl.b64 %d2, %d0, 2;
    ld.param.u64 %d3, [x];
    ld.param.u64 %d4, [y];
    add.u64 %d3, %d3, %d2;
    add.u64 %d4, %d4, %d2;
    ld.param.f32 %f0, [a];
    ld.f32 %f1, [%d3];
    ld.f32 %f2, [%d4];
    fma.rn.f32 %f2, %f0, %f1, %f2;
    st.f32 [%d4], %f2;
    ret;
}
"""


def stand_in(name, signature, function):
    if not on_hardware:
        testing.start().register_kernel(name, signature, function)


def axpy_kernel():
    def axpy(grid, block, a, x, y, n):
        n = min(n, grid[0] * block[0])
        if n:
            y[:n] += np.float32(a) * x[:n]

    stand_in("axpy", AXPY_SIGNATURE, axpy)
    return cuda.Kernel(AXPY_PTX, "axpy", AXPY_SIGNATURE)


def add_neff(dtype="float32"):
    """sum = x + y"""
    neff = testing.make_neff({"x": ((2, 3), dtype), "y": ((2, 3), dtype)}, {"sum": ((2, 3), dtype)})
    testing.start().register_model(neff, lambda inputs: {"sum": inputs["x"] + inputs["y"]})
    return neff


def save_file(tensors, path):
    """Write NumPy arrays of numbers as a safetensors file."""
    header, end = {}, 0
    for name, array in tensors.items():
        code = f"{array.dtype.kind.upper()}{array.itemsize * 8}"
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": [end, (end := end + array.nbytes)]}
    Path(path).write_bytes(safetensors_content(header, b"".join(array.tobytes() for array in tensors.values())))


def safetensors_content(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def filled(shape, value, dtype="float32"):
    return cuda.to_device(np.full(shape, value, dtype))


class Interface:
    """Another library's array that has only the CUDA Array Interface."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, "stream": None, **changes}


def strided(array, view):
    """The device array as `view`, a function such as lambda x: x.T, makes of a NumPy one."""
    model = np.empty(array.shape, array.dtype)
    part = view(model)
    address = array.ptr + part.ctypes.data - model.ctypes.data
    return Interface(array, shape=part.shape, strides=part.strides, data=(address, False))


class Method:
    """Another library's array that has only __dlpack__, as CuPy's does."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
