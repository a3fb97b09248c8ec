"""The questions under "What only hardware can settle" in docs/verification.md. The hardware report has the answers.

Each probe also asserts what accelrt relies on. On the simulator the answers are only the simulator's.
"""

import itertools
import time
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p

import ml_dtypes
import numpy as np
import pytest
import support
from support import filled, foreign, run_python
from support.driver import ACTIVE, GLOBAL, RELAXED, take_violations

import accelrt
from accelrt import cublas, cuda, cudnn, cufile


@pytest.fixture
def may_be_refused():
    yield
    if not support.on_hardware:
        take_violations()


def outcome(step):
    try:
        step()
    except (accelrt.Error, ValueError) as error:
        return f"no ({error})"
    return "yes"


def keeps_a_global_capture(driver, mode, step):
    stream = driver.begin(driver.stream(), GLOBAL)
    driver.on_new_thread(lambda: driver.in_mode(mode, step))
    is_kept = driver.capture_status(stream) == ACTIVE
    driver.end(stream)
    return is_kept


def test_what_the_relaxed_mode_excuses(driver, answer, may_be_refused):
    memory, stream = driver.memory(), driver.stream()
    event = driver.record(stream)
    steps = {
        "an allocation": lambda: driver.make(driver.cuMemAlloc_v2, driver.cuMemFree_v2, c_size_t(1 << 30)),
        "a pinned allocation": driver.pinned,
        "a free": lambda: driver.destroy(memory),
        "a stream's wait": lambda: driver.cuStreamSynchronize(stream),
        "an event's wait": lambda: driver.cuEventSynchronize(event),
        "a module's load": driver.kernel,
        "a cuBLAS handle": driver.blas,
        "a cuDNN handle": driver.dnn,
    }
    found = {name: keeps_a_global_capture(driver, RELAXED, step) for name, step in steps.items()}
    answer("What does the relaxed mode excuse beside another thread's global capture?", found)
    assert all(is_kept for name, is_kept in found.items() if "handle" not in name)  # warm_up covers those


def test_cufile_beside_a_capture(backend, path, answer):
    x, theirs = cuda.empty(4096, "uint8"), foreign.Stream()

    def transfer():
        with cufile.File(path, "r+", backend) as file, cufile.register(x):
            return file.read(x) + file.write(x)

    question = f"Does a first transfer with backend={backend!r} keep another thread's global capture?"
    try:
        with theirs.capture():
            count = foreign.on_another_thread(transfer)
    except (AssertionError, accelrt.Error) as error:
        answer(question, f"no ({error})")
        raise
    answer(question, "yes")
    assert count == 8192


FIRST_PRODUCTS = """
    from test_probes import *
    from support.driver import Driver, library
    with Driver() as driver:
        handle, stream, x, blas = driver.blas(), driver.stream(), driver.memory(1 << 20), library("cublas")
        blas.cublasSetStream_v2(handle, stream)
        def product(n):
            one, zero, a, out = byref(c_float(1)), byref(c_float(0)), c_uint64(x), c_uint64(x + (1 << 19))
            return lambda: blas.cublasSgemm_v2(handle, 0, 0, n, n, n, one, a, n, a, n, zero, out, n)
        first = keeps_a_global_capture(driver, GLOBAL, product(16))
        product(16)()
        print(first, *(keeps_a_global_capture(driver, GLOBAL, product(n)) for n in (16, 300)))
"""


def test_which_products_need_an_excuse(answer):
    first, repeated, other = run_python(FIRST_PRODUCTS).stdout.split()
    found = f"a first one: {first}; the same again: {repeated}; a new shape: {other}"
    answer("Does a bare cublasSgemm keep another thread's global capture?", found)
    assert repeated == "True"


def test_events_across_the_edge_of_a_capture(driver, answer, may_be_refused):
    stream, other = driver.stream(), driver.stream()
    before = driver.record(other)
    inside = driver.record(driver.begin(stream))
    assert driver.end(stream) == 0
    found = {
        "cuEventQuery": driver.cuEventQuery(inside),
        "cuEventSynchronize": driver.cuEventSynchronize(inside),
        "cuEventElapsedTime": driver.cuEventElapsedTime(byref(c_float()), before, inside),
        "cuStreamWaitEvent": driver.wait(other, inside),
    }
    answer("What status does a captured event give after its capture?", found)
    answer("And a capturing stream's wait for an event from outside?", driver.wait(driver.begin(stream), before))
    driver.end(stream)
    assert driver.capture_status(stream) != ACTIVE


def test_a_handle_moves_to_a_new_stream(answer):
    x, sums = filled((1, 1, 2, 2), 1), []
    for _ in range(3):
        with cuda.Stream() as stream, cublas.Blas(stream) as blas, cudnn.Dnn(stream) as dnn:
            product = blas.gemm(x[0], x[0], cuda.empty((1, 2, 2)))
            sums.append(dnn.conv2d(x.shape, x).run(product[None], cuda.empty((1, 1, 1, 1))).numpy().item())
    answer("Do cuBLAS and cuDNN handles work on a new stream once their old one is destroyed?", sums == [8] * 3)
    assert sums == [8] * 3


def test_any_pitch_within_a_device(answer, random):
    found = {}
    for pitch in (3, 17, 257, 4099, (1 << 21) + 1):
        values = random.integers(256, size=(5, pitch), dtype="uint8")
        found[pitch] = outcome(lambda values=values: assert_copied(values))
    answer("Does a two-dimensional copy within a device take this pitch?", found)
    assert set(found.values()) == {"yes"}


def assert_copied(values):
    assert (cuda.to_device(cuda.to_device(values)[:, 1:3]).numpy() == values[:, 1:3]).all()


def test_partly_pinned_memory(driver, answer, may_be_refused):
    host, x, found = np.ones(3 << 16, "uint8"), driver.memory(3 << 16), {}
    for name, part in {"start": host[: 1 << 16], "middle": host[1 << 16 : 2 << 16], "end": host[2 << 16 :]}.items():
        with cuda.pin(part):
            stream = driver.stream()
            arguments = c_uint64(x), c_void_p(host.ctypes.data), c_size_t(host.size), stream
            status = driver.cuMemcpyHtoDAsync_v2(*arguments)
            driver.cuStreamSynchronize(stream)
            driver.begin(stream)
            driver.cuMemcpyHtoDAsync_v2(*arguments)
            found[name] = status, "keeps its own capture" if driver.end(stream) == 0 else "loses its own capture"
    answer("What does a copy from host memory that is pinned only at this place give?", found)
    attribute = "can_use_host_pointer_for_registered_mem"
    answer(f"What is {attribute}?", cuda.Device(0).attribute(attribute))
    assert {status for status, _ in found.values()} <= {0, 1}


def test_which_layers_have_an_algorithm(blas, answer):
    def run(dtype, x_shift, bias_shift, has_residual):
        x = cuda.to_device(np.ones(64 * 16 + x_shift, dtype))[x_shift:].reshape(16, 64)
        out_dtype = "bfloat16" if "float8" in dtype else dtype
        bias = cuda.to_device(np.ones(32 + bias_shift, out_dtype))[bias_shift:]
        layer, out = blas.linear(x.shape, np.ones((32, 64), dtype), bias), cuda.empty((16, 32), out_dtype)
        residual = cuda.to_device(np.ones(out.shape, out_dtype)) if has_residual else None
        assert (layer.run(x, out, residual).numpy() == 65 + has_residual).all()

    ways = {"aligned": (0, 0, 0), "x + 1": (1, 0, 0), "bias + 1": (0, 1, 0), "a residual": (0, 0, 1)}
    for dtype in ("float32", "float16", ml_dtypes.bfloat16.__name__, "float8_e4m3fn"):
        found = {name: outcome(lambda dtype=dtype, way=way: run(dtype, *way)) for name, way in ways.items()}
        answer(f"Does a layer of {dtype} run?", found)
        assert "float8" in dtype or found["aligned"] == found["bias + 1"] == found["a residual"] == "yes"


def test_the_route_and_the_batches_of_cufile(backend, tmp_path, random, answer):
    values = random.integers(256, size=(256, 16384), dtype="uint8")
    values.tofile(tmp_path / "pages")
    pool = cuda.empty(values.shape, "uint8")
    with cufile.File(tmp_path / "pages", "r", backend, device=0) as file:
        requests, began = [(page, number * page.size) for number, page in enumerate(pool)], time.perf_counter()
        file.read_many(requests)
        taken = f"{(time.perf_counter() - began) * 1e3:.1f} ms for a first batch of 256 pages"
        answer(f"What does backend={backend!r} take, and why?", f"{file.route}: {file.route_reason}; {taken}")
    assert (pool.numpy() == values).all()


CONVOLUTIONS = [((1, 3, 16, 16), 5, 3), ((2, 16, 9, 9), 41, 1), ((1, 32, 12, 12), 64, 3)]


def convolve(dnn, dtype, x_shape, channels, window, activation, shift=0, weight=1, **options):
    """Of ones, with a bias of 0. Returns the operation, and the first result for each element of a filter."""
    weights = np.full((channels, x_shape[1], window, window), weight, dtype)
    conv = dnn.conv2d(x_shape, weights, np.zeros(channels, dtype), activation=activation, **options)
    x = cuda.to_device(np.ones(np.prod(x_shape) + shift, dtype))[shift:].reshape(x_shape)
    out = cuda.empty(int(np.prod(conv.out_shape)) + shift, dtype)[shift:].reshape(conv.out_shape)
    return conv, float(conv.run(x, out).numpy().flat[0]) / weights[0].size


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_fused_and_unaligned_convolutions(stream, dtype, answer):
    dnn, fused = cudnn.Dnn(stream), set()
    for shapes, activation in itertools.product(CONVOLUTIONS, (None, "relu")):
        conv, value = convolve(dnn, dtype, *shapes, activation)
        fused.add((*conv._choice, str(activation)))
        assert value == 1 and convolve(dnn, dtype, *shapes, activation, shift=1)[1] == 1
    answer(f"Do unfused convolutions of {dtype} take any address, and fused ones fit their workspace?", "yes")
    answer(f"Which (algorithm, is fused, activation) does cuDNN give for {dtype}?", sorted(fused))


def test_fma_math_excludes_tf32(stream, answer):
    dnn, fine = cudnn.Dnn(stream), np.float32(1 + 2**-12)
    runs = [convolve(dnn, "float32", *shapes, "relu", weight=fine) for shapes in CONVOLUTIONS]
    found = sorted({(conv._choice[0], value > 1 + 2**-13) for conv, value in runs})
    answer("Does each (algorithm, verdict) keep float32's precision under CUDNN_FMA_MATH?", found)
    assert all(is_exact for _, is_exact in found)


@pytest.mark.parametrize("algorithm", ["standard", "persistent_dynamic"])
def test_which_rnns_run_and_find_their_weights(stream, algorithm, random, answer):
    def run(dtype, hidden, bidirectional):
        sides = 1 + bidirectional
        gates = random.uniform(-1, 1, (sides, 3 * hidden, 8)).astype(dtype)
        weights = [matrix for side in gates for matrix in (side, np.zeros((3 * hidden, hidden), dtype))]
        rnn = cudnn.Dnn(stream).rnn("gru", (1, 1, 8), weights, 1, bidirectional, algorithm)
        _, update, new = gates.astype("float64").sum(-1).reshape(sides, 3, hidden).transpose(1, 0, 2)
        out = rnn.run(filled(rnn.x_shape, 1, dtype), cuda.empty(rnn.out_shape, dtype)).numpy()
        np.testing.assert_allclose(out.reshape(sides, hidden), np.tanh(new) / (1 + np.exp(update)), atol=0.02)

    cases = itertools.product(("float32", "float16"), (16, 100), (False, True))
    found = {case: outcome(lambda case=case: run(*case)) for case in cases}
    answer(f"Which GRUs (dtype, hidden, bidirectional) give NumPy's result with the {algorithm} algorithm?", found)
    assert algorithm != "standard" or set(found.values()) == {"yes"}
