"""Starting the simulator beside real libraries, and beside torch."""

import sys

import pytest
from support import compile_library, fake_library, run, run_python

from accelrt import testing

pytestmark = pytest.mark.simulator

TORCH_ON_THE_CPU = """
    import warnings
    warnings.simplefilter("error")
    assert not torch.cuda.is_available()
    x = torch.linalg.inv(torch.eye(2) * 2)
    ours, out = cuda.to_device(x.contiguous()), cuda.empty((2, 2))
    cublas.Blas(cuda.Stream()).gemm(ours, ours, out)
    assert out.numpy().tolist() == (x @ x).tolist() and simulator.violations == []
    assert torch.backends.cudnn.version() and b".entry" in nvrtc.compile("__global__ void k() {}").ptx
    from cuda.bindings import driver
    print(*[name for name in testing.LIBRARIES if accelrt.is_available(name) and accelrt.load(name).simulated])
    print(driver.cuDeviceGetCount()[1])
"""


@pytest.mark.torch
@pytest.mark.parametrize("libraries", ["cuda cufile cublas cudnn nrt", "cuda cublas"])
@pytest.mark.parametrize("order", ["{start}; import torch", "import torch; {start}"])
def test_a_plain_start_beside_torch(order, libraries):
    code = "    " + order.format(start="simulator = testing.start(sys.argv[1:])") + TORCH_ON_THE_CPU
    simulated = libraries.replace("cublas", "cublas cublaslt")
    assert run_python(code, *libraries.split(), devices=False).stdout == f"{simulated}\n2\n"


@pytest.mark.torch
def test_torch_starts_after_a_plain_start_and_after_real_libraries():
    code = """
        from cuda.bindings import driver
        cublas.version(), cudnn.version(), cufile.version(), nvrtc.version()
        simulator, x = testing.start(devices=3), cuda.to_device(np.ones(2))
        assert testing.start(torch=True) is simulator
        import torch
        assert testing.start(torch=True) is simulator
        print(torch.cuda.device_count(), torch.from_dlpack(x).tolist(), driver.cuDeviceGetCount()[1])
        with pytest.raises(RuntimeError):
            torch.from_dlpack(x) @ torch.from_dlpack(x)
    """
    assert run_python(code, devices=False).stdout == "3 [1.0, 1.0] 3\n"


@pytest.mark.torch
def test_torch_with_no_simulated_device():
    code = "testing.start(devices=0, torch=True); import torch; print(torch.cuda.is_available())"
    done = run_python(code, devices=False)
    assert (done.stdout, done.stderr) == ("False\n", "")


@pytest.mark.torch
@pytest.mark.parametrize("how", [["--accelrt-torch"], ["-o", "accelrt_torch=true"]], ids=["option", "setting"])
def test_the_plugin_starts_torch_before_conftest(how, tmp_path):
    (tmp_path / "conftest.py").write_text("import torch")
    (tmp_path / "test_theirs.py").write_text(
        "import torch\ndef test(accelrt_simulator): assert torch.ones(2).cuda().tolist() == [1, 1]"
    )
    command = [sys.executable, "-m", "pytest", "-p", "accelrt.testing.plugin", *how]
    assert "1 passed" in run(command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}).stdout


def fake_torch(folder, cuda):
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").touch()
    (folder / "torch/version.py").write_text(f"cuda: str | None = {cuda!r}\n")


@pytest.mark.parametrize(
    ("cuda", "before", "message"),
    [
        ("13.0", "import torch", "torch is already imported"),
        ("13.0", "sys.modules['torch'] = None", "torch is not installed"),
        (None, "", "has no CUDA support"),
        ("12.8", "", "is for CUDA 12"),
        ("13.0", "import ctypes; ctypes.CDLL('./runtime.so', ctypes.RTLD_GLOBAL)", "runtime is already loaded"),
    ],
)
def test_a_torch_that_cannot_run_is_refused(cuda, before, message, tmp_path):
    fake_torch(tmp_path, cuda)
    compile_library("void cudaMalloc(void) {}", tmp_path / "runtime.so")
    code = f"""
        {before}
        with pytest.raises(accelrt.Error, match="torch cannot run on the simulator: .*{message}"):
            testing.start(torch=True)
        print(accelrt._core.loader.loaded)
    """
    assert run_python(code, devices=False, cwd=tmp_path).stdout == "{}\n"


def test_torch_needs_the_simulated_driver():
    with pytest.raises(ValueError, match="must include cuda"):
        testing.start(["nrt"], torch=True)


@pytest.mark.parametrize(
    ("status", "call", "starts"),
    [
        (3, "testing.start()", True),  # CUDA_ERROR_NOT_INITIALIZED
        (3, "testing.start(['nrt'])", True),
        (3, "testing.start(['cuda'])", False),
        (3, "testing.start(torch=True)", False),
        (3, "accelrt.load('cuda'); testing.start()", False),
        (0, "testing.start()", False),
    ],
)
def test_a_real_driver_is_replaced_only_if_nothing_can_be_using_it(status, call, starts, tmp_path):
    fake_torch(tmp_path, "13.0")
    driver = fake_library("cuda", tmp_path / "driver.so", returns=status, flags=["-Wl,-soname,libcuda.so.1"])
    done = run_python(f"import ctypes; ctypes.CDLL('{driver}'); {call}", devices=False, cwd=tmp_path, status=1 - starts)
    assert starts or f"the cuda library {driver} is already loaded" in done.stderr


@pytest.mark.parametrize("soname", ["libcublas.so.13", "libcudnn.so.9"])
def test_a_partial_stand_in_does_not_hide_the_real_library(soname, tmp_path):
    real = compile_library("int unsimulated(void) { return 7; }", tmp_path / soname, f"-Wl,-soname,{soname}")
    source = "int unsimulated(void); int call(void) { return unsimulated(); }"
    client = compile_library(source, tmp_path / "client.so", real, f"-Wl,-rpath,{tmp_path}")
    assert run_python(f"import ctypes; print(ctypes.CDLL('{client}').call())").stdout == "7\n"
