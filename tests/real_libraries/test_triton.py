"""accelrt must give the driver what Triton's own launcher gives it, and refuse what Triton would compile anew."""

import ctypes
import functools

import pytest
from support import capi_calls
from support.kernels import launched

import accelrt
from accelrt import cuda

pytestmark = pytest.mark.simulator


@pytest.fixture
def kernels(torch, simulator):
    from support import triton_kernels

    for name in ("mixed", "nested", "copy_tile", "own_descriptor", "patches", "with_defaults"):
        simulator.register_kernel(name, "", lambda grid, block: None)
    with cuda.get_context(0):
        yield triton_kernels


def agree(simulator, torch, function, grid, *arguments, **options):
    """Launch it in each way, and return accelrt's kernel."""
    compiled, stream = function.warmup(*arguments, grid=grid, **options), torch.cuda.current_stream()
    theirs, kernel = launched(simulator, function[grid], *arguments, **options), cuda.Kernel.from_triton(compiled)
    assert launched(simulator, kernel.launch, stream, grid, None, *arguments) == theirs
    assert launched(simulator, kernel.bind(stream, grid, None, *arguments).execute) == theirs
    return kernel, theirs


def mixed_arguments(torch):
    x, out = torch.empty(64, 8, device="cuda").T, torch.empty(70, dtype=torch.bfloat16, device="cuda")
    return [x, out[1:], None, 32, 7, 1, 2**40 + 1, 0.1, True, 1.00789, -3, 128]


@pytest.mark.parametrize(
    "options",
    [{}, {"num_warps": 8, "launch_pdl": True}, {"num_ctas": 2}, {"num_ctas": 16}, {"launch_cooperative_grid": True}],
    ids=str,
)
def test_numbers_pointers_and_options(simulator, torch, kernels, options):
    _, launch = agree(simulator, torch, kernels.mixed, (3, 2), *mixed_arguments(torch), **options)
    assert launch.grid == (3 * options.get("num_ctas", 1), 2, 1) and len(launch.arguments) == 11


def test_constants_may_be_left_out(simulator, torch, kernels, stream):
    arguments = mixed_arguments(torch)
    kernel, theirs = agree(simulator, torch, kernels.mixed, (3,), *arguments)
    assert launched(simulator, kernel.launch, stream, 3, 128, *arguments[:-1]) == theirs
    with pytest.raises(TypeError, match="is not given narrow, small"):
        kernel.launch(stream, 3, None, *arguments[:9])
    assert kernel.occupancy() == 16


def test_arguments_mean_what_they_do_to_triton(simulator, torch, kernels, stream):
    def grid(meta):
        return (meta["n"] // meta["BLOCK"] + 1,)

    x = torch.empty(64, device="cuda")
    for arguments, by_name in [((x, 1, 300), {}), ((x, 1), {"eps": 0.5, "n": 1, "BLOCK": 32, "num_warps": 2})]:
        kernel = cuda.Kernel.from_triton(kernels.with_defaults.warmup(*arguments, grid=grid, **by_name))
        theirs = launched(simulator, kernels.with_defaults[grid], *arguments, **by_name)
        for given in (grid, theirs.grid):
            assert launched(simulator, kernel.launch, stream, given, None, *arguments, **by_name) == theirs
            assert launched(simulator, kernel.bind(stream, given, None, *arguments, **by_name).execute) == theirs
    for error, message, arguments, by_name in [
        (TypeError, "given stride twice", (x, 1, 1), {"stride": 1}),
        (TypeError, "no argument m", (x, 1, 1), {"m": 1}),
        (TypeError, "takes 5 arguments", (x, 1, 1, 0.5, 32, 0), {}),
        (ValueError, "num_warps is 4, but", (x, 1, 1), {"num_warps": 4}),
        (ValueError, "is 64, but", (x, 1, 1), {"BLOCK": 64}),
    ]:
        with pytest.raises(error, match=message):
            kernel.launch(stream, 1, None, *arguments, **by_name)


def test_a_graph_has_scratch_memory_of_its_own(simulator, torch, kernels, stream):
    x = torch.empty(64, 64, device="cuda")
    kernel = cuda.Kernel.from_triton(kernels.own_descriptor.warmup(x, 64, grid=(1,)))
    call, used = kernel.bind(stream, 1, None, x, 64), []
    for _ in range(2):
        with stream.capture() as graph, simulator.record_launches() as launches:
            call.execute(), kernel.launch(stream, 1, None, x, 64)
        used.append((graph, {launch.arguments[2] for launch in launches}))
    (first,), (second,) = (scratch for _, scratch in used)
    assert len({first, second, launched(simulator, call.execute).arguments[2], bytes(8)}) == 4


def test_what_breaks_a_specialisation_is_refused(simulator, torch, kernels, stream):
    good = mixed_arguments(torch)
    kernel = cuda.Kernel.from_triton(kernels.mixed.warmup(*good, grid=(1,)))
    for index, value, error, message in [
        (0, good[0][1:], ValueError, r"argument 1 of mixed \(x\) is not aligned: Triton compiled .* multiple of 16"),
        (0, good[1], TypeError, "must be an array of float32"),
        (0, None, TypeError, "must be an array"),
        (2, good[0], ValueError, "is an array, but Triton compiled the kernel for None"),
        (3, 33, ValueError, "is 33, but Triton compiled the kernel for a multiple of 16"),
        (4, 2**31, OverflowError, "does not fit in int32"),
        (4, 1.0, TypeError, "must be an integer"),
        (5, 2, ValueError, "is 2, but Triton compiled the kernel for 1"),
        (11, 64, ValueError, r"\(BLOCK\) is 64"),
    ]:
        with pytest.raises(error, match=message):
            kernel.launch(stream, 1, None, *good[:index], value, *good[index + 1 :])
    for block, options in [(64, {}), (None, {"shared_memory": 1 << 14}), (None, {"cluster": 2})]:
        with pytest.raises(ValueError, match="Triton compiled mixed for block 128"):
            kernel.launch(stream, 2, block, *good, **options)
    with pytest.raises(TypeError, match="one kernel from triton.compile"):
        cuda.Kernel.from_triton(kernels.mixed)
    assert not {"cuLaunchKernel", "cuLaunchKernelEx"} & set(simulator.calls)


def test_tuples(simulator, torch, kernels, stream):
    x = torch.empty(64, device="cuda")
    kernel, _ = agree(simulator, torch, kernels.nested, (1,), (x, (16, 1)), (2, 4))
    for arguments, message in [(((x, (17, 1)), (2, 4)), "multiple of 16"), (((x, (16, 1)), (2, 8)), r"for \(2, 4\)")]:
        with pytest.raises(ValueError, match=message):
            kernel.launch(stream, 1, None, *arguments)


@pytest.mark.parametrize(
    ("dtype", "rows", "options"),
    [("float16", 64, {}), ("bfloat16", 4096, {"padding": "nan"}), ("float32", 512, {"round_f32_to_tf32": True})],
)
def test_tensor_descriptors(simulator, torch, kernels, stream, dtype, rows, options):
    x, out = (torch.empty(rows, 128, dtype=getattr(torch, dtype), device="cuda")[:, 64:] for _ in "xo")
    source, target = (
        kernels.TensorDescriptor.from_tensor(x, [32, 32], **options),
        kernels.TensorDescriptor.from_tensor(out, [32, 32]),
    )
    kernel, theirs = agree(simulator, torch, kernels.copy_tile, (2,), source, target)
    assert launched(simulator, kernel.launch, stream, 2, None, source, cuda.view(out)) == theirs
    with pytest.raises(ValueError, match=r"blocks of .*\[64, 32\], but Triton compiled"):
        kernel.launch(stream, 2, None, source, kernels.TensorDescriptor.from_tensor(out, [64, 32]))


def test_descriptors_for_a_device_with_no_tensor_maps(simulator, torch, kernels, stream):
    """Its PTX stands for the cubin, which the simulated device would refuse."""
    tiles = kernels.TensorDescriptor.from_tensor(torch.empty(64, 64, device="cuda"), [32, 32], "nan")
    compiled = kernels.compile_for(
        80, kernels.copy_tile, dict.fromkeys(["source", "target"], "tensordesc<fp32[32, 32]>")
    )
    compiled.kernel = compiled.asm["cubin"] = compiled.asm["ptx"].encode()
    theirs = launched(simulator, compiled[(2, 1, 1)], tiles, tiles)
    assert launched(simulator, cuda.Kernel.from_triton(compiled).launch, stream, 2, None, tiles, tiles) == theirs
    torch.cuda.synchronize()  # Triton unloads a kernel that is dropped


def test_a_descriptor_for_im2col(simulator, torch, kernels):
    images = torch.empty(2, 6, 8, 32, dtype=torch.float16, device="cuda")
    agree(simulator, torch, kernels.patches, (1,), kernels.im2col_of(images))


@pytest.mark.parametrize("blocks", [1, 2])
def test_scratch_memory(simulator, torch, kernels, stream, blocks):
    asked, x = [], torch.empty(64, 64, device="cuda")

    def allocate(size, alignment, stream):
        asked.append((size, alignment))
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    kernels.triton.set_allocator(allocate)
    theirs = launched(simulator, kernels.own_descriptor[(3, 2)], x, 64, num_ctas=blocks)
    kernel = cuda.Kernel.from_triton(kernels.own_descriptor.warmup(x, 64, grid=(1,), num_ctas=blocks))
    sizes = []
    simulator.register_kernel("own_descriptor", "void*, int, void*", lambda *given: sizes.append(given[-1].size))
    with stream.capture() as graph:
        kernel.launch(stream, (3, 2), None, x, 64)
    ways = (
        functools.partial(kernel.launch, stream, (3, 2), None, x, 64),
        kernel.bind(stream, (3, 2), None, x, 64).execute,
    )
    for way in ways:
        ours = launched(simulator, way)
        assert (
            ours[:-1] == theirs[:-1]
            and ours.arguments[:2] + ours.arguments[3:] == theirs.arguments[:2] + theirs.arguments[3:]
        )
        assert int.from_bytes(ours.arguments[2], "little") % asked[0][1] == 0
    graph.launch(stream)
    stream.synchronize()
    assert sizes[-3:] == [asked[0][0]] * 3 == [capi_calls.kernel_scratch_bytes(capi_calls.kernel_from(kernel)) * 6] * 3


def test_from_capi(simulator, torch, kernels, stream):
    x = torch.empty(64, device="cuda")
    kernel, theirs = agree(simulator, torch, kernels.nested, (1,), (x, (16, 1)), (2, 4))

    def launch(number):
        values = ctypes.c_void_p(x.data_ptr()), ctypes.c_int(number)
        addresses, extents = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values)), ctypes.c_uint * 3
        handles = capi_calls.kernel_from(kernel), capi_calls.stream_from(stream)
        capi_calls.check(capi_calls.kernel_launch(*handles, extents(1, 1, 1), extents(), 0, addresses))

    assert launched(simulator, launch, 16) == theirs
    stream.synchronize()
    with pytest.raises(ValueError, match="what Triton compiled"):
        launch(17)


def test_code_for_another_device_is_refused(kernels):
    with pytest.raises(accelrt.CudaError, match="NO_BINARY"):
        cuda.Kernel.from_triton(kernels.compile_for(80, kernels.own_descriptor, {"x": "*fp32", "n": "i32"}))
