"""NVIDIA's real driver library on a machine with no GPU, and the toolkit's link stub."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import ROOT, run, run_python, sanitized
from support.wheels import missing_symbols

from accelrt._core._tables import ENUMS

pytestmark = [pytest.mark.simulator, pytest.mark.skipif(sanitized, reason="it is not instrumented")]


@pytest.fixture
def driver():
    return Path(os.environ.get("ACCELRT_CUDA_DRIVER") or pytest.skip("needs a libcuda.so.1 in ACCELRT_CUDA_DRIVER"))


@pytest.fixture
def installed(driver):
    """The environment of a machine that has that driver, and no device."""
    return {"LD_LIBRARY_PATH": driver.parent, "CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.vendor
@pytest.mark.cuda12
def test_it_exports_every_symbol(driver):
    of_cuda_12 = int(driver.resolve().name.split(".")[2]) < 580  # libcuda.so.575.57.08
    assert missing_symbols("cuda", driver) == ["cuMemcpyBatchAsync_v2"] * of_cuda_12


@pytest.mark.vendor
@pytest.mark.cuda12
def test_every_error_has_the_drivers_name(driver):
    code = """
        import ctypes, json
        driver, name, names = ctypes.CDLL(sys.argv[1]), ctypes.c_char_p(), {}
        for code in range(1000):
            if driver.cuGetErrorName(code, ctypes.byref(name)) == 0:
                names[name.value.decode()] = code
        print(json.dumps(names))
    """
    theirs = json.loads(run_python(code, driver, devices=False).stdout)
    ours = {name: code for name, code in ENUMS["CUresult"].items() if code in theirs.values()}
    assert len(theirs) > 90 and ours == theirs  # accelrt also knows the codes of newer drivers


@pytest.mark.vendor
@pytest.mark.cuda12
def test_what_a_program_sees_with_no_device(driver, installed):
    code = """
        library = accelrt.load("cuda")
        print(library.path, library.simulated, library.version >= (12, 0), cuda.state().name, cuda.device_uuid())
        for attempt in (cuda.init, cuda.device_count, cuda.Stream, lambda: cuda.empty(1), lambda: cuda.empty_pinned(1)):
            with pytest.raises(accelrt.CudaError) as caught:
                attempt()
            assert str(caught.value) == "cuInit failed with CUDA_ERROR_NO_DEVICE (100)"
        with cufile.File(sys.executable) as file:
            assert file.read(bytearray(4)) == 4
        with pytest.raises(accelrt.Error, match="already loaded"):
            testing.start()
    """
    assert run_python(code, devices=False, env=installed).stdout == f"{driver} False True INIT_FAILED None\n"


@pytest.mark.vendor
def test_what_the_commands_say_with_no_device(driver, installed):
    report = run([sys.executable, "-m", "accelrt", "doctor"], env=installed).stdout
    assert report.splitlines()[1].split()[:2] == ["cuda", "ok"] and str(driver) in report and "GPUs: none" in report
    check = run([sys.executable, "-m", "accelrt", "check"], env=installed, status=None)
    assert check.returncode != 0 and "CUDA_ERROR_NO_DEVICE" in check.stdout + check.stderr


@pytest.mark.vendor
def test_an_example_falls_back_on_the_simulator(installed):
    first, last = run([sys.executable, ROOT / "examples/overlap_reads.py"], env=installed).stdout.splitlines()
    assert "No GPU was found" in first and "SIMULATOR" in first and "match NumPy" in last


@pytest.mark.torch
def test_torch_takes_the_simulator_and_not_the_driver(installed):
    output = run([sys.executable, ROOT / "examples/torch_stream.py"], env=installed).stdout
    assert "SIMULATOR" in output and "On cuda:0" in output


@pytest.mark.torch
def test_the_simulator_starts_once_torch_has_loaded_the_driver(driver, installed):
    code = """
        import torch
        assert os.path.realpath(sys.argv[1]) in open("/proc/self/maps").read()
        testing.start()
        print(cuda.to_device(torch.ones(2)).numpy(), torch.cuda.is_available())
    """
    assert run_python(code, driver, devices=False, env=installed).stdout == "[1. 1.] False\n"


@pytest.mark.vendor
def test_the_real_link_stub():
    stub = os.environ.get("ACCELRT_CUDA_STUB") or pytest.skip("needs the driver's link stub in ACCELRT_CUDA_STUB")
    assert missing_symbols("cuda", stub) == []
    assert "link stub" in run_python("cuda.init()", devices=False, env={"ACCELRT_LIB_CUDA": stub}, status=1).stderr
