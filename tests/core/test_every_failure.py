"""Fail the first vendor call of each example's workflow, then the second, and so on to the last."""

import asyncio
import contextlib
import ctypes
import itertools
import os

import asyncio_server
import kernel_graph
import kv_cache
import nearest_words
import neuron_decode
import neuron_double_buffer
import numpy as np
import overlap_reads
import pytest
import resnet18
import torchrun_workers
from support import AXPY_PTX, filled, run_python, save_file, stand_in
from support.kernels import ptx

import accelrt
from accelrt import cublas, cuda, cudnn, cufile

# After these a workflow may still succeed: they free something, or there is a documented second way.
FORGIVEN = (
    "Destroy",
    "Free",
    "Unload",
    "unload",
    "Deregister",
    "cuFileDriver",
    "cuFileHandleRegister",
    "cuFileBatchIO",
)
FORGIVEN += ("cuCtx", "cuThreadExchange", "cuStreamIsCapturing", "cuStreamSynchronize", "nrt_get_visible")


def demo(folder, simulator, monkeypatch):
    monkeypatch.setattr(nearest_words, "CHUNK_ROWS", 2)
    table = np.arange(21, dtype="float32").reshape(7, 3)
    table.tofile(folder / "table")

    def run(backend="auto"):
        with cufile.File(folder / "table", backend=backend, device=0) as file:
            assert (nearest_words.score(file, 0, 7, table[:2])[0] == table @ table[:2].T).all()

    return run


def demo_by_posix(*context):
    run = demo(*context)
    return lambda: run("posix")


def overlap(folder, simulator, monkeypatch):
    monkeypatch.setattr(overlap_reads, "BATCHES", 2)
    return lambda: overlap_reads.run(folder)


def cache(folder, simulator, monkeypatch):
    async def offload_and_reload():
        pool, model = filled((2, 2, 4), 0), cuda.Stream()
        with cufile.Queue(2) as queue:
            store = kv_cache.BlockStore(queue, folder, pool)
            for layer in range(2):
                pool[layer][0].fill_async(1, model)
            await store.offload({"block": 0}, after=model.record())
            assert not await store.reload({"block": 1}, after=model.record())
        assert (pool.numpy() == 1).all()

    return lambda: asyncio.run(offload_and_reload())


def server(folder, simulator, monkeypatch):
    async def one_request():
        with cufile.File(folder / "records", device=0) as file:
            assert (
                await asyncio_server.Scorer(file, filled((asyncio_server.WIDTH, 1), 1)).score(0) == asyncio_server.WIDTH
            )

    np.ones(asyncio_server.WIDTH, "float32").tofile(folder / "records")
    return lambda: asyncio.run(one_request())


def kernels(folder, simulator, monkeypatch):
    simulator.register_source(kernel_graph.SOURCE)
    return lambda: kernel_graph.run(AXPY_PTX.encode())


def inference(folder, simulator, monkeypatch):
    neff = neuron_double_buffer.simulated_matmul(simulator)
    return lambda: neuron_double_buffer.run(neff)


def decoding(folder, simulator, monkeypatch):
    monkeypatch.setattr(neuron_decode, "STEPS", 2)
    neff, _ = neuron_decode.simulated_model(simulator, folder / "model.safetensors")
    return lambda: asyncio.run(neuron_decode.decode(neff, folder / "model.safetensors"))


def workers(folder, simulator, monkeypatch):
    save_file({name: np.ones(4) for name in "abc"}, folder / "model.safetensors")
    return lambda: torchrun_workers.main(str(folder))


def network(folder, simulator, monkeypatch):
    weights = {"fc.weight": np.ones((2, 1), "float32"), "fc.bias": np.ones(2, "float32")}
    for conv, norm in [("conv1", "bn1"), ("layer1.0.conv1", "layer1.0.bn1"), ("layer1.0.conv2", "layer1.0.bn2")]:
        weights[f"{conv}.weight"] = np.ones((1, 1, 3, 3), "float32")
        weights |= {
            f"{norm}.{part}": np.ones(1, "float32") for part in ("weight", "bias", "running_mean", "running_var")
        }
    image = np.ones((1, 1, 8, 8), "float32")
    expected = resnet18.ResNet(weights, image.shape)(image)
    return lambda: np.testing.assert_array_equal(resnet18.ResNet(weights, image.shape)(image), expected)


def recurrent(folder, simulator, monkeypatch):
    def run():
        gru = cudnn.Dnn(cuda.Stream()).rnn("gru", (2, 2, 1), [np.zeros((3, 1), "float32")] * 2)
        assert not gru.run(filled(gru.x_shape, 1), cuda.empty(gru.out_shape), [1, 2]).numpy().any()

    return run


def serving(folder, simulator, monkeypatch):
    def run():
        stream, host = cuda.Stream(priority=-1), np.ones((2, 32), "float32")
        layer = cublas.Blas(stream).linear((2, 32), np.ones((4, 32), "float32"), np.ones(4, "float32"))
        x, out = (cuda.empty(shape, stream=stream) for shape in (layer.x_shape, layer.out_shape))
        with cuda.pin(host):
            cuda.copy_many_async([(x[0], host[1]), (x[1], host[0])], stream)
            x[:, :2].fill_async(0, stream)
            assert (layer.run(x, out)[:, 1:].numpy() == 31).all()

    return run


def updating(folder, simulator, monkeypatch):
    def run():
        stream, x, out, graph = cuda.Stream(), filled((4, 4), 1), cuda.empty((4, 4)), None
        product, start, end = cublas.Blas(stream).bind(x, x, out), cuda.Event(timing=True), cuda.Event(timing=True)
        for count in (1, 1, 2):  # made, updated in place, and made again
            with stream.capture(update=graph) as graph:
                start.record(stream), [product.execute() for _ in range(count)], end.record(stream)
            graph.launch(stream), graph.launch(cuda.Stream())
        assert end.milliseconds_since(start) >= 0 and (out.numpy() == 4).all()

    return run


def modern_launch(folder, simulator, monkeypatch):
    stand_in("k", "", lambda grid, block: None)

    def run():
        stream, module = cuda.Stream(), cuda.Module(ptx((128, 64), before=".global .align 4 .u32 count = 5;"))
        kernel = module.kernel("k", "tensor_map")
        kernel.bind(stream, 16, 1, cuda.tensor_map(cuda.empty((1, 4)), (1, 4)), cluster=16).execute()
        assert kernel.occupancy(32) and module.variable("count", "int32").numpy() == 5

    return run


def capture_mode():
    """Returns the thread's, and sets the usual one."""
    mode = ctypes.c_int(0)
    ctypes.CDLL(accelrt.load("cuda").path).cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    return mode.value


def judge_routes(folder):
    """Any failure in the test of a route only leads to the other route. test_route.py fails those calls."""
    for direct in (False, True):
        with contextlib.suppress(OSError):
            cufile.File(folder / "empty", "w", device=0, direct=direct).close()


@pytest.mark.parametrize(
    "workflow",
    [
        demo,
        demo_by_posix,
        overlap,
        cache,
        server,
        kernels,
        inference,
        decoding,
        workers,
        network,
        recurrent,
        serving,
        updating,
        modern_launch,
    ],
)
def test_each_call_fails_in_turn(workflow, tmp_path, simulator, monkeypatch, open_descriptors):
    run = workflow(tmp_path, simulator, monkeypatch)
    run()
    descriptors, threads, raised = open_descriptors(), len(os.listdir("/proc/self/task")), 0
    for survived in itertools.count():
        simulator.leaks(), simulator.reset()
        judge_routes(tmp_path)
        simulator.fail(after=survived)
        try:
            run()
        except accelrt.VendorError as error:
            assert [error.function] == simulator.failed
            raised += 1
        else:
            assert all(any(word in name for word in FORGIVEN) for name in simulator.failed), simulator.failed
        failed, violations = simulator.failed, simulator.violations
        simulator.reset()
        left = simulator.leaks(), violations + simulator.violations, simulator.context_depth, open_descriptors()
        assert left == ({}, [], 0, descriptors), (survived, failed)
        assert capture_mode() == 0 and not accelrt._core.loader.open_captures
        if not failed:
            break
        run()
    # The background executor and the pool may have grown to their fixed sizes meanwhile.
    assert raised > 5 and len(os.listdir("/proc/self/task")) <= threads + 2 * max(cufile.thread_count(), 4)


@pytest.mark.simulator
def test_each_call_of_a_devices_first_use_fails_in_turn():
    code = """
        simulator = testing.start(devices=16)
        cuda.init()
        for device in range(16):
            simulator.reset()
            simulator.fail(after=device)
            try:
                cuda.get_context(device)
            except accelrt.CudaError as error:
                print(error.function)
            simulator.reset()
            assert cuda.to_device([1], device).numpy() == 1
            assert (simulator.leaks(), simulator.violations, simulator.context_depth) == ({}, [], 0)
    """
    assert {"cuDevicePrimaryCtxRetain", "cuStreamCreate"} <= set(run_python(code, devices=False).stdout.split())
