"""A bound call does what its unbound twin does, with every guard."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from support import Interface, axpy_kernel, capi_calls, filled, foreign, run_python

import accelrt
from accelrt import cublas, cuda, cudnn


class Bound(NamedTuple):
    call: cuda.Call
    maker: object


def product(stream, x, out):
    blas = cublas.Blas(stream)
    return Bound(blas.bind(x, cuda.to_device(np.eye(2, dtype="float32")), out, alpha=2), blas)


def layer(stream, x, out):
    layer = cublas.Blas(stream).linear((4, 2), 2 * np.eye(2, dtype="float32"))
    return Bound(layer.bind(x, out), layer)


def launch(stream, x, out):
    kernel = axpy_kernel()
    return Bound(kernel.bind(stream, 1, 4, 2, x, out, 4), kernel)


def convolution(stream, x, out):
    conv = cudnn.Dnn(stream).conv2d((1, 1, 2, 2), np.full((1, 1, 1, 1), 2, "float32"))
    return Bound(conv.bind(cuda.view(x)[None, None], cuda.view(out)[None, None]), conv)


@pytest.fixture(params=[product, layer, launch, convolution])
def bind(request):
    """Its call leaves 2 * x in `out`, which starts as zeros."""
    return request.param


def test_it_keeps_its_arrays_and_is_awaited(bind, stream):
    x, out = filled((2, 2), 3), filled((2, 2), 0)
    call = bind(stream, x, out).call
    x.close(), gc.collect()
    assert call.execute() is None and call.stream == stream
    call.close()
    assert (out.numpy() == 6).all()


@pytest.mark.parametrize("closed", ["call", "maker", "stream"])
def test_closing(bind, stream, closed):
    bound, plan = bind(stream, filled((2, 2), 3), filled((2, 2), 0)), accelrt.Plan()
    plan.execute(bound.call)
    handle = capi_calls.call_from(bound.call)
    getattr(bound, closed, stream).close()
    for run in (bound.call.execute, plan.run, lambda: capi_calls.check(capi_calls.call_execute(handle))):
        with pytest.raises(accelrt.Closed):
            run()


def test_it_follows_and_leads_another_librarys_stream(bind, stream):
    theirs, x, out, seen = foreign.Stream(), filled((2, 2), 0), filled((2, 2), 0), np.zeros((2, 2), "float32")
    call = bind(stream, Interface(x, stream=theirs.handle), Interface(out, stream=theirs.handle)).call
    foreign.fill(theirs.handle, x.ptr, 4, 5)
    call.execute()
    cuda.copy_async(seen, Interface(out), theirs)
    cuda.Stream.wrap(theirs).synchronize()
    assert (seen == 10).all()


@pytest.mark.parametrize("by_plan", [False, True])
@pytest.mark.parametrize("owner", ["accelrt", "another library"])
def test_a_capture_keeps_what_it_uses(bind, owner, by_plan):
    stream = cuda.Stream() if owner == "accelrt" else foreign.Stream()
    out, plan = filled((2, 2), 0), accelrt.Plan()
    call = bind(stream, filled((2, 2), 3), out).call
    plan.execute(call)
    with stream.capture() as graph:
        plan.run() if by_plan else call.execute()
    del call, plan
    gc.collect()
    graph.launch(stream.handle)
    assert (out.numpy(stream=stream) == 6).all()


def test_from_capi(bind, stream):
    out = filled((2, 2), 0)
    call = bind(stream, filled((2, 2), 3), out).call
    assert capi_calls.call_execute(capi_calls.call_from(call)) == 0
    assert (out.numpy(stream=stream) == 6).all()


@pytest.mark.parametrize("move", ["data", "offset", "storage", "resize"])
def test_a_tensor_that_has_moved_is_refused(bind, stream, torch, move):
    pool, out = torch.ones(3, 2, 2).cuda(), filled((2, 2), 0)
    x = pool[0].detach()
    call = bind(stream, x, out).call
    call.execute()
    assert (out.numpy() == 2).all()
    moves = {
        "data": lambda: setattr(x, "data", torch.ones(2, 2).cuda()),
        "offset": lambda: setattr(x, "data", pool[1]),
        "storage": lambda: pool.untyped_storage().resize_(0),
        "resize": lambda: x.resize_(1),
    }
    moves[move]()
    for use in (call.execute, lambda: capi_calls.call_from(call)):
        with pytest.raises(ValueError, match="moved"):
            use()


@pytest.mark.threads
def test_each_product_has_its_own_math_and_waits_for_the_lock(blas):
    a = filled((16, 16), 1 + 2**-15)

    def run(math):
        out = cuda.empty((16, 16))
        call = blas.bind(a, cuda.to_device(np.eye(16, dtype="float32")), out, math=math)
        return {(call.execute(), out.numpy()[0, 0].item())[1] for _ in range(50)}

    with ThreadPoolExecutor(2) as pool:
        exact, rounded = pool.map(run, [cublas.Math.FP32, cublas.Math.TF32])
    assert exact == {1 + 2**-15} and len(rounded) == 1
    call = blas.bind(a, a, cuda.empty((16, 16)))
    with blas.lock(), pytest.raises(accelrt.Busy):
        call.execute()


def test_a_first_product_beside_a_global_capture(blas):
    call = blas.bind(filled((3, 5), 1), filled((5, 7), 1), out := cuda.empty((3, 7)))
    with foreign.Stream().capture():
        foreign.on_another_thread(call.execute)
    assert (out.numpy() == 5).all()


def test_arguments_are_checked_when_it_is_bound(blas):
    with pytest.raises(ValueError, match="do not make a product"):
        blas.bind(cuda.empty((2, 3)), cuda.empty((2, 3)), cuda.empty((2, 3)))
    with pytest.raises(TypeError, match="bind"):
        accelrt.Plan().execute(blas)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused():
    code = """
        x = cuda.to_device(np.ones((2, 2), "float32"))
        call = cublas.Blas(cuda.Stream()).bind(x, x, cuda.empty((2, 2)))
        if os.fork() == 0:
            with pytest.raises(accelrt.ForkError):
                call.execute()
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(code).stdout == "7\n"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_16_bit_inputs_with_a_float32_output(blas, dtype, batch):
    a, b = (cuda.empty((*batch, 4, 4), dtype) for _ in "ab")
    a.fill(256), b.fill(256)
    out = filled((*batch, 4, 4), 1)
    assert (blas.gemm(a, b, out, beta=1).numpy() == 4 * 65536 + 1).all()  # neither input's dtype could hold that
    for arrays in [(out, out, a), (a, out, filled((4, 4), 0)), (a, b, cuda.empty((*batch, 4, 4), "float64"))]:
        with pytest.raises(TypeError, match="float32 for the 16-bit"):
            blas.gemm(*arrays)


@pytest.mark.parametrize("shape", [(70, 64), (1, 64), (64,), (65, 64), (2, 3, 64), (0, 64)])
def test_a_layer_takes_fewer_rows(blas, random, shape):
    weight, bias, x = (random.integers(-3, 4, each).astype("float32") for each in ((8, 64), 8, shape))
    layer = blas.linear((7, 10, 64), weight, bias)
    added = np.ones((*shape[:-1], 8), "float32")
    on_device, residual, out = cuda.to_device(x), cuda.to_device(added), cuda.empty(added.shape)
    with blas.stream.capture() as graph:  # the first use of that number of rows
        layer.run(on_device, out, residual)
    graph.launch(blas.stream)
    np.testing.assert_array_equal(out.numpy(), x @ weight.T + bias + 1)
    np.testing.assert_array_equal(layer.run(on_device, out).numpy(), x @ weight.T + bias)


def test_a_layer_refuses_more_rows_and_other_results(blas):
    layer = blas.linear((4, 2), np.ones((3, 2), "float32"))
    for x, out, name in [((5, 2), (5, 3), "x"), ((2, 2), (4, 3), "out"), ((2, 2), (6,), "out"), ((), (3,), "x")]:
        with pytest.raises(ValueError, match=f"{name} has shape"):
            layer.run(cuda.empty(x), cuda.empty(out))
