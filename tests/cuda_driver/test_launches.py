"""Clusters, cooperative and programmatic launches, occupancy, tensor maps, and the limits in a kernel's code."""

import ctypes

import numpy as np
import pytest
from support import Interface, filled
from support.kernels import idle_kernel, launched, ptx

import accelrt
from accelrt import cuda, nvrtc

pytestmark = pytest.mark.simulator  # they are for compute capability 9.0
SHARED = {"before": ".shared .align 4 .b8 tile[40000];", "body": ".reg .b32 %r; mov.u32 %r, tile;"}


def by_driver(code, grid, block, shared=0, allowed=None):
    """What the driver itself answers, since accelrt refuses most of these first."""
    driver, module, function = ctypes.CDLL(accelrt.load("cuda").path), ctypes.c_void_p(), ctypes.c_void_p()
    with cuda.get_context(0):
        assert driver.cuModuleLoadDataEx(ctypes.byref(module), code, 0, None, None) == 0
        assert driver.cuModuleGetFunction(ctypes.byref(function), module, b"k") == 0
        status = driver.cuFuncSetAttribute(function, 8, allowed) if allowed else 0
        status = status or driver.cuLaunchKernel(function, grid, 1, 1, block, 1, 1, shared, None, None, None)
        assert driver.cuCtxSynchronize() == driver.cuModuleUnload(module) == 0
    return status


@pytest.mark.parametrize(
    ("parts", "good", "bad", "code"),
    [
        ({"directives": ".maxntid 64, 2, 1"}, (1, 128), (1, 129), 1),
        ({"directives": ".reqntid 64"}, (1, 64), (1, 32), 1),
        ({"directives": ".explicitcluster .reqnctapercluster 2, 1, 1"}, (4, 1), (3, 1), 912),
        (SHARED, (1, 1, 9152), (1, 1, 9153), 1),
        (SHARED, (1, 1, 192_448, 192_448), (1, 1, 0, 192_449), 1),
    ],
)
def test_the_simulator_keeps_to_the_codes_limits(simulator, parts, good, bad, code):
    simulator.register_kernel("k", "", lambda grid, block: None)
    assert (by_driver(ptx(**parts).encode(), *good), by_driver(ptx(**parts).encode(), *bad)) == (0, code)


@pytest.mark.vendor
@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_the_limits_that_a_compiler_writes(stream, simulator, form):
    if not accelrt.is_available("nvrtc"):
        pytest.skip("needs NVRTC")
    source = """
        extern "C" __global__ void __launch_bounds__(128) __cluster_dims__(2, 1, 1) k(float* x) {
            __shared__ float tile[1000];
            tile[threadIdx.x] = blockIdx.x;
            __syncthreads();
            x[blockIdx.x] = tile[1];
        }"""
    simulator.register_source(source)
    kernel, x = cuda.Kernel(getattr(nvrtc.compile(source, 90), form), "k", "float*"), cuda.empty(4)
    assert (kernel.max_threads_per_block, kernel.max_shared_memory) == (128, 227 * 1024 - 4000)
    for grid, block, options in [(4, 129, {}), (3, 128, {}), (4, 128, {"cluster": 4})]:
        with pytest.raises(ValueError, match="limits|compiled for cluster"):
            kernel.launch(stream, grid, block, x, **options)
    kernel.launch(stream, 4, 128, x, shared_memory=kernel.max_shared_memory)
    assert x.numpy().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("way", ["launch", "bind", "plan"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cluster": None, "cooperative": False}, (None, False, False)),
        ({"cluster": 2}, ((2, 1, 1), False, False)),
        ({"cluster": (4, 4)}, ((4, 4, 1), False, False)),
        ({"cooperative": True, "programmatic": True}, (None, True, True)),
    ],
)
def test_options_reach_the_driver(stream, simulator, way, options, expected):
    kernel, plan = idle_kernel(""), accelrt.Plan()
    plan.launch(kernel, stream, (4, 4), 32, shared_memory=64, **options)
    ways = {"plan": plan.run, "bind": kernel.bind(stream, (4, 4), 32, shared_memory=64, **options).execute}
    launch = launched(simulator, ways.get(way, lambda: kernel.launch(stream, (4, 4), 32, shared_memory=64, **options)))
    assert (launch.grid, launch.block, launch.shared_memory) == ((4, 4, 1), (32, 1, 1), 64)
    assert (launch.cluster, launch.cooperative, launch.programmatic) == expected


@pytest.mark.parametrize("cluster", [0, 3, 32, (2, 2), (1, 1, 1, 1), 2**40])
def test_bad_clusters(stream, simulator, cluster):
    with pytest.raises(ValueError, match="cluster"):
        idle_kernel("").launch(stream, 32, 1, cluster=cluster)
    assert "cuLaunchKernelEx" not in simulator.calls


def test_occupancy_bounds_a_cooperative_launch(stream):
    kernel = idle_kernel("", **SHARED)
    assert (kernel.occupancy(1024), kernel.occupancy((8, 4)), kernel.occupancy(32, 100_000)) == (2, 5, 1)
    room = kernel.occupancy(256) * cuda.Device(0).attribute("multiprocessor_count")
    kernel.launch(stream, room, 256, cooperative=True)
    with pytest.raises(accelrt.CudaError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        kernel.launch(stream, room + 1, 256, cooperative=True)
    for error, arguments in [(ValueError, (0,)), (ValueError, (1025,)), (ValueError, (1, 1 << 20)), (TypeError, ())]:
        with pytest.raises(error):
            kernel.occupancy(*arguments)


@pytest.mark.parametrize("grid", [0, (4, 0), (0, 0, 0)])
def test_an_empty_grid_does_nothing(stream, simulator, grid):
    kernel = idle_kernel("float*", 8)
    with simulator.record_launches() as launches:
        kernel.launch(stream, grid, 32, cuda.empty(0), cluster=2)
        kernel.bind(stream, grid, 32, None).execute()
    assert launches == []
    with pytest.raises(TypeError, match="float32"):
        kernel.launch(stream, grid, 32, cuda.empty(0, "int32"))


def test_a_tensor_map_describes_its_array_and_keeps_it(stream, simulator):
    signature = "const __grid_constant__ CUtensorMap x, {int, tensor_map}"
    simulator.register_kernel("k", signature, lambda grid, block, x, job: np.add(x, job[0], job[1]))
    values, out = np.arange(2 * 8 * 32, dtype="float16").reshape(2, 8, 32), filled((2, 4, 16), 0, "float16")
    source = cuda.tensor_map(cuda.to_device(values)[:, ::2, 16:], (1, 4, 16), swizzle=32)
    target = cuda.tensor_map(Interface(out), (1, 2, 8), padding="nan")
    cuda.Kernel(ptx((128, 128), (256, 128)), "k", signature).launch(stream, 1, 1, source, (5, target))
    del source, target
    np.testing.assert_array_equal(out.numpy(), values[:, ::2, 16:] + 5)


@pytest.mark.parametrize("alignment", [64, 128])
def test_a_map_in_a_struct_is_aligned_as_its_toolkit_does(stream, simulator, alignment):
    kernel = idle_kernel("{int, tensor_map}", (alignment + 128, alignment))
    tiles = cuda.tensor_map(cuda.empty((1, 4)), (1, 4))
    for given in (tiles, bytes(tiles)):
        (packed,) = launched(simulator, kernel.launch, stream, 1, 1, (1, given)).arguments
        assert packed == b"\1".ljust(alignment, b"\0") + bytes(tiles)


@pytest.mark.parametrize(
    ("view", "box", "options", "message"),
    [
        (lambda x: x, (8,), {}, "one number for each"),
        (lambda x: x, (8, 3), {}, "multiple of 16 bytes"),
        (lambda x: x, (257, 4), {}, "from 1 to 256"),
        (lambda x: x, (8, 16), {"swizzle": 32}, "no more bytes than swizzle"),
        (lambda x: x, (8, 4), {"swizzle": 16}, "swizzle must be"),
        (lambda x: x, (8, 4), {"element_strides": (9, 1)}, "from 1 to 8"),
        (lambda x: x, (8, 4), {"padding": "one"}, "padding must be"),
        (lambda x: x.view("int32"), (8, 4), {"padding": "nan"}, "padded with NaN"),
        (lambda x: x.T, (8, 4), {}, "last axis"),
        (lambda x: x[:, ::2], (8, 4), {}, "last axis must be contiguous"),
        (lambda x: x[:, 1:], (8, 4), {}, "address must be"),
        (lambda x: x[:0], (8, 4), {}, "each extent of the array"),
        (lambda x: x.numpy(), (8, 4), {}, "must be on a device"),
    ],
)
def test_bad_tensor_maps(simulator, view, box, options, message):
    with pytest.raises(ValueError, match=message):
        cuda.tensor_map(view(cuda.empty((16, 16))), box, **options)
    assert "cuTensorMapEncodeTiled" not in simulator.calls


def test_a_map_of_a_tensor_that_has_moved_is_refused(stream, torch):
    x = torch.empty(16, 16, device="cuda")
    kernel, tiles = idle_kernel("tensor_map", (128, 64)), cuda.tensor_map(x, (4, 4))
    kernel.launch(stream, 1, 1, tiles)
    stream.synchronize()
    x.data = torch.empty(16, 16, device="cuda")
    with pytest.raises(ValueError, match="moved"):
        kernel.launch(stream, 1, 1, tiles)
