import ml_dtypes
import numpy as np
import pytest
import support
from support import Interface, compile_library, filled, run_python, sanitized
from support.wheels import include_flags, wheel_library

import accelrt
from accelrt import Plan, cublas, cuda

BFLOAT16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}


def assert_close(out, expected):
    tolerance = 1e-3 if out.dtype == "float32" else 8 * float(ml_dtypes.finfo(out.dtype).eps)
    np.testing.assert_allclose(out.numpy().astype("float64"), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "out_dtype"), [("f4", "f4"), ("f2", "f2"), (BFLOAT16, BFLOAT16), ("f2", "f4")])
@pytest.mark.parametrize(("has_bias", "has_residual"), [(False, False), (True, False), (True, True)])
def test_it_matches_numpy(blas, random, activation, dtype, out_dtype, has_bias, has_residual):
    x, weight = (random.uniform(-1, 1, shape).astype(dtype) for shape in ((2, 3, 40), (24, 40)))
    bias, residual = (random.uniform(-1, 1, shape).astype(out_dtype) for shape in (24, (2, 3, 24)))
    layer = blas.linear(x.shape, weight, bias if has_bias else None, activation, out_dtype)
    assert (layer.x_shape, layer.out_shape, layer.out_dtype) == (x.shape, residual.shape, out_dtype)
    out = cuda.empty(layer.out_shape, out_dtype)
    assert layer.run(cuda.to_device(x), out, cuda.to_device(residual) if has_residual else None) is out
    summed = (
        x.astype("f8") @ weight.astype("f8").T + has_bias * bias.astype("f8") + has_residual * residual.astype("f8")
    )
    assert_close(out, ACTIVATIONS[activation](summed))


@pytest.mark.parametrize("view", [lambda w: w[:5, :3], lambda w: w.T[1:6, 2:5]], ids=["rows", "columns"])
@pytest.mark.parametrize("row", range(3))
def test_a_weight_may_be_a_view_and_arrays_need_only_their_elements_aligned(blas, random, view, row):
    weights, inputs = random.random((8, 8), "float32"), random.random((3, 3), "float32")
    layer, outs = blas.linear(3, view(cuda.to_device(weights))), filled((3, 5), 1)
    layer.run(cuda.to_device(inputs)[row], outs[row], residual=outs[row])
    assert_close(outs[row], view(weights) @ inputs[row] + 1)


@pytest.mark.parametrize(("x_dtype", "weight_dtype"), [(E4M3, E4M3), (E5M2, E4M3), (E4M3, E5M2)])
@pytest.mark.parametrize(("out_dtype", "bias_dtype"), [(None, BFLOAT16), (None, "f2"), ("f4", BFLOAT16)])
def test_float8_with_scales(blas, random, x_dtype, weight_dtype, out_dtype, bias_dtype):
    if cuda.Device(0).compute_capability < (8, 9):
        pytest.skip("needs float8")
    x, weight = random.uniform(-4, 4, (3, 32)).astype(x_dtype), random.uniform(-4, 4, (16, 32)).astype(weight_dtype)
    bias, x_scale = random.random(16).astype(bias_dtype), filled(1, 0)
    layer = blas.linear(x.shape, weight, bias, None, out_dtype, (x_scale, 0.125), x_dtype=x_dtype)
    x_scale.fill(0.25)  # it is read at each run
    out = layer.run(cuda.to_device(x), cuda.empty(layer.out_shape, out_dtype or bias_dtype))
    assert_close(out, x.astype("f8") @ weight.astype("f8").T / 32 + bias.astype("f8"))
    with pytest.raises(ValueError, match="16 bytes"):
        layer.run(cuda.empty(x.size + 1, x_dtype)[1:].reshape(x.shape), out)


def test_a_layer_keeps_its_math_mode(blas):
    fine, ones = np.eye(64, dtype="float32") * np.float32(1 + 2**-14), filled((64, 64), 1)
    exact, fast = blas.linear(ones.shape, fine), blas.linear(ones.shape, fine, math=cublas.Math.TF32)
    blas.gemm(ones, ones, cuda.empty(ones.shape), math=cublas.Math.TF32)
    assert exact.run(ones, cuda.empty(ones.shape)).numpy()[0, 0] > 1
    assert fast.run(ones, cuda.empty(ones.shape)).numpy()[0, 0] == 1 or support.on_hardware


def test_a_run_is_one_call_and_layers_share_a_workspace(blas, simulator):
    x, out, weight = filled((4, 64), 1), cuda.empty((4, 64)), filled((64, 64), 1)
    layers = [blas.linear(x.shape, weight) for _ in range(3)]
    assert layers[0].workspace_bytes and simulator.live["device memory"] == 4
    layers[1].run(x, out)
    simulator.reset()
    layers[1].run(x, out)
    assert {name: count for name, count in simulator.calls.items() if "Ctx" not in name} == {"cublasLtMatmul": 1}


@pytest.mark.parametrize("how", ["graph", "plan"])
def test_a_graph_and_a_plan_keep_what_they_use(stream, blas, how):
    x, outs, elsewhere, plan = filled((4, 64), 1), cuda.empty((2, 4, 64)), cuda.Stream(), Plan()
    layer = blas.linear(x.shape, np.ones((64, 64), "float32"), np.ones(64, "float32"))
    if how == "plan":
        plan.linear(layer, x, outs[0])
        plan.linear(layer, x, outs[1], outs[0])
        del layer, x
        assert plan.run() == 1 and outs.numpy()[:, 0, 0].tolist() == [65, 130]
        return
    with stream.capture() as graph:
        layer.run(x, outs[0])
        with pytest.raises(accelrt.Busy, match="prepare it first"):
            blas.linear(x.shape, filled((64, 64), 1))
    graph.launch(elsewhere)
    layer.run(x, outs[1])  # beside the graph, so a shared workspace would be a race
    layer.close()
    graph.launch(elsewhere)
    assert (outs.numpy() == 65).all()


def test_it_takes_torchs_tensors(torch, blas):
    module, x = torch.nn.Linear(8, 4), torch.randn(2, 8)
    layer = blas.linear(x.shape, module.weight.cuda(), module.bias.cuda(), "gelu")
    out = layer.run(x.cuda(), torch.empty(2, 4, device="cuda"))
    torch.testing.assert_close(out.cpu(), torch.nn.functional.gelu(module(x), approximate="tanh"), atol=1e-3, rtol=0)


def test_bad_layers_and_runs_never_reach_the_library(blas, simulator):
    weight, narrow, x, out = filled((3, 4), 1), np.zeros((16, 16), E4M3), filled((2, 4), 1), cuda.empty((2, 3))
    for error, message, arguments in [
        (ValueError, r"\(out_features, 5\)", ((2, 5), weight)),
        (ValueError, "x_shape must have", ((4, 0), weight)),
        (OverflowError, "rows", ((2**20, 2**20, 4), weight)),
        (TypeError, "not float64", (4, np.ones((3, 4)))),
        (ValueError, "weight must have contiguous", (2, weight[:, ::2])),
        (ValueError, "on device 1", (4, cuda.empty((3, 4), device=1))),
        (ValueError, r"bias must have shape \(3,\)", (4, weight, filled(4, 0))),
        (TypeError, "bias must be float32", (4, weight, np.ones(3))),
        (ValueError, "tanh form", (4, weight, None, "silu")),
        (TypeError, "out_dtype cannot be float16", (4, weight, None, None, "float16")),
        (ValueError, "scales go with", (4, weight, None, None, None, (1, 1))),
        (TypeError, "pair", (16, narrow, None, None, None, 1.0)),
        (ValueError, "one float32", (16, narrow, None, None, None, (1, filled(2, 1)))),
        (ValueError, "multiples of 16", (8, narrow[:, :8])),
        (ValueError, "contiguous rows", (16, cuda.to_device(narrow).T)),
    ]:
        with pytest.raises(error, match=message):
            blas.linear(*arguments)
    with pytest.raises(TypeError, match="cannot multiply"):
        blas.linear(16, narrow.astype(E5M2), x_dtype=E5M2)
    assert not [name for name in simulator.calls if name.startswith("cublasLt")]
    layer, shifted = blas.linear(x.shape, weight), cuda.empty(7)
    for error, message, arguments in [
        (ValueError, r"x has shape \(4, 2\)", (x.reshape(4, 2), out)),
        (TypeError, "out must be float32", (x, out.view("int32"))),
        (ValueError, "in host memory", (x.numpy(), out)),
        (ValueError, "read-only", (x, Interface(out, data=(out.ptr, True)))),
        (ValueError, "overlaps x", (x, x.reshape(8)[:6].reshape(2, 3))),
        (ValueError, "overlaps the weight", (x, weight.reshape(4, 3)[:2])),
        (ValueError, "a part of out", (x, shifted[:6].reshape(2, 3), shifted[1:].reshape(2, 3))),
    ]:
        with pytest.raises(error, match=message):
            layer.run(*arguments)
    blas.close()
    with pytest.raises(accelrt.Closed):
        layer.run(x, out)
    assert "cublasLtMatmul" not in simulator.calls


def test_a_layer_with_no_algorithm_says_so(blas, simulator):
    simulator.fail("cublasLtMatmulAlgoGetHeuristic", 15)
    with pytest.raises(accelrt.Unsupported, match=r"8\.9"):
        blas.linear(16, np.zeros((16, 16), E4M3))


@pytest.mark.simulator
def test_cublaslt_is_simulated_with_cublas_and_obeys_the_policy():
    code = """
        os.environ["ACCELRT_LIB_CUBLASLT"] = "/nowhere"
        testing.start(["cuda", "cublas"])
        blas = cublas.Blas(cuda.Stream())
        print(accelrt.load("cublasLt").simulated, cublaslt.version())
        accelrt.set_driver_only(True)
        with pytest.raises(accelrt.LibraryForbidden, match="cublaslt"):
            blas.linear(1, np.ones((1, 1), "float32"))
    """
    assert run_python(code, devices=False).stdout == "True (13, 1, 0)\n"


# Only the calls that need a GPU are replaced. This one reads back, from the real descriptors, what it was given.
WITHOUT_A_GPU = """
#include <cublasLt.h>
#include <stdio.h>
int accelrt_stand_in;
#define READ(kind, type, handle, attribute) \\
    ({ type value = 0; size_t size; \\
       cublasLt##kind##GetAttribute(handle, attribute, &value, sizeof value, &size) ? -9 : value; })
#define SHOW(layout) \\
    printf("%ux%lux%lu/%ld ", READ(MatrixLayout, uint32_t, layout, CUBLASLT_MATRIX_LAYOUT_TYPE), \\
           READ(MatrixLayout, uint64_t, layout, CUBLASLT_MATRIX_LAYOUT_ROWS), \\
           READ(MatrixLayout, uint64_t, layout, CUBLASLT_MATRIX_LAYOUT_COLS), \\
           READ(MatrixLayout, int64_t, layout, CUBLASLT_MATRIX_LAYOUT_LD))
cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) { return 0; }
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t product, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t preference, int room,
    cublasLtMatmulHeuristicResult_t *results, int *count) {
    if (READ(MatmulPreference, uint32_t, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) == 16) {
        SHOW(a), SHOW(b), SHOW(d);
        printf("%d %d %u %d\\n", READ(MatmulDesc, int32_t, product, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE),
               READ(MatmulDesc, int32_t, product, CUBLASLT_MATMUL_DESC_TRANSA),
               READ(MatmulDesc, uint32_t, product, CUBLASLT_MATMUL_DESC_EPILOGUE),
               READ(MatmulDesc, uint64_t, product, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) != 0);
    }
    *results = (cublasLtMatmulHeuristicResult_t){0}, *count = 1;
    return 0;
}
"""


@pytest.mark.vendor
@pytest.mark.cuda12
@pytest.mark.simulator
@pytest.mark.skipif(sanitized, reason="it is not instrumented")
def test_real_cublaslt_takes_the_descriptors(tmp_path):
    real = wheel_library("cublaslt")
    flags = [*include_flags("cublaslt"), "-Wl,--no-as-needed", real, f"-Wl,-rpath,{real.parent}"]
    library = compile_library(WITHOUT_A_GPU, tmp_path / "lib.so", *flags)
    code = """
        from ml_dtypes import bfloat16, float8_e4m3fn
        from accelrt import _dl as dl
        from accelrt._core import loader
        testing.start(["cuda", "cublas"])
        loader.adopt("cublaslt", dl.open_library(sys.argv[1]), [])
        blas = cublas.Blas(cuda.Stream())
        blas.linear((2, 3, 8), np.zeros((4, 8), "float32"), np.zeros(4, "float32"), "gelu", math=cublas.Math.TF32)
        blas.linear((5, 8), cuda.empty((8, 4), "float16").T, activation="relu")
        blas.linear(32, np.zeros((16, 32), float8_e4m3fn), np.zeros(16, bfloat16), None, "float32", (1, 2))
    """
    assert run_python(code, library, devices=False).stdout.splitlines() == [
        "0x8x4/8 0x8x6/8 0x4x6/4 77 1 36 0",
        "2x4x8/4 2x8x5/8 2x4x5/4 68 0 2 0",
        "28x32x16/32 28x32x1/32 0x16x1/16 68 1 4 1",
    ]


@pytest.mark.parametrize("how", ["direct", "graph", "plan"])
@pytest.mark.parametrize("depth", [8, 64])
def test_a_bias_at_any_address_is_read_at_each_run(blas, stream, how, depth):
    x, biases, outs = filled((2, depth), 1, "float16"), filled(9, 0, "float16"), cuda.empty((2, 2, 8), "float16")
    layer, plan = blas.linear(x.shape, np.ones((8, depth), "float16"), biases[1:]), Plan()
    plan.linear(layer, x, outs[0])
    with stream.capture() as graph:
        layer.run(x, outs[0])
    elsewhere = cuda.Stream()
    for value in (1, 2):
        biases.fill(value)
        {"direct": lambda: layer.run(x, outs[0]), "graph": lambda: graph.launch(elsewhere), "plan": plan.run}[how]()
        layer.run(x, outs[1])
        assert (outs.numpy() == depth + value).all()


@pytest.mark.parametrize("shift", [0, 1], ids=["aligned", "not aligned"])
def test_a_residual_apart_from_out_is_left_as_it_is(blas, shift):
    layer, residual = blas.linear(8, np.ones((8, 8), "float32"), activation="relu"), filled(8, -3)
    out = layer.run(filled(8, 1), filled(9, 100)[shift : shift + 8], residual)
    assert (out.numpy() == 5).all() and (residual.numpy() == -3).all()


@pytest.mark.parametrize(("x_shape", "features"), [((0, 4), 3), ((2, 0, 4), 3), ((2, 4), 0)])
def test_an_empty_layer_gives_an_empty_result(blas, x_shape, features):
    layer, plan = blas.linear(x_shape, np.ones((features, 4), "float32"), np.ones(features, "float32")), Plan()
    x, out = cuda.empty(x_shape), cuda.empty(layer.out_shape)
    plan.linear(layer, x, out, out)
    assert layer.run(x, out).numpy().shape == (*x_shape[:-1], features) and plan.run() == 1
