import gc
import os
import sys
import sysconfig

import numpy as np
import pytest
import support
from hypothesis import HealthCheck, settings
from support.driver import driver  # noqa: F401
from support.queues import engine, queue  # noqa: F401
from support.system_calls import run_with_faults  # noqa: F401

import accelrt
from accelrt import cublas, cuda, cufile, neuron, testing
from accelrt.testing.plugin import accelrt_simulator  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

LARGE_PACKAGES = ("vendor", "torch", "cuda12", "vllm")  # the markers of the tests that need an environment of their own
WITHOUT_TORCH = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="run on real devices, and not on the simulator")
    parser.addoption("--vendor", action="store_true", help="fail, and do not skip, a test that lacks a large package")


def pytest_configure(config):
    support.on_hardware = config.getoption("--hardware")
    if not support.on_hardware:
        try:
            testing.start(torch=True)
        except accelrt.Error as error:
            config.stash[WITHOUT_TORCH] = str(error)
            testing.start()
    elif cuda.state() is not cuda.State.LOADED and not neuron.core_count():
        raise pytest.UsageError("--hardware needs a GPU or a Neuron device, and there is neither")


def pytest_itemcollected(item):
    if "torch" in item.fixturenames and not item.get_closest_marker("vendor"):
        item.add_marker("torch")
    if "engine" in item.fixturenames:
        item.add_marker("both_engines")


def pytest_runtest_setup(item):
    gc.freeze()  # the leak check after each test then looks only at what the test made
    if item.get_closest_marker("torch") and WITHOUT_TORCH in item.config.stash:
        pytest.skip(f"needs `make test-torch`: {item.config.stash[WITHOUT_TORCH]}")
    if not support.on_hardware:
        return
    if item.get_closest_marker("simulator") or "simulator" in item.fixturenames:
        pytest.skip("injects a fault, or looks inside the simulator")
    if item.get_closest_marker("neuron"):
        if not neuron.core_count():
            pytest.skip("needs a Neuron device")
    elif cuda.state() is not cuda.State.LOADED:
        pytest.skip("needs a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--vendor") and any(map(item.get_closest_marker, LARGE_PACKAGES)):
        report.outcome, report.longrepr = "failed", f"skipped under --vendor: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def checked(request):
    """On the simulator, every test also checks that it leaked nothing and broke none of the hardware's rules."""
    if not support.on_hardware:
        request.getfixturevalue("accelrt_simulator")
    yield
    assert not (sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled()), "an import turned the GIL on"
    accelrt._core.loader._driver_only = None


@pytest.fixture
def simulator(accelrt_simulator):  # noqa: F811
    return accelrt_simulator


@pytest.fixture
def stream():
    with cuda.Stream() as stream:
        yield stream


@pytest.fixture
def blas(stream):
    with cublas.Blas(stream) as blas:
        yield blas


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def data(random):
    return random.integers(256, size=100_003, dtype="uint8")


@pytest.fixture
def path(tmp_path, data):
    data.tofile(tmp_path / "data.bin")
    return tmp_path / "data.bin"


@pytest.fixture(params=["auto", "cufile", "posix"])
def backend(request, tmp_path):
    if request.param == "cufile" and support.on_hardware:
        try:
            cufile.File(tmp_path / "probe", "w", "cufile").close()
        except accelrt.Error as error:
            pytest.skip(str(error))
    return request.param


@pytest.fixture
def second_device():
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return 1


@pytest.fixture
def torch(request):
    """Real torch with CUDA, on the GPU or on the simulator, where its kernels do not run: see test_torch.py.

    A test that asks for it gets the marker `torch`, and runs in `make test-torch`. For a test with the marker `vendor`
    it is any build, as a reference on the CPU.
    """
    torch = pytest.importorskip("torch")
    if not request.node.get_closest_marker("torch"):
        yield torch
        return
    if not torch.cuda.is_available():
        pytest.skip("needs torch with CUDA")
    yield torch
    torch.cuda.set_stream(torch.cuda.default_stream(0))
    for device in range(torch.cuda.device_count()):
        torch.cuda.synchronize(device)


@pytest.fixture
def answer(request):
    """Give the hardware run's report what this machine says to an open question."""
    return lambda question, found: request.node.user_properties.append(("answer", (question, str(found))))


@pytest.fixture
def open_descriptors():
    return lambda: len(os.listdir("/proc/self/fd"))
