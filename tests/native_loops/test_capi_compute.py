"""capi's kernels, graphs, products, handles and Neuron steps, and the chains of them."""

import ctypes
import re
from ctypes import byref, c_double, c_float, c_int32, c_int64, c_uint8, c_uint32, c_void_p

import numpy as np
import pytest
from support import ROOT, add_neff, axpy_kernel, filled
from support import capi_calls as capi
from support.kernels import idle_kernel, launched

import accelrt
from accelrt import cuda, cudnn, cufile, neuron

TYPES = {"int64_t": c_int64, "int32_t": c_int32, "uint32_t": c_uint32, "uint8_t": c_uint8, "double": c_double}


def struct(name, **values):
    """One of capi.pxd's, filled in."""
    body = re.search(rf"ctypedef struct {name}:\n((?: +.*\n)+)", capi.capi_source())[1]
    fields = re.findall(r"(\S+) (\w+)(?:\[(\d)\])?$", body, re.M)
    fields = [
        (name, TYPES.get(kind, c_void_p) * int(n) if n else TYPES.get(kind, c_void_p)) for kind, name, n in fields
    ]
    made = type(name, (ctypes.Structure,), {"_fields_": fields})
    return byref(made(ctypes.sizeof(made), **values))


def counting_steps():
    source = (ROOT / "accelrt/capi.pxd").read_text()
    said = dict(re.findall(r"cdef int64_t (\w+)\([^)]*\) noexcept nogil *(?:# (0|a count))?", source))
    assert len(said) > 40 and [name for name, result in said.items() if not result] == []
    return {name for name, result in said.items() if result != "0"}


def test_each_step_says_what_it_returns_and_no_example_chains_a_count():
    texts = [path for pattern in ("docs/*.md", "examples/*.py", "examples/**/*.pyx") for path in ROOT.glob(pattern)]
    call = rf"(?:capi\.)?(?:{'|'.join(counting_steps())})\((?:[^()]|\([^()]*\))*\)"
    assert [path.name for path in texts if re.search(rf"\b{call}\s+or\b|\bor\s+{call}", path.read_text())] == []
    header = (ROOT / "include/accelrt.h").read_text()
    assert set(re.findall(r"F\(int64_t, (\w+),.*/\* a count", header)) == counting_steps()


@pytest.mark.simulator
def test_a_chain_goes_on_past_a_whole_count():
    call, x = neuron.Model(add_neff()).bind(), np.ones(6, "float32")
    tensors = [capi.tensor_from(tensor) for tensor in call.inputs.values()]
    status = (
        capi.whole(capi.tensor_write(tensors[0], x.ctypes.data, 24, 0), 24)
        or capi.ok(capi.tensor_write(tensors[1], x.ctypes.data, 24, 0))
        or capi.call_execute(capi.call_from(call))
    )
    assert status == 0 and (call.outputs["sum"].numpy() == 2).all()
    failure = capi.tensor_write(tensors[0], x.ctypes.data, 25, 0)
    assert capi.whole(failure, 25) == capi.ok(failure) == failure < 0
    with pytest.raises(EOFError):
        capi.check(capi.whole(0, 24))


@pytest.mark.simulator
def test_neuron_files_and_submit(tmp_path, simulator, blas):
    call, batch = neuron.Model(add_neff()).bind(), c_void_p()
    np.arange(8, dtype="float32").tofile(tmp_path / "x")
    file = cufile.File(tmp_path / "x", "r+")
    handle, total = capi.file_from(file), capi.tensor_from(call.outputs["sum"])
    for tensor in call.inputs.values():
        assert capi.file_read_tensor(handle, capi.tensor_from(tensor), 24, 8, 0) == 24
    with simulator.hold("nrt_execute"):
        assert capi.call_submit(capi.call_from(call), byref(batch)) == 0 and simulator.held(1)
        assert capi.batch_poll(batch) == 0
        with pytest.raises(accelrt.Busy):
            call.execute()
    assert capi.file_write_tensor(handle, total, 8, 0, 16) == 8  # it waits for the call
    assert capi.batch_wait(batch) == 0 and np.fromfile(tmp_path / "x", "float32")[:3].tolist() == [12, 14, 2]
    simulator.fail("nrt_execute")
    with pytest.raises(accelrt.NeuronError):
        capi.check(capi.call_submit(capi.call_from(call), byref(batch)) or capi.batch_wait(batch))
    with pytest.raises(ValueError, match="past the end"):
        capi.check(capi.file_read_tensor(handle, total, 9, 0, 16))
    product = blas.bind(*(cuda.empty((1, 1)) for _ in range(3)))
    with pytest.raises(TypeError, match="only a Neuron call"):
        capi.check(capi.call_submit(capi.call_from(product), byref(batch)))


def test_launch_options_and_tensor_maps(stream, simulator):
    kernel, x = idle_kernel("tensor_map", (128, 64)), cuda.empty((8, 16), "float16")
    tiles, handle = ctypes.create_string_buffer(128), capi.kernel_from(kernel)
    tiling = {"ptr": x.ptr, "shape": (8, 16), "strides": (32, 2), "ndim": 2, "dtype_code": 2, "dtype_bits": 16}
    assert capi.tensor_map_encode(struct("tiling_t", **tiling, box=(4, 16), swizzle=32, l2_promotion=128), tiles) == 0
    assert tiles.raw == bytes(cuda.tensor_map(x, (4, 16), swizzle=32))
    with pytest.raises(ValueError, match="tensor map"):
        capi.check(capi.tensor_map_encode(struct("tiling_t", **tiling, box=(4, 3)), tiles))

    def launch(**options):
        given = struct("launch_t", grid=(4, 1, 1), block=(32, 1, 1), **options)
        capi.check(
            capi.kernel_launch_with(handle, capi.stream_from(stream), given, byref(c_void_p(ctypes.addressof(tiles))))
        )

    found = launched(simulator, launch, cluster=(2, 1, 1), flags=3)
    assert (found.cluster, found.cooperative, found.programmatic, found.arguments) == ((2, 1, 1), 1, 1, (tiles.raw,))
    stream.synchronize()
    for options in ({"flags": 4}, {"cluster": (3, 1, 1)}):
        with pytest.raises(ValueError):
            launch(**options)
    assert capi.kernel_occupancy(handle, 256, 0) == kernel.occupancy(256) == 8


def test_variables():
    module = cuda.Module(".version 7.0\n.target sm_75\n.address_size 64\n.visible .global .u32 v[3];")
    address, size = c_void_p(), c_int64()
    assert capi.module_variable(capi.module_from(module), b"v", byref(address), byref(size)) == 0
    assert (address.value, size.value) == (module.variable("v", "int32").ptr, 12)
    with pytest.raises(ValueError, match="no variable"):
        capi.check(capi.module_variable(capi.module_from(module), b"w", byref(address), byref(size)))


def test_a_graphs_update_and_timing(stream):
    x, events, value, elapsed = filled(4, 0), [cuda.Event(timing=True) for _ in range(2)], c_float(2), c_float(-1)
    began, ended, handle = *map(capi.event_from, events), capi.stream_from(stream)
    with stream.capture() as graph:
        x.fill_async(1, stream)

    @ctypes.CFUNCTYPE(c_int64, c_void_p)
    def enqueue(address):
        return (
            capi.event_record(began, handle)
            or capi.stream_fill(handle, address, byref(value), 4, 4)
            or capi.event_record(ended, handle)
        )

    assert capi.graph_update(graph, stream, enqueue, x.ptr) == capi.graph_launch(capi.graph_from(graph), handle) == 0
    assert capi.event_milliseconds(began, ended, byref(elapsed)) == 0 and elapsed.value >= 0
    assert capi.event_query(ended) == 1 and x.numpy(stream=stream).tolist() == [2] * 4


def work_of(kind, blas, out):
    """An object that owns what its work needs, and the step that sets `out` to 4 by it."""
    stream, x = blas.stream, filled((4, 4), 1)
    if kind == "layer":
        layer = blas.linear((4, 4), np.ones((4, 4), "float32"))
        return layer, lambda: capi.linear_run(capi.linear_from(layer), x.ptr, out.ptr, None)
    if kind == "convolution":
        conv = cudnn.Dnn(stream).conv2d((1, 1, 4, 4), np.full((1, 1, 1, 1), 4, "float32"))
        return conv, lambda: capi.conv2d_run(capi.conv2d_from(conv), x.ptr, out.ptr, None)
    if kind == "kernel":
        kernel, values = axpy_kernel(), [c_float(4), c_void_p(x.ptr), c_void_p(out.ptr), c_int64(16)]
        launch = struct("launch_t", grid=(1, 1, 1), block=(16, 1, 1))
        return kernel, lambda kept=x: capi.kernel_launch_with(
            capi.kernel_from(kernel), capi.stream_from(stream), launch, (c_void_p * 4)(*map(ctypes.addressof, values))
        )
    call = blas.bind(x, x, out)
    if kind == "call":
        return call, lambda: capi.call_execute(capi.call_from(call))
    if kind == "plan":
        (plan := accelrt.Plan()).gemm(blas, x, x, out)
        return plan, lambda: capi.ok(capi.plan_run(capi.plan_from(plan), 1, 0))
    with stream.capture() as graph:
        call.execute()
    return graph, lambda: capi.graph_launch(capi.graph_from(graph), capi.stream_from(stream))


@pytest.mark.parametrize("kind", ["layer", "convolution", "kernel", "call", "plan", "graph"])
def test_an_object_may_be_closed_while_its_step_runs(blas, kind):
    owner, step = work_of(kind, blas, out := filled((4, 4), 0))
    assert step() == 0
    owner.close()
    assert (out.numpy(stream=blas.stream if kind in ("layer", "convolution", "kernel") else None) == 4).all()


@pytest.mark.parametrize("kind", ["layer", "convolution", "kernel", "call"])
def test_a_graph_keeps_what_its_steps_own(blas, stream, kind):
    owner, step = work_of(kind, blas, out := filled((4, 4), 0))
    with stream.capture() as graph:
        pass
    capi.graph_update(graph, stream, ctypes.CFUNCTYPE(c_int64, c_void_p)(lambda _: step()), None)
    owner.close(), stream.synchronize()
    with pytest.raises(ValueError, match="returned the count 1"):
        capi.graph_update(graph, stream, ctypes.CFUNCTYPE(c_int64, c_void_p)(lambda _: 1), None)
    graph.launch(stream)
    assert (out.numpy(stream=None if kind == "call" else stream) == 4).all()


def test_a_graph_may_be_updated_while_its_step_runs(blas, stream):
    graph, _ = work_of("graph", blas, out := filled((4, 4), 0))
    handles = capi.graph_from(graph), capi.stream_from(stream)
    for value in (2, 3):
        with stream.capture(update=graph):
            cuda.copy_async(out, filled((4, 4), value), stream)
        assert capi.graph_launch(*handles) == 0
    assert (out.numpy() == 3).all()


def test_products(blas):
    a, out, handle = filled((2, 4, 4), 256, "float16"), filled((2, 4, 4), 0), capi.blas_from(blas)
    gemm = dict.fromkeys(["m", "n", "k", "lda", "ldb", "ldc"], 4) | {"a": a.ptr, "b": a.ptr, "out": out.ptr, "alpha": 1}
    gemm |= {"batch": 2, "stride_a": 16, "stride_out": 16, "dtype_code": 2, "dtype_bits": 16, "out_is_float32": 1}
    assert capi.blas_gemm(handle, struct("gemm_t", **gemm)) == 0 and (out.numpy(stream=blas.stream) == 2**18).all()
    for error, change in [(TypeError, {"dtype_code": 0}), (ValueError, {"stride_out": 0}), (ValueError, {"batch": -1})]:
        with pytest.raises(error):
            capi.check(capi.blas_gemm(handle, struct("gemm_t", **gemm | change)))
    layer, x = blas.linear((8, 4), np.ones((4, 4), "float32")), filled((8, 4), 1)
    assert capi.linear_run_rows(capi.linear_from(layer), 3, x.ptr, out.ptr, None) == 0
    assert out.numpy(stream=blas.stream)[0, :, 0].tolist() == [4, 4, 4, 2**18]
    assert capi.linear_run_rows(capi.linear_from(layer), 9, x.ptr, out.ptr, None) < 0


@pytest.mark.simulator
def test_every_object_gives_its_handle(stream, blas, path):
    dnn, model, weight = cudnn.Dnn(stream), neuron.Model(add_neff()), np.ones((1, 1, 1, 1), "float32")
    with stream.capture() as graph:
        cuda.empty(4).fill_async(1, stream)
    rnn = dnn.rnn("gru", (1, 1, 1), dict.fromkeys(["weight_ih_l0", "weight_hh_l0"], np.ones((3, 1), "float32")))
    owners = [blas.linear(1, weight[0, 0]), dnn.conv2d(weight.shape, weight), dnn.pool2d("max", weight.shape, 1), rnn]
    owners += [
        cuda.Context(),
        cuda.Event(),
        axpy_kernel(),
        graph,
        neuron.Tensor(4),
        cufile.File(path, backend="cufile"),
    ]
    owners += [dnn, blas, model, stream]
    handles = [capi.handle_from(owner) for owner in owners]
    assert (
        handles == [owner.handle for owner in owners]
        and len({0, *handles, blas.lt_handle, *model.bind().handles}) == 18
    )
    assert cufile.File(path, backend="posix").handle is None
    for owner in owners:
        owner.close()
        with pytest.raises(accelrt.Closed):
            capi.handle_from(owner)
    with pytest.raises(TypeError, match="handle"):
        capi.handle_from(accelrt.Plan())


def test_any_function_of_a_library():
    driver, version = accelrt.load("cuda"), ctypes.c_int()
    assert capi.address(b"cuda", b"cuCtxSetCurrent") == driver.address("cuCtxSetCurrent")
    assert ctypes.CFUNCTYPE(ctypes.c_int, c_void_p)(driver.address("cuDriverGetVersion"))(byref(version)) == 0
    assert version.value // 1000 == driver.version[0]
    for absent in (lambda: capi.address(b"cuda", b"cuAbsent"), lambda: driver.address("cuInit\0")):
        with pytest.raises(accelrt.Unsupported, match="exports no"):
            absent()
