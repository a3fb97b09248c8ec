"""NVIDIA's real libraries, as far as they run with no GPU, and NVIDIA's own clients on the simulator."""

import os

import pytest
from support import ROOT, compile_library, run_python, sanitized
from test_vendor_headers import in_wheels

pytestmark = [
    pytest.mark.vendor,
    pytest.mark.simulator,
    pytest.mark.skipif(sanitized, reason="they are not instrumented"),
]


def wheel_file(soname):
    return next(iter(in_wheels(f"lib/{soname}")), None) or pytest.skip(f"needs the wheel with {soname}")


@pytest.fixture
def with_real_cufile(tmp_path):
    wheel_file("libcufile.so.0")
    preload = compile_library((ROOT / "tests/usual_machine.c").read_text(), tmp_path / "usual_machine.so", "-ldl")
    (folder := tmp_path / "work").mkdir()

    def run(code):
        output = run_python(code, devices=False, env={"LD_PRELOAD": preload}, cwd=folder, input="typed\n").stdout
        assert os.listdir(folder) == ["file"]  # fault 10
        return output.splitlines()[-1]

    return run


def test_real_cufile_moves_host_bytes_with_no_driver(with_real_cufile):
    code = """
        data = np.random.default_rng(0).integers(256, size=(5 << 20) + 3, dtype="uint8")
        back = np.zeros_like(data)
        with cufile.File("file", "w+", "cufile") as file:
            assert file.write(data, 1) == len(data) and file.read(back, 2) == len(data) - 1
            assert (back[:-1] == data[1:]).all() and file.read(back, file.size) == 0
        print(accelrt.load("cufile").simulated, cufile.version() >= (1, 14), input())  # fault 9
    """
    assert with_real_cufile(code) == "False True typed"


def test_real_cufile_moves_simulated_device_bytes(with_real_cufile):
    code = """
        simulator = testing.start(["cuda"])
        data = np.random.default_rng(0).integers(256, size=(1000, 5001), dtype="uint8")
        for direct in (False, True):
            x, back = cuda.to_device(data), cuda.empty(data.shape, "uint8")
            with cufile.File("file", "w+", device=0, direct=direct) as file:
                assert file.route == "cufile", file.route_reason
                assert file.write(x, 3) == file.read(back, 3) == data.nbytes and (back.numpy() == data).all()
                back.fill(0)
                with cufile.register(back) as registration:
                    assert registration.active and file.read(back[7], 3) == 5001 and (back.numpy()[7] == data[0]).all()
                    rows = [(back[row], 3 + row * 5001) for row in range(200)]
                    assert file.read_many([*rows, (back[200], file.size - 1)]) == [5001] * 200 + [1]
                assert (back.numpy()[:200] == data[:200]).all()
                assert file.write_many([(x[row], 5001 * (9 - row)) for row in range(10)]) == [5001] * 10
            assert (np.fromfile("file", "uint8", 50010).reshape(10, -1) == data[9::-1]).all()
        print(accelrt.load("cufile").simulated, simulator.violations)
    """
    assert with_real_cufile(code) == "False []"


def test_real_versions_need_no_device():
    wheel_file("libcudnn.so.9"), wheel_file("libcublas.so.13")
    code = """
        majors = [ask()[0] for ask in (cublas.version, cublas.runtime_version, cudnn.version, cudnn.runtime_version)]
        print(*majors, *accelrt.versions())
    """
    assert run_python(code, devices=False).stdout.startswith("13 13 9 13 cublas cudnn")


def test_real_cudnn_without_a_part_is_refused_and_does_not_abort(tmp_path):  # fault 5
    forwarder = wheel_file("libcudnn.so.9")
    (tmp_path / forwarder.name).write_bytes(forwarder.read_bytes())
    done = run_python("cudnn.version()", devices=False, env={"ACCELRT_LIB_CUDNN": tmp_path / forwarder.name}, status=1)
    assert "LibraryUnavailable" in done.stderr and "libcudnn_graph.so.9" in done.stderr


def test_real_nvrtc_compiles_when_opened_by_path():  # fault 6
    code = "print(b'.entry' in nvrtc.compile('__global__ void k() {}').ptx, 'cuda.pathfinder' in sys.modules)"
    assert (
        run_python(code, devices=False, env={"ACCELRT_LIB_NVRTC": wheel_file("libnvrtc.so.13")}).stdout
        == "True False\n"
    )


def test_the_real_link_stub():  # fault 1
    stub = os.environ.get("ACCELRT_CUDA_STUB") or pytest.skip("needs the driver's link stub in ACCELRT_CUDA_STUB")
    assert "link stub" in run_python("cuda.init()", devices=False, env={"ACCELRT_LIB_CUDA": stub}, status=1).stderr


# Only the calls that need a GPU are replaced. Every descriptor is the real library's, which this one depends on.
WITHOUT_A_GPU = """
int accelrt_stand_in;
typedef void *any;
int cudnnCreate(any *handle) { return 0; }
int cudnnSetStream(any handle, any stream) { return 0; }
int cudnnGetConvolutionForwardAlgorithm_v7(any h, any x, any w, any c, any y, int room, int *n) { return *n = 0; }
int cudnnGetConvolutionForwardWorkspaceSize(any h, any x, any w, any c, any y, int algo, long *n) { return *n = 0; }
int cudnnBuildRNNDynamic(any handle, any rnn, int batch) { return 0; }
int cudnnGetRNNWeightSpaceSize(any handle, any rnn, long *size) { return 1001; }
"""


def test_real_cudnn_takes_the_descriptors_and_agrees_on_shapes(tmp_path, torch):
    real = wheel_file("libcudnn.so.9")
    library = compile_library(
        WITHOUT_A_GPU, tmp_path / "lib.so", "-Wl,--no-as-needed", real, f"-Wl,-rpath,{real.parent}"
    )
    code = """
        import torch
        testing.start(["cuda"])
        dnn, random = cudnn.Dnn(cuda.Stream()), np.random.default_rng(0)
        def pair(low, high): return tuple(random.integers(low, high + 1, 2).tolist())
        for trial in range(40):
            dtype, groups = [torch.float32, torch.float64, torch.float16, torch.bfloat16][trial % 4], trial % 3 + 1
            x, weight = torch.zeros(2, 2 * groups, *pair(7, 30)), torch.zeros(4 * groups, 2, *pair(1, 3))
            geometry, window = (pair(1, 3), pair(0, 3), pair(1, 3), groups), (pair(2, 4), pair(1, 3), pair(0, 1))
            conv = dnn.conv2d(x.shape, weight.to(dtype), None, *geometry, [None, "relu", "tanh"][trial % 3])
            assert conv.out_shape == torch.conv2d(x, weight, None, *geometry).shape
            assert dnn.pool2d("max", x.shape, *window, dtype=dtype).out_shape == torch.max_pool2d(x, *window).shape
        for module, cell in ((torch.nn.LSTM, "lstm"), (torch.nn.GRU, "gru")):
            for options in ({}, {"batch_first": True}, {"algorithm": "persistent_dynamic"}):
                for bias in (True, False):
                    weights = module(8, 16, 2, bias, bidirectional=True).state_dict()
                    with pytest.raises(accelrt.CudnnError) as caught:
                        dnn.rnn(cell, (5, 3, 8), weights, 2, True, **options)
                    print(caught.value.function)
    """
    stopped_at = run_python(code, devices=False, env={"ACCELRT_LIB_CUDNN": library}).stdout.split()
    assert stopped_at == ["cudnnGetRNNWeightSpaceSize"] * 12  # the first call after the descriptors


def test_cuda_bindings_runs_on_the_simulator():
    pytest.importorskip("cuda.bindings")
    code = """
        from cuda.bindings import driver
        def call(function, *arguments):
            status, *results = function(*arguments)
            assert status == 0, status
            return results[0] if results else None
        x, stream, back = cuda.to_device(np.arange(4, dtype="int32")), cuda.Stream(), np.zeros(4, "int32")
        call(driver.cuInit, 0)
        assert call(driver.cuDeviceTotalMem, call(driver.cuDeviceGet, 0)) == cuda.Device(0).total_memory
        context = call(driver.cuDevicePrimaryCtxRetain, 0)
        assert int(context) == cuda.get_context(0).handle and int(call(driver.cuCtxGetCurrent)) == 0
        call(driver.cuCtxPushCurrent, context)
        theirs = call(driver.cuMemAlloc, 16)
        call(driver.cuMemcpyAsync, theirs, x.ptr, 16, stream.handle)
        call(driver.cuMemsetD32Async, theirs, 9, 1, stream.handle)
        stream.synchronize()
        call(driver.cuMemcpyDtoH, back, theirs, 16)
        call(driver.cuMemFree, theirs)
        print(back, call(driver.cuCtxGetCurrent) == context, simulator.violations)
    """
    assert run_python(code).stdout == "[9 1 2 3] True []\n"
