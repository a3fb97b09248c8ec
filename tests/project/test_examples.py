import asyncio
import re
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import kv_cache
import numpy as np
import pytest
import resnet18
import support
from support import ROOT, Method, run, save_file
from support.queues import busy_device

import accelrt
from accelrt import cuda, cufile, safetensors


def example(name, *arguments, **options):
    return run([sys.executable, ROOT / "examples" / f"{name}.py", *arguments], **options)


@pytest.mark.parametrize("name", ["overlap_reads", "asyncio_server", "neuron_double_buffer", "neuron_decode"])
def test_those_that_check_themselves(name):
    first, last = example(name).stdout.splitlines()
    assert re.search("Running on|SIMULATOR", first) and re.search("match NumPy|intact", last)


@pytest.mark.parametrize("flags", [[], pytest.param(["--torch"], marks=pytest.mark.torch)], ids=["accelrt", "torch"])
def test_the_demo_on_a_local_folder(tmp_path, random, flags):
    table = random.standard_normal((9000, 8), "float32")
    table[8999] = 3 * table[5]
    save_file(
        {"a": np.zeros(3, "uint8"), "bert.embeddings.word_embeddings.weight": table}, tmp_path / "model.safetensors"
    )
    (tmp_path / "vocab.txt").write_text("".join(f"w{row}\n" for row in range(9000)), "utf-8-sig", newline="\r\n")
    output = example("nearest_words", "--model", tmp_path, "W5", "w0", *flags).stdout
    assert "w5: w8999 1.00" in output and float(re.search(r"from NumPy: (\S+)", output)[1]) < 1e-5
    assert "vocabulary: queen" in example("nearest_words", "--model", tmp_path, "queen", status=1).stderr


@pytest.mark.parametrize(
    "flags",
    [pytest.param([], marks=pytest.mark.vendor), pytest.param(["--torch"], marks=pytest.mark.torch)],
    ids=["accelrt", "torch"],
)
def test_the_demo_on_the_real_model(flags):
    pytest.importorskip("huggingface_hub")
    output = example("nearest_words", *flags).stdout
    assert ("those of torch" in output) == bool(flags)
    assert re.search("king: kings .*queen", output) and "30522 x 384" in output and "Route: " in output


@pytest.mark.vendor
def test_resnet18_matches_torch(torch):
    pytest.importorskip("huggingface_hub"), pytest.importorskip("matplotlib")
    from support.torch_resnet import torch_resnet

    weights = safetensors.load(resnet18.fetch(resnet18.MODEL, "model.safetensors"))
    images = resnet18.preprocess(resnet18.sample_photograph())
    expected = torch_resnet(
        {name: torch.from_numpy(value) for name, value in weights.items()}, torch.from_numpy(images)
    )
    np.testing.assert_allclose(resnet18.ResNet(weights)(images), expected.numpy(), atol=1e-3, rtol=0)
    labels = example("resnet18").stdout.splitlines()[1:]
    assert len(labels) == 5 and any("military uniform" in label for label in labels)


@pytest.mark.vendor
def test_kernel_graph():
    if not accelrt.is_available("nvrtc"):
        pytest.skip("needs NVRTC")
    assert "match NumPy" in example("kernel_graph").stdout


def test_triton_graph(torch):
    assert "match NumPy" in example("triton_graph").stdout


@pytest.mark.vendor
def test_numba_loop():
    pytest.importorskip("numba")
    assert "7 chunks match NumPy" in example("numba_loop").stdout


def test_kv_cache(torch):
    assert "8 blocks came back intact" in example("kv_cache").stdout


def test_the_block_store_reports_what_is_missing_or_cut_short(tmp_path, random):
    contents = random.integers(256, size=(3, 6, 100), dtype="uint8")
    store = kv_cache.BlockStore(cufile.default_queue(), tmp_path, pool := cuda.to_device(contents))
    asyncio.run(store.offload({"whole": 0, "cut": 1}, after=None))
    (tmp_path / "cut").write_bytes(bytes(299))
    assert asyncio.run(store.reload({"whole": 3, "cut": 4}, after=None)) == {"cut"}
    assert asyncio.run(store.reload({"absent": 4, "whole": 5}, after=None)) == {"absent"}
    assert (pool.numpy()[:, [3, 5]] == contents[:, [0, 0]]).all()


def test_the_block_store_stores_nothing_after_a_timeout(tmp_path, simulator, stream):
    pool = cuda.empty((2, 2, 4))
    with cufile.Queue() as queue, busy_device(simulator), pytest.raises(TimeoutError):
        pool.fill_async(1, stream)
        offload = kv_cache.BlockStore(queue, tmp_path, pool).offload({"late": 1}, after=stream.record())
        asyncio.run(asyncio.wait_for(offload, 0.01))
    assert not list(tmp_path.iterdir())


def test_torch_stream(torch):
    assert re.search("On cuda:0, .* the file has the new ones", example("torch_stream").stdout)


@pytest.mark.vendor
def test_torch_stream_with_any_build(torch):
    assert "the file has the new ones" in example("torch_stream").stdout


def test_torch_dataloader(torch):
    assert "4096 shuffled windows came intact from 2 workers" in example("torch_dataloader").stdout


def test_workers_under_torchrun_divide_a_checkpoint(torch, tmp_path):
    save_file({f"t{size}": np.zeros(size, "uint8") for size in (50, 30, 20, 4)}, tmp_path / "model.safetensors")
    output = support.torchrun(2, ROOT / "examples/torchrun_workers.py", tmp_path).stdout
    assert "rank 0 has 2 tensors, 54 bytes, on device 0" in output
    assert f"rank 1 has 2 tensors, 50 bytes, on device {1 % cuda.device_count()}" in output


def test_cupy_arrays(tmp_path, monkeypatch, capsys):
    if support.on_hardware:
        pytest.importorskip("cupy")
    else:  # CuPy cannot start without a GPU, so this has just its protocols

        def stream(non_blocking):
            ours = cuda.Stream()
            return nullcontext(SimpleNamespace(ptr=ours.handle, owner=ours))

        def from_dlpack(array):
            return cuda.view(Method(array))

        fake = SimpleNamespace(cuda=SimpleNamespace(Stream=stream), from_dlpack=from_dlpack, asnumpy=cuda.Array.numpy)
        fake.empty = lambda *arguments: Method(cuda.empty(*arguments))
        monkeypatch.setitem(sys.modules, "cupy", fake)
    __import__("cupy_arrays").run(tmp_path)
    assert "matches NumPy" in capsys.readouterr().out
