from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import filled, run_python, sanitized, strided

import accelrt
from accelrt import cublas, cuda
from accelrt.cublas import Math

TOLERANCES = {"float32": 1e-5, "float64": 1e-12, "float16": 2e-2, "bfloat16": 1e-1}
FINE = np.float32(1 + 2**-14)  # TF32 rounds it to 1
# How an operand lies in its allocation: that allocation's shape for (batch, rows, columns), and the view.
LAYOUTS = {
    "packed": (lambda b, r, c: (b, r, c), lambda x: x),
    "padded": (lambda b, r, c: (b, r + 1, c + 2), lambda x: x[:, 1:, 1:-1]),
    "by columns": (lambda b, r, c: (b, c, r), lambda x: x.transpose(0, 2, 1)),
    "interleaved": (lambda b, r, c: (r, b, c), lambda x: x.transpose(1, 0, 2)),
}


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_each_dtype(dtype, blas, random):
    kind = getattr(ml_dtypes, dtype, dtype)
    a, b, c = (random.uniform(-1, 1, shape).astype(kind) for shape in ((3, 5, 7), (7, 4), (3, 5, 4)))
    expected = 2 * a.astype("float64") @ b.astype("float64") - c.astype("float64")
    batch = blas.gemm(cuda.to_device(a), cuda.to_device(b), cuda.to_device(c), alpha=2, beta=-1)
    single = blas.gemm(cuda.to_device(a[0]), cuda.to_device(b), cuda.to_device(c[0]), alpha=2, beta=-1)
    np.testing.assert_allclose(batch.numpy().astype("float64"), expected, atol=TOLERANCES[dtype])
    np.testing.assert_allclose(single.numpy().astype("float64"), expected[0], atol=TOLERANCES[dtype])


@given(
    sizes=st.tuples(st.integers(1, 3), *[st.integers(0, 6)] * 3),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 3),
    transposes=st.tuples(st.booleans(), st.booleans()),
    scales=st.tuples(st.sampled_from([1, -0.5, 0]), st.sampled_from([0, 1, 2])),
    shared_b=st.booleans(),
)
def test_any_shape_stride_and_transpose(blas, sizes, layouts, transposes, scales, shared_b):
    (batch, m, n, k), random = sizes, np.random.default_rng(0)
    shapes = [
        (batch, *(m, k)[:: -1 if transposes[0] else 1]),
        (1 if shared_b else batch, *(k, n)[:: -1 if transposes[1] else 1]),
        (batch, m, n),
    ]
    wholes = [random.uniform(-1, 1, LAYOUTS[layout][0](*shape)) for layout, shape in zip(layouts, shapes, strict=True)]
    views = [LAYOUTS[layout][1] for layout in layouts]
    on_device = [cuda.to_device(whole) for whole in wholes]
    operands = [strided(whole, view) for whole, view in zip(on_device, views, strict=True)]
    blas.gemm(*operands, alpha=scales[0], beta=scales[1], transpose_a=transposes[0], transpose_b=transposes[1])

    a, b, out = (view(whole) for whole, view in zip(wholes, views, strict=True))
    a, b = (x.transpose(0, 2, 1) if flip else x for x, flip in zip((a, b), transposes, strict=True))
    out[...] = scales[0] * a @ b + scales[1] * out
    np.testing.assert_allclose(on_device[2].numpy(stream=blas.stream), wholes[2], atol=1e-12)  # the padding too


def test_bad_operands_never_reach_cublas(blas, simulator):
    a, out = cuda.empty((4, 4)), cuda.empty((4, 4))
    for error, message, operands in [
        (ValueError, r"a is \(4, 3\); b is \(4, 4\)", (cuda.empty((4, 3)), a, out)),
        (TypeError, "float64", (a, cuda.empty((4, 4), "float64"), out)),
        (TypeError, "int32", [x.view("int32") for x in (a, a, out)]),
        (ValueError, "a must be on device 0, but is in host", (np.eye(4, dtype="float32"), a, out)),
        (ValueError, "out must be on device 0, but is on device 1", (a, a, cuda.empty((4, 4), device=1))),
        (ValueError, "overlaps", (a, out, out)),
        (ValueError, "a must be a matrix", (a[0], a, out)),
        (ValueError, "b must have contiguous", (a, strided(cuda.empty((8, 8)), lambda x: x[::2, ::2]), out)),
        (ValueError, "b must have contiguous", (a, strided(a, lambda x: x[::-1]), out)),
    ]:
        with pytest.raises(error, match=message):
            blas.gemm(*operands)
    with pytest.raises(TypeError, match="math"):
        blas.gemm(a, a, out, math="tf32")
    assert not [name for name in simulator.calls if "emm" in name]


def ran_in(blas, math):
    a = cuda.to_device(np.eye(64, dtype="float32") * FINE)
    product = blas.gemm(a, filled((64, 64), 1), cuda.empty((64, 64)), math=math).numpy()[0, 0]
    return Math.FP32 if product == FINE else Math.TF32


def test_fp32_is_exact_after_tf32(blas):
    ran_in(blas, Math.TF32)
    assert ran_in(blas, Math.FP32) is Math.FP32


def test_only_a_change_of_mode_calls_the_vendor(blas, simulator):
    simulator.reset()
    modes = [Math.FP32, Math.FP32, Math.TF32, Math.TF32, Math.FP32]
    assert [ran_in(blas, math) for math in modes] == modes
    assert simulator.calls["cublasSetMathMode"] == 2


@pytest.mark.parametrize("then", list(Math))
def test_a_failed_switch_leaves_no_wrong_mode(blas, simulator, then):
    simulator.fail("cublasSetMathMode")
    with pytest.raises(accelrt.CublasError, match="CUBLAS_STATUS_INTERNAL_ERROR"):
        ran_in(blas, Math.TF32)
    assert ran_in(blas, then) is then


@pytest.mark.threads
def test_threads_each_get_their_mode(blas, simulator):
    simulator.delay("cublasSgemm_v2", 0.0005)
    modes = [Math.FP32, Math.TF32] * 40
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda math: ran_in(blas, math), modes)) == modes


def test_using_a_blas_inside_its_lock_raises(blas):
    with blas.lock(Math.TF32) as handle:
        assert handle
        with pytest.raises(accelrt.Busy, match="lock"):
            ran_in(blas, Math.FP32)
        with pytest.raises(accelrt.Busy), blas.lock():
            pass
    assert ran_in(blas, Math.FP32) is Math.FP32


@pytest.mark.threads
def test_a_waiter_does_not_keep_the_gil_from_the_holder():
    code = """
        blas, a, out = cublas.Blas(cuda.Stream()), cuda.to_device(np.eye(2)), cuda.empty((2, 2), "float64")
        waiter = threading.Thread(target=blas.gemm, args=(a, a, out))
        with blas.lock():
            waiter.start()
            time.sleep(0.1)
            assert waiter.is_alive()
        waiter.join()
        print(out.numpy().trace())
    """
    assert run_python(code).stdout == "2.0\n"


def test_a_blas_holds_its_stream():
    blas = cublas.Blas(cuda.Stream())
    assert ran_in(blas, Math.FP32) is Math.FP32
    blas.stream.close()
    with pytest.raises(accelrt.Closed):
        ran_in(blas, Math.FP32)


@pytest.mark.simulator
def test_dropped_temporaries_take_flat_memory():
    code = """
        from support import axpy_kernel
        def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
        stream, count = cuda.Stream(), int(sys.argv[1])
        blas, kernel, one = cublas.Blas(stream), axpy_kernel(), cuda.to_device(np.ones((1, 1), "float32"))
        total, most = cuda.to_device(np.zeros((1, 1), "float32")), 0
        for step in range(count):
            temporary = cuda.empty((1, 1))
            cuda.copy_async(temporary, one, stream)
            if step % 100:
                blas.gemm(temporary, one, total, beta=1)
            else:
                kernel.launch(stream, 1, 1, 1.0, temporary, total, 1)
            if step % 997 == 0:
                most = max(most, simulator.live["device memory"])
            if step == count // 10:
                early = resident()
        assert total.numpy().item() == count and not simulator.violations
        print(most, resident() - early)
    """
    most_alive, growth = map(int, run_python(code, 20_000 if sanitized else 200_000).stdout.split())
    assert most_alive < 3000 and (sanitized or growth < 2 << 20)
