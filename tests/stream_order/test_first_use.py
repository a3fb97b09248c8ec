"""A library's first call of each kind may load something. That must not ruin another library's capture."""

import numpy as np
import pytest
from support import filled, foreign, run_python

from accelrt import Plan, cublas, cuda, cudnn


def products(blas):
    pool, half = filled((3, 16, 16), 1), filled((16, 16), 1, "float16")
    a, out = pool[0], pool[1]
    return {
        "a shape": lambda: blas.gemm(a[:8], a, out[:8]),
        "a dtype": lambda: blas.gemm(half, half, cuda.empty(half.shape, "float16")),
        "a transpose": lambda: blas.gemm(a, a, out, transpose_b=True),
        "a batch": lambda: blas.gemm(pool[:1].reshape(2, 8, 16), a, out.reshape(2, 8, 16)),
        "an alignment": lambda: blas.gemm(pool.reshape(-1)[1:257].reshape(16, 16), a, pool[2]),
        "a beta": lambda: blas.gemm(a, a, out, beta=1),
        "a mode": lambda: blas.gemm(a, a, out, math=cublas.Math.TF32),
        "the first": lambda: blas.gemm(a, a, out),
    }


def test_each_new_kind_of_product_is_excused(blas):
    kinds, theirs = products(blas), foreign.Stream()
    kinds.pop("the first")()
    for name, product in kinds.items():
        with theirs.capture():
            assert foreign.on_another_thread(product).numpy().min() >= 16, name


def test_each_new_way_to_run_a_layer_is_excused(blas):
    layer, theirs = blas.linear(16, np.ones((16, 16), "float32")), foreign.Stream()
    x, outs, plan = filled(17, 1), filled((2, 16), 0), Plan()
    plan.linear(layer, x[:16], outs[0], outs[0])
    runs = [lambda: layer.run(x[:16], outs[0]), plan.run, lambda: layer.run(x[:16], outs[1], outs[0])]
    for run in [*runs, lambda: layer.run(x[1:], outs[0], outs[0])]:
        with theirs.capture():
            run()
    assert outs.numpy()[:, 0].tolist() == [48, 48]


def test_a_repeated_product_pays_nothing(blas, simulator):
    layer, x = blas.linear((16, 16), np.ones((16, 16), "float32")), filled((16, 16), 1)
    out, pool = cuda.empty(x.shape), filled((64, 16), 1)
    runs = [lambda rows=rows: blas.gemm(pool[:rows], x, pool[32 : 32 + rows]) for rows in range(1, 33)]
    for _ in range(2):
        simulator.reset()
        for run in [*runs, lambda: layer.run(x, out)]:
            run()
    assert "cuThreadExchangeStreamCaptureMode" not in simulator.calls


STEPS = """
    import ctypes
    from support import foreign
    stream, theirs = cuda.Stream(), foreign.Stream()
    x, out = cuda.to_device(np.ones((1, 1, 16, 16), "float32")), cuda.empty((1, 1, 16, 16))
    steps = dict(
        gemm=["accelrt.load('cublas')", "blas = cublas.Blas(stream)", "blas.gemm(x[0], x[0], out[0])", "del blas"],
        linear=[
            "accelrt.load('cublaslt')", "blas = cublas.Blas(stream)", "layer = blas.linear(x.shape, x[0, 0])",
            "layer.run(x, out)", "del layer, blas",
        ],
        conv=[
            "accelrt.load('cudnn')", "dnn = cudnn.Dnn(stream)", "conv = dnn.conv2d(x.shape, x[..., :1, :1])",
            "conv.run(x, out)", "del conv, dnn",
        ],
    )[sys.argv[1]]
    number = int(sys.argv[2])
    if sys.argv[3] == "warm":
        cuda.warm_up()
    exec("\\n".join(steps[:number]))
    state, handle = ctypes.c_int(), ctypes.c_void_p(theirs.handle)
    foreign.call("cuStreamBeginCapture_v2", handle, foreign.GLOBAL)
    try:
        foreign.on_another_thread(lambda: exec(steps[number], globals()))
    finally:
        foreign.call("cuStreamIsCapturing", handle, ctypes.byref(state))
        print(steps[number], "keeps" if state.value == 1 else "LOSES", "the capture", flush=True)
        os._exit(0)
"""


@pytest.mark.parametrize("warmth", ["cold", "warm"])
@pytest.mark.parametrize(("kind", "count"), [("gemm", 4), ("linear", 5), ("conv", 5)])
def test_which_step_loses_a_capture(kind, count, warmth, answer):
    """Each step has a fresh process, in which those before it ran outside the capture."""
    lines = [run_python(STEPS, kind, number, warmth).stdout.strip() for number in range(count)]
    answer(f"Which step of a {warmth} {kind} loses another thread's global capture?", "; ".join(lines))
    assert all(line.endswith("keeps the capture") for line in lines), lines


def test_after_a_warm_up_no_handle_is_made(simulator, stream):
    cuda.warm_up(0)
    simulator.reset()
    x = filled((1, 1, 4, 4), 1)
    cublas.Blas(stream).linear(x.shape, x[0, 0]).run(x, cuda.empty(x.shape))
    cudnn.Dnn(stream).conv2d(x.shape, x).run(x, cuda.empty((1, 1, 1, 1)))
    assert not {"cublasCreate_v2", "cublasLtCreate", "cudnnCreate"} & set(simulator.calls)


@pytest.mark.simulator
def test_a_warm_up_passes_over_what_is_forbidden():
    code = "cuda.warm_up(1); print(sorted(name for name in simulator.calls if name.startswith(('cublas', 'cudnn'))))"
    assert run_python(code, env={"ACCELRT_DRIVER_ONLY": 1}).stdout == "[]\n"
