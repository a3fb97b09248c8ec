"""NVIDIA's real libraries, as far as they run with no GPU, and NVIDIA's own clients on the simulator.

A test with the marker `cuda12` is run with those wheels too.
"""

import re
import sys
import tomllib

import pytest
from support import ROOT, compile_library, run, run_python, sanitized
from support.wheels import wheel_library

pytestmark = [
    pytest.mark.vendor,
    pytest.mark.simulator,
    pytest.mark.skipif(sanitized, reason="they are not instrumented"),
]


@pytest.mark.cuda12
def test_real_versions_need_no_device():
    major = wheel_library("cublas").suffix[1:]
    code = """
        asks = cublas.version, cublas.runtime_version, cudnn.version, cudnn.runtime_version, nvrtc.version
        print(*(ask()[0] for ask in asks), cufile.version() >= (1, 14), *accelrt.versions())
    """
    expected = f"{major} {major} 9 {major} {major} True cufile cublas cublaslt cudnn nvrtc\n"
    assert run_python(code, devices=False).stdout == expected


@pytest.mark.cuda12
def test_the_doctor_finds_nothing_wrong():
    wheel_library("cudnn")
    report = run([sys.executable, "-m", "accelrt", "doctor"]).stdout
    assert re.findall(r"^(\w+) +ok", report, re.MULTILINE)[-5:] == ["cufile", "cublas", "cublaslt", "cudnn", "nvrtc"]


@pytest.mark.cuda12
def test_what_is_tested_is_what_the_extras_install():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for extra, requirements in (("cu12", "cuda12.txt"), ("cu13", "vendor.txt")):
        assert set(extras[extra]) <= set((ROOT / "requirements" / requirements).read_text().splitlines())


@pytest.mark.cuda12
def test_real_cudnn_without_a_part_is_refused_and_does_not_abort(tmp_path):
    forwarder = wheel_library("cudnn")
    (tmp_path / forwarder.name).write_bytes(forwarder.read_bytes())
    done = run_python("cudnn.version()", devices=False, env={"ACCELRT_LIB_CUDNN": tmp_path / forwarder.name}, status=1)
    assert "LibraryUnavailable" in done.stderr and "libcudnn_graph.so.9" in done.stderr


@pytest.mark.cuda12
def test_real_nvrtc_compiles_when_opened_by_path():
    code = "print(b'.entry' in nvrtc.compile('__global__ void k() {}').ptx, 'cuda.pathfinder' in sys.modules)"
    assert run_python(code, devices=False, env={"ACCELRT_LIB_NVRTC": wheel_library("nvrtc")}).stdout == "True False\n"


@pytest.mark.cuda12
def test_real_nvrtc_makes_a_kernel_that_loads():
    wheel_library("nvrtc")
    code = """
        source = 'extern "C" __global__ void scale(float factor, float *x) { x[threadIdx.x] *= factor; }'
        print(cuda.Kernel(nvrtc.compile(source, arch="sm_90").cubin, "scale", "float32, float32*").signature)
        with pytest.raises(accelrt.NvrtcError, match="nonsense"):
            nvrtc.compile("nonsense")
    """
    assert run_python(code).stdout == "float32, float32*\n"


@pytest.mark.cuda12
@pytest.mark.parametrize("by_path", [False, True])
def test_real_nvrtc_finds_the_toolkits_headers(by_path):
    code = """
        for header in ("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h", "cuda/std/cstdint", "cub/warp/warp_reduce.cuh"):
            assert b".entry" in nvrtc.compile(f"#include <{header}>\\n__global__ void k() {{}}", 90).ptx
        nvrtc.compile("__device__ __half x;", options=["--pre-include=cuda_fp16.h"])
        nvrtc.compile("#include <cuda_fp16.h>\\n__device__ Mine* x;", headers={"cuda_fp16.h": "struct Mine;"})
        with pytest.raises(nvrtc.CompileError, match="(?s)absent.h.*include_dirs"):
            nvrtc.compile("#include <absent.h>")
    """
    library = wheel_library("nvrtc")
    assert not run_python(code, devices=False, env={"ACCELRT_LIB_NVRTC": library} if by_path else {}).stderr


@pytest.mark.cuda12
@pytest.mark.parametrize("arch", [80, 89, 100])
def test_a_cubin_for_another_architecture_says_what_to_pass(arch):
    wheel_library("nvrtc")
    code = f"""cuda.Kernel(nvrtc.compile('extern "C" __global__ void k() {{}}', {arch}).cubin, "k", "")"""
    assert re.search(f'NO_BINARY_FOR_GPU.*for sm_{arch}.*arch="sm_90"', run_python(code, status=1).stderr)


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


@pytest.mark.cuda12
def test_real_cudnn_takes_the_descriptors_and_agrees_on_shapes(tmp_path):
    real = wheel_library("cudnn")
    library = compile_library(
        WITHOUT_A_GPU, tmp_path / "lib.so", "-Wl,--no-as-needed", real, f"-Wl,-rpath,{real.parent}"
    )
    code = """
        from ml_dtypes import bfloat16
        testing.start(["cuda"])
        dnn, random = cudnn.Dnn(cuda.Stream()), np.random.default_rng(0)
        def pair(low, high): return tuple(random.integers(low, high + 1, 2).tolist())
        def positions(sizes, window, stride, padding, dilation=1):
            reach = (np.array(window) - 1) * dilation + 1
            return (np.array(sizes) + 2 * np.array(padding) - reach) // stride + 1
        for trial in range(40):
            dtype, groups = ["float32", "float64", "float16", bfloat16][trial % 4], trial % 3 + 1
            shape, weight = (2, 2 * groups, *pair(7, 30)), np.zeros((4 * groups, 2, *pair(1, 3)), dtype)
            geometry, window = (pair(1, 3), pair(0, 3), pair(1, 3)), (pair(2, 4), pair(1, 3), pair(0, 1))
            conv = dnn.conv2d(shape, weight, None, *geometry, groups, [None, "relu", "tanh"][trial % 3])
            assert conv.out_shape == (2, 4 * groups, *positions(shape[2:], weight.shape[2:], *geometry))
            pool = dnn.pool2d("max", shape, *window, dtype=dtype)
            assert pool.out_shape == (*shape[:2], *positions(shape[2:], *window))
        def two_layers_both_ways(rows, bias):
            for layer, width in (("l0", 8), ("l0_reverse", 8), ("l1", 32), ("l1_reverse", 32)):
                yield from ((f"weight_ih_{layer}", (rows, width)), (f"weight_hh_{layer}", (rows, 16)))
                yield from ((f"bias_{kind}_{layer}", rows) for kind in ("ih", "hh") if bias)
        for cell, gates in (("lstm", 4), ("gru", 3)):
            for options in ({}, {"batch_first": True}, {"algorithm": "persistent_dynamic"}):
                for bias in (True, False):
                    weights = {name: np.zeros(size, "float32") for name, size in two_layers_both_ways(16 * gates, bias)}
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


@pytest.mark.simulator
@pytest.mark.parametrize("name", ["cublas", "cublaslt", "cudnn", "nvrtc"])
def test_loading_a_real_library_initialises_nothing(name):
    wheel_library(name)
    code = f"""
        simulator = testing.start(["cuda"])
        assert accelrt.is_available({name!r}) and accelrt.versions()
        print(simulator.calls.get("cuInit", 0))
    """
    assert run_python(code, devices=False).stdout == "0\n"
