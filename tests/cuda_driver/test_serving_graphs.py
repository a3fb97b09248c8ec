"""Graphs of many arrays, the workspaces that graphs share, updates, timing and asyncio."""

import asyncio
import gc
import threading
import time

import numpy as np
import pytest
from support import Interface, axpy_kernel, filled

import accelrt
from accelrt import cuda, cudnn, cufile

MANY = 20


def filling(stream, arrays, value, update=None):
    with stream.capture(update=update) as graph:
        for array in arrays:
            cuda.view(array).fill_async(value, stream)
    return graph


@pytest.mark.parametrize("graph_is", ["kept", "closed", "updated"])
@pytest.mark.parametrize("read", ["numpy", "another object", "address taken later", "export", "file"])
def test_each_of_many_arrays_is_awaited(stream, tmp_path, graph_is, read):
    arrays, other = [filled(4, 0) for _ in range(MANY)], cuda.Stream()
    x, graph = arrays[7], filling(stream, arrays, 3)
    alias = cuda.from_address(x.ptr, 4, "float32") if read == "another object" else None
    graph.launch(other)
    if graph_is != "kept":
        graph.close() if graph_is == "closed" else filling(stream, [cuda.empty(1)], 0, graph)
    del arrays
    if read == "file":
        with cufile.File(tmp_path / "x", "w") as file:
            file.submit_write(x).result()
        found = np.fromfile(tmp_path / "x", "float32")
    elif read == "export":
        cuda.copy_async(found := np.zeros(4, "float32"), Interface(x, **x.__cuda_array_interface__), stream)
        stream.synchronize()
    else:
        found = (
            alias if alias is not None else x if read == "numpy" else cuda.from_address(x.ptr, 4, "float32")
        ).numpy()
    assert found.tolist() == [3] * 4


def test_an_array_between_a_graphs_arrays_is_not_awaited(stream, simulator):
    pool = filled((2 * MANY, 4), 0)
    graph = filling(stream, [Interface(pool[row]) for row in range(0, 2 * MANY, 2)], 3)
    between, inside = (cuda.from_address(pool[row].ptr, 4, "float32") for row in (3, 4))
    graph.launch(stream)
    assert not between.numpy().any() and not stream.query()
    assert inside.numpy().all()


def test_many_arrays_are_freed_once_the_graph_and_its_launches_are_gone(stream, simulator):
    graph = filling(stream, [cuda.empty(4) for _ in range(MANY)], 3)
    graph.launch(stream)
    graph.close(), gc.collect()
    assert simulator.live["device memory"] == MANY
    stream.synchronize()
    assert "device memory" not in simulator.live


@pytest.mark.parametrize("moved", ["a view", "their storage"])
def test_views_of_one_storage_are_each_guarded(stream, torch, moved):
    pool = torch.zeros(MANY, 4).cuda()
    views = [row.detach() for row in pool]
    graph = filling(stream, views, 3)
    graph.launch(stream)
    assert pool.cpu().min() == 3
    if moved == "a view":
        views[11].data = views[12]
    else:
        pool.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="moved"):
        graph.launch(stream)


def test_torchs_layout_is_understood(torch):
    """If it were not, graphs would still be right, but slow."""
    from accelrt._core.torch_tensors import place_words

    assert [len(words) for words in place_words(torch.empty(4, device="cuda"))] == [3, 2]


def test_a_capture_with_no_product_has_no_workspace(stream, blas, simulator):
    x = cuda.empty(4)
    simulator.reset()
    filling(stream, [x], 1)
    assert "cuMemAlloc_v2" not in simulator.calls


@pytest.mark.parametrize("kind", ["gemm", "layer", "convolution"])
def test_graphs_share_a_workspace_and_take_turns_on_any_streams(stream, blas, simulator, kind):
    x, outs, graphs = filled((1, 1, 64, 64), 1), [cuda.empty((1, 1, 64, 64)) for _ in range(12)], []
    layer = blas.linear((64, 64), np.ones((64, 64), "float32"))
    conv = cudnn.Dnn(stream).conv2d(x.shape, np.full((1, 1, 1, 1), 64, "float32"))
    run = {"gemm": lambda x, out: blas.gemm(x[0], x[0], out[0]), "layer": layer.run, "convolution": conv.run}[kind]
    before = simulator.live["device memory"]
    for out in outs:
        with stream.capture() as graph:
            run(x, out)
        graphs.append(graph)
    assert simulator.live["device memory"] == before + 1
    streams = [stream, cuda.Stream(), 2, 0]
    for index, graph in enumerate(graphs):
        graph.launch(streams[index % 4])
    run(x, direct := cuda.empty(x.shape))
    assert all((out.numpy() == 64).all() for out in (*outs, direct))
    assert simulator.violations == []


@pytest.mark.parametrize("shape", ["same", "other"])
def test_an_update(stream, simulator, shape):
    kernel, out = axpy_kernel(), filled(4, 0)
    with stream.capture() as graph:
        kernel.launch(stream, 1, 4, 1, filled(4, 1), out, 4)
    handle, plan = graph.handle, accelrt.Plan()
    plan.launch(graph, stream)
    plan.run()  # its work is still in flight during the update
    with stream.capture(update=graph) as same:
        for _ in range(1 if shape == "same" else 2):
            kernel.launch(stream, 1, 4, 10 if shape == "same" else 5, filled(4, 1), out, 4)
    assert same is graph and (graph.handle == handle) == (shape == "same")
    graph.launch(stream), plan.run()
    assert out.numpy().tolist() == [21] * 4
    stream.synchronize()
    assert simulator.live["executable graph"] == 1 and simulator.live["device memory"] == 2 + (shape == "other")


def test_a_plan_guards_the_arrays_of_an_update(stream):
    x, seen, plan = filled(4, 0), np.zeros(4, "float32"), accelrt.Plan()
    graph = filling(stream, [cuda.empty(4)], 1)
    plan.launch(graph, stream)
    plan.copy(seen, x)
    plan.run()
    filling(stream, [x], 2, graph)
    plan.run()
    assert seen.tolist() == [2] * 4


@pytest.mark.parametrize("failing", [None, "cuStreamEndCapture", "cuGraphExecUpdate_v2"])
def test_a_failed_update_leaves_the_graph_as_it_was(stream, simulator, failing):
    x = filled(4, 0)
    graph = filling(stream, [x], 1)
    with pytest.raises(accelrt.CudaError if failing else KeyError), stream.capture(update=graph):
        x.fill_async(2, stream)
        simulator.fail(failing) if failing else {}[0]
    graph.launch(stream)
    assert x.numpy().tolist() == [1] * 4
    filling(stream, [x], 3, graph).launch(stream)
    assert x.numpy().tolist() == [3] * 4


def test_bad_updates(stream, second_device):
    graph = filling(stream, [cuda.empty(4)], 1)
    with pytest.raises(TypeError, match="must be a Graph"):
        stream.capture(update=stream)
    with pytest.raises(ValueError, match="on device"):
        cuda.Stream(second_device).capture(update=graph)
    with stream.capture(update=graph):
        with pytest.raises(accelrt.Busy, match="already being captured"), cuda.Stream().capture(update=graph):
            pass
        graph.close()
    with pytest.raises(accelrt.Closed):
        stream.capture(update=graph)


@pytest.mark.threads
def test_launches_beside_updates(stream):
    out, other, stop = filled(4, 0), cuda.Stream(), threading.Event()

    def capture(value, graph):
        with stream.capture(update=graph) as graph:
            for _ in range(1 + value // 5 % 2):
                cuda.copy_async(out, sources.pop(), stream)
        return graph

    def launch():
        while not stop.is_set():
            graph.launch(other)

    sources = [filled(4, 1) for _ in range(60)]
    graph = capture(0, None)
    (launcher := threading.Thread(target=launch)).start()
    try:
        for value in range(30):
            capture(value, graph)
    finally:
        stop.set(), launcher.join()
    graph.launch(other)
    assert out.numpy().tolist() == [1] * 4


def test_timing_events_in_a_graph(stream, simulator):
    began, ended, dropped = (cuda.Event(timing=True) for _ in range(3))
    other, kernel, x = cuda.Stream(), axpy_kernel(), filled(4, 0)
    pauses = [0.3, 0]
    simulator.register_kernel("axpy", "", lambda grid, block: threading.Event().wait(pauses.pop()))
    with stream.capture() as graph:
        other.wait(began.record(stream))  # it still orders streams within the capture
        kernel.launch(other, 1, 4, 1, x, x, 4)
        dropped.record(other)
        stream.wait(ended.record(other))
        with pytest.raises(accelrt.Busy):
            ended.synchronize()
    dropped.close()
    graph.launch(stream)
    assert ended.milliseconds_since(began) >= 0
    graph.launch(stream)
    assert ended.milliseconds_since(began) >= 300 and pauses == []


def test_awaiting_an_event(stream):
    host = cuda.empty_pinned(4)
    seen = np.asarray(host)

    async def main():
        cuda.copy_async(host, filled(4, 7), stream)
        assert await stream.record() is None
        assert seen.tolist() == [7] * 4
        await asyncio.gather(*(stream.record() for _ in range(100)), cuda.Event())

    asyncio.run(main())


@pytest.mark.parametrize("ending", ["done", "cancelled"])
def test_an_awaited_event_is_no_leak_while_the_watcher_lags(stream, simulator, monkeypatch, ending):
    async def main():
        simulator.fail("cuEventQuery", 600, times=3 if ending == "done" else 10**9)
        if ending == "done":
            loop = asyncio.get_running_loop()
            wake = loop.call_soon_threadsafe
            monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *call: (wake(*call), time.sleep(0.5)))
            await stream.record()
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(stream.record(), 0.02)

    for name in ("_PAUSE_SECONDS", "_LONGEST_PAUSE_SECONDS"):
        monkeypatch.setattr(f"accelrt.cuda._awaiting.{name}", 0.5)
    with simulator.no_leaks():
        asyncio.run(main())


def test_awaiting_leaves_the_loop_free_and_can_be_cancelled(stream, simulator):
    async def main():
        cuda.empty(4).fill_async(1, stream)
        simulator.fail("cuEventQuery", 600, times=10**9)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stream.record(), 0.02)
        waiting = asyncio.ensure_future(event := stream.record())
        await asyncio.sleep(0.01)
        assert not waiting.done()
        event.close()
        with pytest.raises(accelrt.Closed):
            await waiting

    asyncio.run(main())
