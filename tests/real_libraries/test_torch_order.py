"""Stream order and captures beside real torch. On the simulator torch can copy, but not compute."""

import gc

import numpy as np
import pytest
from support import filled
from support.foreign import Stream, lag, on_another_thread

import accelrt
from accelrt import cublas, cuda, cudnn, cufile


def enqueue_fill(torch, tensor, value):
    source = torch.full(tensor.shape, float(value)).pin_memory()
    lag(torch.cuda.current_stream().cuda_stream)
    tensor.copy_(source, non_blocking=True)


@pytest.mark.parametrize("export", ["from_dlpack", "as_tensor"])
@pytest.mark.parametrize("taken_on", ["default", "side"])
@pytest.mark.parametrize("written_on", ["default", "side"])
def test_torchs_writes_to_an_export_are_awaited(export, taken_on, written_on, torch, tmp_path):
    x, streams = filled(64, 0), {"default": torch.cuda.default_stream(), "side": torch.cuda.Stream()}
    with torch.cuda.stream(streams[taken_on]):
        tensor = torch.from_dlpack(x) if export == "from_dlpack" else torch.as_tensor(x, device="cuda")
    with torch.cuda.stream(streams[written_on]), cufile.File(tmp_path / "x", "w") as file:
        enqueue_fill(torch, tensor, 1)
        assert (x.numpy() == 1).all()
        enqueue_fill(torch, tensor, 2)
        del tensor
        file.submit_write(x).result()
    assert (np.fromfile(tmp_path / "x", "float32") == 2).all()


def test_the_stream_of_an_export_is_followed_after_torch_has_left_it(torch):
    x = filled(64, 0)
    with torch.cuda.stream(torch.cuda.Stream()):
        enqueue_fill(torch, torch.from_dlpack(x), 1)
    assert (on_another_thread(x.numpy) == 1).all()


def test_torchs_copy_into_an_exported_pinned_array_is_awaited(torch):
    pinned, ones = cuda.empty_pinned(64), torch.ones(64).cuda()
    tensor = torch.from_dlpack(pinned)
    lag(0)
    tensor.copy_(ones, non_blocking=True)
    assert (pinned.numpy() == 1).all()


def test_a_tensor_waits_for_work_on_its_view(torch, stream, tmp_path):
    pool = torch.zeros(2, 64).cuda()
    view = cuda.view(pool)
    lag(stream)
    view[0].fill_async(1, stream)
    view[1].fill_async(2, cuda.Stream())
    with cufile.File(tmp_path / "page", "w") as file:
        file.write(pool[0])
    assert (np.fromfile(tmp_path / "page", "float32") == 1).all()


@pytest.mark.parametrize("blas_stream", ["torch's", "ours"])
def test_gemm_inside_torchs_capture(blas_stream, torch):
    side, graph, a, out = torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.ones(64, 64).cuda(), filled((64, 64), 0)
    blas, weight = cublas.Blas(side if blas_stream == "torch's" else cuda.Stream()), filled((64, 64), 2)
    tensor = torch.from_dlpack(out)
    with torch.cuda.graph(graph, stream=side):
        between = torch.empty(64, 64, device="cuda")
        blas.gemm(a, weight, between)
        blas.gemm(between, weight, tensor)
    assert not out.numpy().any()
    direct = blas.gemm(weight, weight, cuda.empty((64, 64)))
    blas.close()
    del weight, blas, between
    gc.collect()
    for value in (1, 2):
        a.copy_(torch.full((64, 64), float(value)))
        lag(0)
        graph.replay()
        assert (out.numpy() == value * 128 * 128).all()
    assert (direct.numpy() == 256).all()


def test_a_replay_by_torch_is_awaited(torch):
    side, graph, x = torch.cuda.Stream(), torch.cuda.CUDAGraph(), filled(4, 0)
    with torch.cuda.graph(graph, stream=side):
        x.fill_async(1, side)
        with pytest.raises(accelrt.Busy, match="captur"):
            x.numpy()
    with torch.cuda.stream(torch.cuda.Stream()):
        lag(torch.cuda.current_stream().cuda_stream)
        graph.replay()
        assert (x.numpy() == 1).all()


def test_another_thread_works_during_torchs_capture(torch, path):
    def work():
        stream, x = cuda.Stream(), cuda.empty((2, 2))
        with cufile.File(path) as file, cublas.Blas(stream) as blas, cudnn.Dnn(stream):
            file.read(x)
            x.fill(1)
            return blas.gemm(x, x, cuda.empty((2, 2))).numpy(), stream.query()

    graph, source, target = torch.cuda.CUDAGraph(), torch.ones(4).cuda(), torch.zeros(4).cuda()
    with torch.cuda.graph(graph):
        target.copy_(source)
        product, done = on_another_thread(work)
    graph.replay()
    assert (product == 2).all() and done and target.cpu().tolist() == [1] * 4


def test_a_gemm_on_tensors_makes_few_calls(torch, simulator, blas):
    a, b, out = (torch.ones(2, 2).cuda() for _ in range(3))
    simulator.reset()
    blas.gemm(a, b, out)
    assert sum(simulator.calls.values()) <= 10 and not [name for name in simulator.calls if "Create" in name]
    assert out.cpu().tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("passed", [False, True], ids=["only current", "also passed"])
def test_an_external_stream_may_be_destroyed_after_an_export(torch, passed):
    x, owner = filled(4, 1), Stream()
    external = torch.cuda.ExternalStream(owner.handle)
    with torch.cuda.stream(external):
        if passed:
            cuda.copy_async(x, np.ones(4, "float32"), external)
        enqueue_fill(torch, torch.from_dlpack(x), 2)
    owner.synchronize()
    if passed:
        cuda.Stream.wrap(external).close()
    del owner
    assert x.numpy().tolist() == torch.from_dlpack(x).cpu().tolist() == [2] * 4
