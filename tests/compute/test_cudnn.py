from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support import filled, run_python

import accelrt
from accelrt import cuda, cudnn

FINE = np.float32(1 + 2**-14)  # TF32 rounds it to 1


@pytest.fixture
def dnn(stream):
    with cudnn.Dnn(stream) as dnn:
        yield dnn


def pair(random, low, high):
    return tuple(random.integers(low, high + 1, 2).tolist())


def assert_close(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(
        ours.numpy().astype("float64"), theirs.detach().double().numpy(), atol=tolerance, rtol=tolerance
    )


@pytest.mark.vendor
@pytest.mark.parametrize("seed", range(32))
def test_convolution_matches_torch(dnn, torch, seed):
    random = np.random.default_rng(torch.manual_seed(seed).initial_seed())
    dtype, tolerance = [(torch.float32, 1e-4), (torch.float64, 1e-10), (torch.float16, 2e-2), (torch.bfloat16, 1e-1)][
        seed % 7 % 4
    ]
    groups, activation = int(random.integers(1, 4)), [None, "relu", "sigmoid", "tanh"][seed % 4]
    geometry = pair(random, 1, 3), pair(random, 0, 2), pair(random, 1, 2), groups
    x = torch.randn(2, 2 * groups, *pair(random, 6, 11)).to(dtype)
    weight = (torch.randn(3 * groups, 2, *pair(random, 1, 3)) / 2).to(dtype)
    bias = torch.randn(3 * groups).to(dtype) if random.random() < 0.7 else None
    expected = torch.conv2d(x.double(), weight.double(), bias if bias is None else bias.double(), *geometry)
    conv = dnn.conv2d(x.shape, cuda.to_device(weight) if seed % 2 else weight, bias, *geometry, activation)
    assert conv.out_shape == expected.shape

    finish = getattr(torch, activation or "clone")
    residual, out = torch.randn(expected.shape).to(dtype), cuda.empty(conv.out_shape, dtype)
    assert_close(conv.run(cuda.to_device(x), out), finish(expected), tolerance)
    assert_close(conv.run(cuda.to_device(x), out, cuda.to_device(residual)), finish(expected + residual), tolerance)
    cuda.copy(out, residual)
    assert_close(conv.run(cuda.to_device(x), out, out), finish(expected + residual), tolerance)


@pytest.mark.vendor
@pytest.mark.parametrize("seed", range(15))
def test_pooling_matches_torch(dnn, torch, seed):
    random = np.random.default_rng(torch.manual_seed(seed).initial_seed())
    x, geometry = torch.randn(2, 3, *pair(random, 4, 9)), (pair(random, 2, 4), pair(random, 1, 3), pair(random, 0, 1))
    mode, functional = ["max", "average", "average_exclude_padding"][seed % 3], torch.nn.functional
    if mode == "max":
        expected = functional.max_pool2d(x, *geometry)
    else:
        expected = functional.avg_pool2d(x, *geometry, count_include_pad=mode == "average")
    pool = dnn.pool2d(mode, x.shape, *geometry)
    assert_close(pool.run(cuda.to_device(x), cuda.empty(pool.out_shape)), expected)


@pytest.mark.vendor
@pytest.mark.parametrize("seed", range(24))
def test_rnns_match_torch(dnn, torch, seed):
    random = np.random.default_rng(torch.manual_seed(seed).initial_seed())
    cell, bidirectional, batch_first, ragged = ["lstm", "gru"][seed % 2], *(bool(random.integers(2)) for _ in range(3))
    steps, batch, width, hidden, layers = random.integers(1, (7, 5, 6, 6, 4)).tolist()
    module = getattr(torch.nn, cell.upper())(
        width, hidden, layers, seed % 5 > 0, batch_first, bidirectional=bidirectional
    )
    x = torch.randn((batch, steps, width) if batch_first else (steps, batch, width))
    lengths = random.integers(1, steps + 1, batch) if ragged else np.full(batch, steps)
    weights = module.state_dict() if seed % 3 else [cuda.to_device(value) for value in module.state_dict().values()]
    rnn = dnn.rnn(cell, x.shape, weights, layers, bidirectional, batch_first=batch_first)

    first = [torch.randn(rnn.state_shape) for _ in range(1 + (cell == "lstm"))]
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False)
    expected, last = module(packed, tuple(first) if cell == "lstm" else first[0])
    out, state_out = cuda.empty(rnn.out_shape), [cuda.empty(rnn.state_shape) for _ in first]
    rnn.run(cuda.to_device(x), out, lengths if ragged else None, [*map(cuda.to_device, first)], state_out)
    assert_close(out, torch.nn.utils.rnn.pad_packed_sequence(expected, batch_first, total_length=steps)[0])
    for ours, theirs in zip(state_out, last if cell == "lstm" else [last], strict=True):
        assert_close(ours, theirs)


@pytest.mark.vendor
@pytest.mark.parametrize("algorithm", ["standard", "persistent_dynamic"])
def test_a_captured_two_layer_bidirectional_lstm(dnn, torch, algorithm):
    torch.manual_seed(0)
    module, x = torch.nn.LSTM(32, 64, 2, bidirectional=True), torch.randn(20, 4, 32)
    lstm = dnn.rnn("lstm", x.shape, module.state_dict(), layers=2, bidirectional=True, algorithm=algorithm)
    on_device, out = cuda.to_device(x), cuda.empty(lstm.out_shape)
    with dnn.stream.capture() as graph:
        lstm.run(on_device, out)
    if algorithm == "standard":
        lstm.run(on_device, out, lengths=[1, 2, 3, 4])  # the graph keeps its own lengths
    graph.launch(dnn.stream)
    assert_close(out, module(x)[0], 1e-3)


def gru_weights(width=3, hidden=2):
    shapes = {"weight_ih_l0": (3 * hidden, width), "weight_hh_l0": (3 * hidden, hidden)}
    return {name: np.ones(shape, "float32") for name, shape in shapes.items()}


def test_mismatches_are_reported_when_preparing(dnn):
    weight, x = np.ones((8, 3, 3, 3), "float32"), (1, 3, 8, 8)
    for error, message, prepare in [
        (ValueError, r"\(1, 4, 8, 8\).*\(8, 3, 3, 3\)", lambda: dnn.conv2d((1, 4, 8, 8), weight)),
        (ValueError, r"\(1, 3, 2, 2\).*\(8, 3, 3, 3\)", lambda: dnn.conv2d((1, 3, 2, 2), weight)),
        (ValueError, r"bias has shape \(7,\).*\(8, 3, 3, 3\)", lambda: dnn.conv2d(x, weight, np.ones(7, "float32"))),
        (TypeError, "bias is float64", lambda: dnn.conv2d(x, weight, np.ones(8))),
        (TypeError, "int32", lambda: dnn.conv2d(x, weight.astype("int32"))),
        (ValueError, "groups=0", lambda: dnn.conv2d(x, weight, groups=0)),
        (ValueError, "stride", lambda: dnn.conv2d(x, weight, stride=0)),
        (ValueError, "activation", lambda: dnn.conv2d(x, weight, activation="gelu")),
        (ValueError, "x_shape", lambda: dnn.conv2d((3, 8, 8), weight)),
        (OverflowError, "x_shape", lambda: dnn.conv2d((65536, 3, 1024, 1024), weight)),
        (ValueError, r"window \(9, 9\).*\(1, 3, 8, 8\)", lambda: dnn.pool2d("max", x, 9)),
        (ValueError, "mode", lambda: dnn.pool2d("min", x, 2)),
        (
            ValueError,
            r"weight_ih_l0 has shape \(6, 3\).*\(5, 1, 4\) needs \(6, 4\)",
            lambda: dnn.rnn("gru", (5, 1, 4), gru_weights()),
        ),
        (
            ValueError,
            "lacks.*weight_hh_l0_reverse",
            lambda: dnn.rnn("gru", (5, 1, 3), gru_weights(), bidirectional=True),
        ),
        (ValueError, "cell", lambda: dnn.rnn("tanh", (5, 1, 3), gru_weights())),
    ]:
        with pytest.raises(error, match=message):
            prepare()


def test_bad_arrays_are_refused_when_running(dnn):
    gru, x, out = dnn.rnn("gru", (5, 2, 3), gru_weights()), cuda.empty((5, 2, 3)), cuda.empty((5, 2, 2))
    for error, message, arguments in [
        (ValueError, r"out has shape \(5, 2, 3\).*\(5, 2, 2\)", (x, x)),
        (TypeError, "x must be float32", (x.view("int32"), out)),
        (ValueError, "overlaps", (x, x.reshape(-1)[:20].reshape(5, 2, 2))),
        (ValueError, "lengths", (x, out, [5, 6])),
        (ValueError, "lengths", (x, out, [0, 1])),
        (ValueError, "lengths has 1", (x, out, [5])),
        (TypeError, "state must be one array", (x, out, None, (x, x))),
    ]:
        with pytest.raises(error, match=message):
            gru.run(*arguments)
    dnn.close()
    with pytest.raises(accelrt.Closed):
        gru.run(x, out)


def test_the_persistent_algorithm_checks_nvrtc_first(dnn, simulator):
    accelrt.set_driver_only(True)
    with pytest.raises(accelrt.LibraryForbidden, match="nvrtc"):
        dnn.rnn("gru", (5, 1, 3), gru_weights(), algorithm="persistent_dynamic")
    assert "cudnnCreateRNNDescriptor" not in simulator.calls


def scaled(dnn, **options):
    conv = dnn.conv2d((1, 64, 8, 8), np.eye(64, dtype="float32").reshape(64, 64, 1, 1) * FINE, **options)
    return conv.run(filled(conv.x_shape, 1), cuda.empty(conv.out_shape)).numpy().max()


def test_fp32_means_no_tf32(dnn):
    assert scaled(dnn) == scaled(dnn, activation="relu") == FINE


def test_tf32_is_passed_on(dnn, simulator):
    assert scaled(dnn, math=cudnn.Math.TF32) == 1


def test_a_fused_call_that_cudnn_declines_is_made_in_parts(dnn, simulator):
    assert scaled(dnn, activation="relu") == FINE and "cudnnConvolutionForward" not in simulator.calls
    simulator.fail("cudnnConvolutionBiasActivationForward", 3002)
    assert scaled(dnn, activation="relu") == FINE and simulator.calls["cudnnActivationForward"] == 1


@pytest.mark.threads
def test_threads_use_the_handle_one_at_a_time(dnn, simulator):
    pool = dnn.pool2d("average", (1, 1, 2, 2), 2)
    with ThreadPoolExecutor(4) as threads:
        with simulator.hold("cudnnPoolingForward"):
            runs = [threads.submit(pool.run, filled(pool.x_shape, n), cuda.empty(pool.out_shape)) for n in range(4)]
            simulator.held(1)
            with pytest.raises(TimeoutError):
                simulator.held(2, timeout=0.1)
        assert [run.result().numpy().item() for run in runs] == [0, 1, 2, 3]


def test_a_fused_bfloat16_convolution_has_the_workspace_that_it_really_needs(stream):
    x, weight = np.ones((1, 256, 32, 32), ml_dtypes.bfloat16), np.ones((32, 256, 3, 3), ml_dtypes.bfloat16)
    conv = cudnn.Dnn(stream).conv2d(x.shape, weight, stride=2, padding=1, activation="relu")
    out = conv.run(cuda.to_device(x), cuda.empty(conv.out_shape, "bfloat16")).numpy()
    assert (out[0, :, 1:, 1:] == 256 * 9).all() and (out[0, :, 0, 0] == 256 * 4).all()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shifted", ["x", "weight", "bias", "out", "residual"])
def test_a_fused_convolution_takes_any_address(shifted, dtype, stream):
    def ones(name, *shape):
        whole = cuda.empty(np.prod(shape) + 1, dtype)
        whole.fill(1)
        return (whole[1:] if name == shifted else whole[:-1]).reshape(shape)

    x = ones("x", 1, 8, 8, 8)
    conv = cudnn.Dnn(stream).conv2d(x.shape, ones("weight", 8, 8, 3, 3), ones("bias", 8), activation="relu")
    out = conv.run(x, ones("out", *conv.out_shape), ones("residual", *conv.out_shape))
    np.testing.assert_allclose(out.numpy().astype("float32"), 8 * 9 + 2, rtol=1e-2)


@pytest.mark.simulator
def test_a_release_without_the_deprecated_calls_still_runs_an_rnn():
    code = """
        from accelrt import _dl as dl
        from accelrt._core import _tables
        for slot, (library, _, optional) in enumerate(_tables.SYMBOLS):
            if library == "cudnn" and optional:
                dl.fill_slot(slot, 0)
        dnn, one = cudnn.Dnn(cuda.Stream()), np.ones((1, 1, 1, 1), "float32")
        for prepare in (lambda: dnn.conv2d(one.shape, one), lambda: dnn.pool2d("max", one.shape, 1)):
            with pytest.raises(accelrt.Unsupported, match="has no cudnn"):
                prepare()
        gru = dnn.rnn("gru", (1, 1, 1), [np.zeros((3, 1), "float32")] * 2)
        print(gru.run(cuda.to_device(one[0]), cuda.empty(gru.out_shape)).numpy(), simulator.violations)
    """
    assert run_python(code).stdout == "[[[0.]]] []\n"


def test_an_empty_batch_gives_an_empty_result(stream):
    dnn, x = cudnn.Dnn(stream), cuda.empty((0, 3, 8, 8))
    conv, pool = dnn.conv2d(x.shape, np.ones((4, 3, 3, 3), "float32")), dnn.pool2d("max", x.shape, 2)
    assert conv.run(x, out := cuda.empty(conv.out_shape), out).numpy().shape == (0, 4, 6, 6)
    assert pool.run(x, cuda.empty(pool.out_shape)).numpy().shape == (0, 3, 4, 4)
