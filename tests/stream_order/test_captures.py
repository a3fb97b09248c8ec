"""accelrt never ruins a capture: another thread's, another library's, or its own."""

import gc
from functools import partial

import numpy as np
import pytest
import support
from support import Interface, axpy_kernel, filled, foreign, run_python
from support.foreign import lag, on_another_thread

import accelrt
from accelrt import Plan, cublas, cuda, cudnn, cufile
from accelrt.testing import _native


def waits_and_queries(path):
    stream, x = cuda.Stream(), cuda.empty(4)
    start = cuda.Event(timing=True).record(stream)
    x.fill_async(1, stream)
    end = cuda.Event(timing=True).record(stream)
    stream.query(), end.query(), end.synchronize(), stream.synchronize()
    return end.milliseconds_since(start) >= 0 and stream.query()


def copies(path):
    x, pinned = cuda.to_device(np.ones(4, "float32")), cuda.empty_pinned(4)
    cuda.copy(pinned, x)
    x.fill(2)
    return (np.asarray(pinned) + x.numpy() == 3).all()


def many_temporaries(path):
    stream, total = cuda.Stream(), cuda.empty(4)
    for _ in range(3000):
        cuda.copy_async(total, Interface(total_source := filled(4, 1)), stream)
    return (total.numpy() == total_source.numpy()).all()


def file_io(backend):
    def run(path):
        x, back = filled(1 << 20, 1), cuda.empty(1 << 20)
        with cufile.File(path, "w+", backend) as file, cufile.register(back):
            file.write(x)
            file.read_many([(back[index : index + 8], 0) for index in range(0, 256, 8)])
            file.submit_read(back).result()
        return (back.numpy() == 1).all()

    return run


def products(path):
    one = filled((1, 1), 1)
    return cublas.Blas(cuda.Stream()).gemm(one, one, cuda.empty((1, 1))).numpy() == 1


def convolutions(path):
    one = filled((1, 1, 1, 1), 1)
    return cudnn.Dnn(cuda.Stream()).conv2d(one.shape, one, activation="relu").run(one, cuda.empty(one.shape)).numpy()


def kernels_and_graphs(path):
    stream, x, kernel = cuda.Stream(), filled(4, 1), axpy_kernel()
    with stream.capture() as graph:
        kernel.launch(stream, 1, 4, 1, x, x, 4)
    graph.launch(stream)
    return (x.numpy() == 2).all()


def plans(path):
    stream, x, host, plan = cuda.Stream(), cuda.empty(4), np.zeros(4, "float32"), Plan()
    plan.copy(x, filled(4, 1), stream)
    plan.copy(host, x)
    plan.synchronize(stream)
    return plan.run(2) == 2 and host.all()


WORK = {
    **{work.__name__: work for work in (waits_and_queries, copies, many_temporaries, products, convolutions)},
    **{work.__name__: work for work in (kernels_and_graphs, plans)},
    **{f"files by {backend}": file_io(backend) for backend in ("auto", "posix")},
}


@pytest.mark.threads
@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("where", ["another thread", "the same thread"])
def test_beside_a_capture_in_the_global_mode(work, where, tmp_path):
    theirs, x = foreign.Stream(), filled(4, 0)
    address = x.ptr

    def run():
        succeeded = WORK[work](tmp_path / "file")
        gc.collect()
        return succeeded

    with theirs.capture() as graph:
        foreign.fill(theirs.handle, address, 4, 7)
        assert on_another_thread(run) if where == "another thread" else run()
    graph.launch(theirs.handle)
    assert (x.numpy(stream=theirs) == 7).all()


@pytest.mark.threads
@pytest.mark.parametrize("kind", ["gemm", "conv"])
@pytest.mark.parametrize("step", ["run", "drop"])
def test_a_warm_handle_beside_a_capture_in_the_global_mode(kind, step):
    theirs, one, out = foreign.Stream(), filled((1, 1, 1, 1), 1), cuda.empty((1, 1, 1, 1))
    if kind == "gemm":
        held = [partial(cublas.Blas(cuda.Stream()).gemm, one[0], one[0], out[0])]
    else:
        held = [partial(cudnn.Dnn(cuda.Stream()).conv2d(one.shape, one, activation="relu").run, one, out)]
    held[0]().numpy()
    out.fill(0)
    with theirs.capture():
        on_another_thread(held[0] if step == "run" else held.clear)
    assert out.numpy().item() == (step == "run")


def test_a_dropped_handle_is_used_again(simulator):
    for _ in range(3):
        assert products(None) and convolutions(None)
    assert simulator.calls["cublasCreate_v2"] == simulator.calls["cudnnCreate"] == 1


def test_a_handle_that_is_used_again_forgets_its_mode_and_its_graph(stream):
    fine, ones = cuda.to_device(np.eye(64, dtype="float32") * np.float32(1 + 2**-14)), filled((64, 64), 1)
    with cublas.Blas(stream) as blas, stream.capture():
        blas.gemm(fine, ones, cuda.empty((64, 64)), math=cublas.Math.TF32)
    assert cublas.Blas(cuda.Stream()).gemm(fine, ones, cuda.empty((64, 64))).numpy()[0, 0] > 1


@pytest.mark.threads
def test_earlier_work_on_a_capturing_stream_can_be_awaited(stream):
    x, y = cuda.empty(4), cuda.empty(4)
    lag(stream)
    x.fill_async(1, stream)
    with stream.capture():
        y.fill_async(2, stream)
        assert (on_another_thread(x.numpy) == 1).all()


@pytest.mark.parametrize("kind", [foreign.Array, foreign.ArrayWithInterface])
@pytest.mark.parametrize("capturer", ["ours", "theirs"])
@pytest.mark.parametrize("blocking", [False, True])
def test_a_cupy_like_array_in_a_capture_on_its_own_stream(kind, capturer, blocking):
    theirs, out = foreign.Stream(blocking=blocking), filled((2, 2), 0)
    blas, a = cublas.Blas(theirs), kind(filled((2, 2), 1), theirs)
    with blas.stream.capture() if capturer == "ours" else theirs.capture() as graph:
        blas.gemm(a, a, out)
    assert not out.numpy().any()
    graph.launch(theirs.handle)
    assert (out.numpy(stream=theirs) == 2).all()


def test_a_blocking_call_on_a_cupy_like_array_in_a_capture_is_refused(path):
    theirs, file = foreign.Stream(), cufile.File(path, device=0)
    a = foreign.ArrayWithInterface(filled(4, 1), theirs)
    with theirs.capture():
        for blocking in (file.read, file.submit_read, cuda.view, cuda.to_device):
            with pytest.raises(accelrt.Busy, match="captur"):
                blocking(a)


def test_a_cupy_like_arrays_stream_is_ordered_both_ways(stream):
    theirs, x, seen, threes = foreign.Stream(), filled(4, 0), cuda.empty((2, 4)), filled(4, 3)
    a = foreign.ArrayWithInterface(x, theirs)
    foreign.fill(theirs.handle, x.ptr, 4, 1)
    cuda.copy_async(seen[0], a, stream)
    lag(stream)
    cuda.copy_async(a, threes, stream)
    cuda.copy_async(seen[1], a, theirs)
    assert seen.numpy()[:, 0].tolist() == [1, 3]


@pytest.mark.parametrize("consumer", [None, 1, 2, "another"])
def test_an_export_cannot_leave_a_capture(consumer, stream):
    x, another = filled(4, 0), cuda.Stream()
    with stream.capture() as graph:
        x.fill_async(1, stream)
        with pytest.raises(accelrt.Busy, match="captur"):
            x.__dlpack__(stream=another.handle if consumer == "another" else consumer)
        assert x.__dlpack__(stream=stream.handle) and x.__dlpack__(stream=-1)
    graph.launch(stream)
    assert (x.numpy() == 1).all()


def test_an_export_into_a_capture_is_complete(stream):
    theirs, x, copy = foreign.Stream(), cuda.empty(4), cuda.empty(4)
    lag(stream)
    x.fill_async(1, stream)
    with theirs.capture():
        x.__dlpack__(stream=theirs.handle)
    cuda.copy(copy, x, stream=cuda.Stream())
    assert (copy.numpy() == 1).all()


@pytest.mark.parametrize("route", ["on its stream", "by a producer", "by wait", "by a plan"])
def test_another_librarys_graph_keeps_all_that_it_uses(route):
    theirs, out = foreign.Stream(), filled((64, 64), 0)
    stream = theirs if route in ("on its stream", "by a plan") else cuda.Stream()
    blas, a, plan = cublas.Blas(stream), filled((64, 64), 1), Plan()
    target = Interface(out, stream=theirs.handle) if route == "by a producer" else out
    plan.gemm(blas, a, a, target)
    with theirs.capture() as graph:
        if route == "by wait":
            stream.wait(theirs)
        plan.run() if route == "by a plan" else blas.gemm(a, a, target)
        if route == "by wait":
            cuda.Stream.wrap(theirs).wait(stream)
        blas.close(), plan.close()
        del a, blas, stream
    filled((64, 64), 5), gc.collect()
    if not support.on_hardware:
        accelrt.testing.start().leaks()  # which destroys the handle
    graph.launch(theirs.handle)
    assert (out.numpy(stream=theirs) == 64).all()


def test_another_librarys_graph_lets_go_when_it_is_gone(simulator):
    theirs, out = foreign.Stream(), cuda.empty((2, 2))
    blas = cublas.Blas(theirs)
    with theirs.capture() as graph:
        for _ in range(2):
            blas.gemm(out_a := filled((2, 2), 1), out_a, out)
    del out_a
    assert simulator.leaks()["device memory"] == 4  # two operands, one workspace, and out
    graph.launch(theirs.handle)
    del graph
    cuda.empty(1)
    assert simulator.live["device memory"] == 4
    theirs.synchronize()
    cuda.empty(1)
    assert simulator.live["device memory"] == 1


def test_a_graph_is_not_launched_in_a_capture(stream):
    theirs, x, plan = foreign.Stream(), filled(4, 0), Plan()
    with stream.capture() as inner:
        x.fill_async(1, stream)
    plan.launch(inner, stream)
    with stream.capture(), theirs.capture(foreign.RELAXED):
        for launch in (lambda: inner.launch(stream), lambda: inner.launch(theirs), plan.run):
            with pytest.raises(accelrt.Busy, match="captur"):
                launch()
    assert not x.numpy().any()


@pytest.mark.parametrize("recorder", ["method", "plan", "in their capture"])
def test_an_event_of_a_capture_means_nothing_outside_it(recorder):
    theirs, other, event, plan = foreign.Stream(), cuda.Stream(), cuda.Event(), Plan()
    stream = cuda.Stream.wrap(theirs)
    plan.record(event, stream)
    with theirs.capture() if recorder == "in their capture" else stream.capture():
        plan.run() if recorder == "plan" else event.record(stream)
        with pytest.raises(accelrt.Busy, match="captur"):
            event.synchronize()
    for use in (event.synchronize, event.query, lambda: other.wait(event)):
        with pytest.raises(accelrt.Error, match="recorded in a graph's capture"):
            use()
    event.record(stream).synchronize()
    assert event.query()


@pytest.mark.parametrize("awaited", ["event", "stream"])
def test_a_capture_that_waits_for_outside_work_waits_at_once(awaited, stream):
    other, x, y = cuda.Stream(), cuda.empty(4), cuda.empty(4)
    lag(other)
    x.fill_async(1, other)
    event = other.record()
    with stream.capture() as graph:
        stream.wait(event if awaited == "event" else other)
        stream.wait(cuda.Event())
        cuda.copy_async(y, x, stream)
    graph.launch(stream)
    assert (y.numpy() == 1).all()


def test_two_captures_do_not_merge(stream):
    other = cuda.Stream()
    with stream.capture(), other.capture():
        for wait in (lambda: stream.wait(other), lambda: stream.wait(other.record())):
            with pytest.raises(accelrt.Busy, match="cannot join"):
                wait()
        with pytest.raises(accelrt.Busy, match="cannot join"):
            cuda.Stream.wrap(1).wait(other)


def test_a_stream_may_be_closed_while_it_is_in_a_capture(stream):
    other, x = cuda.Stream(), filled(4, 0)
    with stream.capture() as graph:
        other.wait(stream)
        x.fill_async(1, other)
        stream.wait(other)
        other.close()
    graph.launch(stream)
    assert (x.numpy() == 1).all()


@pytest.mark.parametrize("kind", ["conv", "rnn", "gemm"])
@pytest.mark.parametrize("capturer", ["ours", "theirs"])
def test_a_graph_shares_no_workspace_with_a_direct_run(kind, capturer, random):
    theirs, elsewhere = foreign.Stream(), cuda.Stream()
    dnn, blas = cudnn.Dnn(theirs), cublas.Blas(theirs)
    if kind == "conv":
        operation = dnn.conv2d((2, 16, 8, 8), random.random((16, 16, 3, 3), "float32"), padding=1, activation="relu")
        run, shape = operation.run, operation.x_shape
    elif kind == "rnn":
        run, shape = dnn.rnn("gru", (4, 2, 8), [random.random((24, 8), "float32")] * 2).run, (4, 2, 8)
    else:
        run, shape = (lambda x, out: blas.gemm(x, x, out)), (32, 32)
    inputs, outs = (
        [cuda.to_device(random.random(shape, "float32")) for _ in range(2)],
        [cuda.empty(shape) for _ in "ab"],
    )
    expected = [run(x, cuda.empty(shape)).numpy() for x in inputs]
    with dnn.stream.capture() if capturer == "ours" else theirs.capture() as graph:
        run(inputs[0], outs[0])
    for _ in range(5):
        graph.launch(elsewhere.handle)
        run(inputs[1], outs[1])
    np.testing.assert_allclose([outs[0].numpy(stream=elsewhere), outs[1].numpy()], expected, rtol=1e-5)


def test_probes_tell_the_truth_during_a_capture():
    code = """
        def probe():
            names = "nrt", "neuron", "nvrtc", "cufile", "cublas", "cudnn"
            return [accelrt.is_available(name) for name in names], neuron.core_count(), cuda.state()
        with cuda.Stream().capture():
            during = probe()
        print(during == probe(), during[0][0] == during[0][1])
    """
    assert run_python(code).stdout == "True True\n"


@pytest.mark.simulator
@pytest.mark.parametrize(
    "probe", ["accelrt.is_available('nrt')", "accelrt.is_available('neuron')", "neuron.core_count()"]
)
def test_a_probe_may_open_its_library_during_a_capture(probe):
    code = f"testing.start(['cuda'])\nwith cuda.Stream().capture():\n    print(bool({probe}))"
    assert run_python(code, devices=False, env={"ACCELRT_LIB_NRT": _native.path_of("nrt")}).stdout == "True\n"


@pytest.mark.simulator
def test_another_thread_may_open_a_library_during_a_capture():
    code = """
        from support.foreign import on_another_thread
        with cuda.Stream().capture():
            print(on_another_thread(lambda: cufile.File(sys.executable, device=0, backend="cufile").route))
    """
    assert run_python(code).stdout == "cufile\n"
