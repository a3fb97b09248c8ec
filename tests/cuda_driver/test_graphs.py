import ctypes
import gc

import numpy as np
import pytest
from support import Interface, axpy_kernel, filled, run_python

import accelrt
from accelrt import cublas, cuda, cudnn, cufile


def test_a_graph_replays_and_holds_all_that_it_uses(stream):
    blas, dnn, kernel = cublas.Blas(stream), cudnn.Dnn(stream), axpy_kernel()
    conv = dnn.conv2d((1, 1, 2, 2), np.full((1, 1, 1, 1), 2, "float32"))
    x, between, out, total = filled((2, 2), 1), cuda.empty((1, 1, 2, 2)), cuda.empty((1, 1, 2, 2)), filled(4, 0)
    foreign = Interface(filled((2, 2), 3), stream=1)
    with stream.capture() as graph:
        blas.gemm(x, foreign, between[0][0])
        conv.run(between, out)
        kernel.launch(stream, 1, 4, 1.0, out, total, 4)
    assert not total.numpy().any()
    for owner in (blas, conv, dnn, kernel, between, out):
        owner.close()
    del foreign
    gc.collect()
    other = cuda.Stream()
    graph.launch(other)
    x.fill(2)  # waits for the launch
    graph.launch(other)
    graph.close()
    assert total.numpy().tolist() == [36] * 4
    with pytest.raises(accelrt.Closed):
        graph.launch(stream)


def test_the_workspace_of_graphs_goes_with_the_last_of_them(stream, blas, simulator):
    a, out, graphs = filled((2, 2), 1), cuda.empty((2, 2)), []
    for _ in range(2):
        with stream.capture() as graph:
            blas.gemm(a, a, out)
        graphs.append(graph)
    assert simulator.live["device memory"] == 3
    graphs.clear(), graph.close()
    assert simulator.live["device memory"] == 2
    assert (blas.gemm(a, a, out).numpy() == 2).all()  # back on the handle's own workspace


def test_a_stream_is_one_stream_however_it_is_named(stream):
    blas, out = cublas.Blas(stream.handle), cuda.empty((2, 2))
    with cuda.Stream.wrap(stream).capture() as graph:
        blas.gemm(filled((2, 2), 1), filled((2, 2), 2), out)
    stream.synchronize()
    graph.launch(stream.handle)
    assert (out.numpy() == 4).all()


def test_a_second_stream_can_join(stream):
    other, y = cuda.Stream(), filled(4, 0)
    temporary = filled(4, 5)
    with stream.capture() as graph:
        other.wait(stream)
        cuda.copy_async(y, temporary, other)
        stream.wait(other)
    del temporary
    other.synchronize()
    graph.launch(stream)
    assert (y.numpy() == 5).all()


def test_frees_wait_for_the_end_of_a_capture(stream, simulator):
    x, cycle = filled(4, 0), [cuda.empty(4), cuda.empty_pinned(4), cublas.Blas(cuda.Stream()), axpy_kernel()]
    cycle.append(cycle)
    with stream.capture() as graph:
        x.fill_async(1, stream)
        del cycle
        gc.collect()
        assert not [name for name in simulator.calls if "Free" in name or "Destroy" in name or "Unload" in name]
    assert simulator.live == {"stream": 1, "device memory": 1, "executable graph": 1}
    graph.launch(stream)
    assert (x.numpy() == 1).all()


def test_blocking_calls_raise_and_the_capture_survives(stream, path):
    x, dnn, file = filled(4, 0), cudnn.Dnn(stream), cufile.File(path, device=0)
    plan = accelrt.Plan()
    plan.synchronize(stream)
    with stream.capture() as graph:
        x.fill_async(1, stream)
        event, borrowed = stream.record(), cuda.Stream.wrap(stream)
        for blocking in (
            *(
                stream.synchronize,
                stream.query,
                borrowed.synchronize,
                event.synchronize,
                event.query,
                x.numpy,
                plan.run,
            ),
            *(lambda: file.read(x), lambda: file.submit_read(x), lambda: cuda.copy(x, np.ones(4, "float32"))),
            *(lambda: cublas.Blas(stream), lambda: dnn.pool2d("max", (1, 1, 2, 2), 2), stream.capture().__enter__),
        ):
            with pytest.raises(accelrt.Busy, match="captur"):
                blocking()
        with pytest.raises(accelrt.Error, match="after its `with` block"):
            graph.launch(stream)
    graph.launch(stream)
    assert (x.numpy() == 1).all()


def test_another_librarys_capture_survives_a_free(stream):
    driver, handle, graph = ctypes.CDLL(accelrt.load("cuda").path), ctypes.c_void_p(stream.handle), ctypes.c_void_p()
    garbage, x = cuda.empty(4), cuda.empty(4)
    with cuda.get_context(0):
        assert driver.cuStreamBeginCapture_v2(handle, 0) == 0  # the global mode, which is torch's
        del garbage
        for _ in range(600):  # enough to make the stream want a checkpoint
            cuda.copy_async(x, np.zeros(4, "float32"), stream)
        with pytest.raises(accelrt.Busy):
            stream.synchronize()
        assert driver.cuStreamEndCapture(handle, ctypes.byref(graph)) == driver.cuGraphDestroy(graph) == 0


def test_an_exception_abandons_the_capture(stream):
    x = filled(4, 0)
    with pytest.raises(KeyError), stream.capture() as graph:
        x.fill_async(1, stream)
        raise KeyError
    with pytest.raises(accelrt.Error, match="no finished capture"):
        graph.launch(stream)
    assert not x.numpy().any()
    with pytest.raises(ValueError, match="default stream"):
        cuda.Stream.wrap(0).capture()


def test_a_library_is_not_opened_during_a_capture():
    code = """
        with cuda.Stream().capture():
            for opening in (nvrtc.version, cufile.driver_open):
                with pytest.raises(accelrt.Error) as caught:
                    opening()
                print("prepare it first" in str(caught.value) or type(caught.value) is accelrt.Unsupported)
    """
    assert run_python(code).stdout == "True\nTrue\n"
