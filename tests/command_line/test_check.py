"""`accelrt check`, with faults put into the process that runs its checks."""

import json
import sys
import textwrap
from pathlib import Path
from typing import Any

import pytest
import support
from support import ROOT, fake_library, run


def check(*arguments: object, status: int, env: dict[str, object] | None = None) -> Any:
    return run([sys.executable, "-m", "accelrt", "check", *arguments], status=status, env=env)


def failures_with(fault: str, folder: Path, *arguments: object) -> dict[str, str]:
    """Run the checks on the simulator, in processes that first run `fault`. All that do not fail must be run."""
    start = "import os, sys, time\nif '_cuda_checks' in sys.orig_argv[-1]:\n"
    prelude = "from accelrt import testing\nsimulator = testing.start()\n"
    (folder / "sitecustomize.py").write_text(start + textwrap.indent(prelude + textwrap.dedent(fault), "    "))
    env: dict[str, object] = {"PYTHONPATH": f"{folder}:{ROOT}"}
    report = json.loads(check("--simulator", "--json", *arguments, status=1, env=env).stdout)
    failed = {row["name"]: row["detail"] for row in report["checks"] if row["status"] == "failed"}
    assert report["problems"] == [f"{name}: {detail}" for name, detail in failed.items()]
    assert "file, cufile route, direct" in [row["name"] for row in report["checks"]]
    return failed


def test_all_is_well_and_no_file_is_left(tmp_path: Path) -> None:
    flags = [] if support.on_hardware else ["--simulator", "--device", "1"]
    report = json.loads(check("--json", "--folder", tmp_path, *flags, status=0).stdout)
    passed = {row["name"] for row in report["checks"] if row["status"] == "passed"}
    assert passed >= {"copies", "kernel from PTX", "graph", "file, posix route"} and not list(tmp_path.iterdir())
    assert report["simulated"] != support.on_hardware and report["device"]["ordinal"] == (not support.on_hardware)


@pytest.mark.simulator
def test_the_text_names_the_simulator_and_why_a_check_is_skipped() -> None:
    lines = check("--simulator", status=0, env={"ACCELRT_DRIVER_ONLY": 1}).stdout.splitlines()
    assert "SIMULATOR" in lines[1] and ", 0 failed, " in lines[-1]
    (line,) = (line for line in lines if "convolution" in line)
    assert line.startswith("skipped") and "driver-only policy" in line


def test_with_no_device_it_says_so_and_does_not_simulate(tmp_path: Path) -> None:
    no_device = fake_library("cuda", tmp_path / "cuda.so", returns=100, extra="int accelrt_stand_in;")
    for driver in (no_device, tmp_path / "absent.so"):
        done = check("--json", status=1, env={"ACCELRT_LIB_CUDA": driver})
        assert "there is no GPU" in json.loads(done.stdout)["error"] and "--simulator" in done.stderr
    assert "device is 7" in check("--simulator", "--device", 7, status=1).stderr


@pytest.mark.simulator
def test_one_wrong_value_is_found(tmp_path: Path) -> None:
    fault = """
        from accelrt.cli import _check_kernel
        def stops_short(grid, block, a, x, y, n):
            y[: n - 1] += a * x[: n - 1]
        _check_kernel.on_the_host = stops_short
    """
    failed = failures_with(fault, tmp_path)
    assert set(failed) - {"kernel from NVRTC"} == {"kernel from PTX", "graph"}
    assert "wrong result of the kernel: 1 of 100003 values differ" in failed["kernel from PTX"]


@pytest.mark.simulator
def test_a_product_with_too_little_precision_is_found(tmp_path: Path) -> None:
    fault = """
        from accelrt import cublas
        class AlwaysTF32:
            def __init__(self, stream, real=cublas.Blas):
                self.gemm = lambda *arrays, math, **rest: real(stream).gemm(*arrays, math=cublas.Math.TF32, **rest)
                self.linear = real(stream).linear
        cublas.Blas = AlwaysTF32
    """
    ((name, detail),) = failures_with(fault, tmp_path).items()
    assert name == "gemm, float32, FP32 mode" and "wrong result" in detail


@pytest.mark.simulator
def test_it_goes_on_past_an_error_a_crash_and_a_hang(tmp_path: Path) -> None:
    fault = """
        import atexit
        from accelrt import cuda, cudnn
        simulator.fail("cuGraphLaunch", 719)
        cuda.empty_pinned = lambda *arguments: (print("last words", file=sys.stderr), os.abort())
        cudnn.Dnn = lambda stream: time.sleep(1000)
        atexit.register(os._exit, 3)
    """
    failed = failures_with(fault, tmp_path, "--timeout", 20 if support.sanitized else 10)
    assert list(failed) == ["pinned copies", "graph", "convolution", "the exit of the process"]
    assert failed["pinned copies"] == "it crashed (Aborted): last words" and "LAUNCH_FAILED" in failed["graph"]
    assert "hung" in failed["convolution"] and "exit status 3" in failed["the exit of the process"]
