"""The real vLLM's loader and offloading classes, with real torch on the simulator."""

import os
import sys
import time
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
from support import run
from support.queues import busy_device, evict

from accelrt import cuda, safetensors

pytestmark = [pytest.mark.vllm, pytest.mark.simulator]
LAYERS, BLOCKS, PAGE_BYTES, BLOCKS_PER_FILE = 3, 8, 8192, 2


@pytest.fixture(scope="module", autouse=True)
def plugins():
    pytest.importorskip("vllm.plugins").load_general_plugins()


def stream_by(load_format, folder, extra=None, progress=False, **attributes):
    from vllm.config.load import LoadConfig
    from vllm.model_executor.model_loader import get_model_loader

    config = LoadConfig(load_format=load_format, use_tqdm_on_load=progress, model_loader_extra_config=extra or {})
    loader = get_model_loader(config)
    vars(loader).update(attributes)
    return loader._get_weights_iterator(loader.Source(str(folder), None, prefix="model."))


def weights_by(*arguments, **options):
    return dict(stream_by(*arguments, **options))


@pytest.fixture(params=[{}, {"accelrt_to_device": True, "accelrt_ahead_bytes": 9000}], ids=["mapped", "to the device"])
def extra(request):
    return request.param


def assert_same(found, expected):
    import torch

    assert list(found) == list(expected) and all(torch.equal(found[name].cpu(), expected[name]) for name in found)


def test_a_real_checkpoint_gives_the_default_loaders_weights(extra):
    from huggingface_hub import hf_hub_download

    folder = os.path.dirname(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    found = weights_by("accelrt", folder, extra)
    assert len(found) > 70 and all(tensor.is_cuda == bool(extra) for tensor in found.values())
    assert_same(found, weights_by("safetensors", folder))


def test_shards_experts_of_other_ranks_and_pickles(tmp_path, caplog, extra):
    import torch

    weights = {f"mlp.experts.{number}.up.weight": torch.full((64, 64), number).bfloat16() for number in range(4)}
    safetensors.save(weights, tmp_path / "sharded", max_shard_bytes=10_000)
    assert_same(weights_by("accelrt", tmp_path / "sharded", extra), weights_by("auto", tmp_path / "sharded"))
    mine = weights_by("accelrt", tmp_path / "sharded", extra, local_expert_ids={1, 3})
    assert len(mine) == 2
    assert_same(mine, weights_by("auto", tmp_path / "sharded", local_expert_ids={1, 3}))
    torch.save(weights, tmp_path / "pytorch_model.bin")
    assert_same(weights_by("accelrt", tmp_path), weights_by("auto", tmp_path))
    assert "vLLM reads it" in caplog.text


def test_weights_that_a_model_keeps_are_views_of_their_file(tmp_path):
    """As for a table that is larger than the device or stays on the disk, and a model that calls list(weights)."""
    import torch
    from vllm.models.qwen4_exp.nvidia.ngram_embedding import _maps_entry

    tables = {name: torch.rand(512, 512) for name in ("engram.embed.weight", "ple.shard_0.weight", "encoder.weight")}
    safetensors.save(tables, file := tmp_path / "model.safetensors")
    evict(file)
    before = torch.cuda.memory_allocated()
    weights = list(stream_by("accelrt", tmp_path))
    assert torch.cuda.memory_allocated() == before
    places = {f"model.{name}": (str(file), info.offset) for name, info in safetensors.inspect(file).items()}
    assert {name: _maps_entry(tensor.data_ptr()) for name, tensor in weights} == places


def test_the_files_and_the_order_are_vllms(tmp_path, extra, capfd):
    import torch

    weights = {}
    for part in ("visual.a", "visual.b", "language_model.a", "language_model.b"):  # a file has the scales first
        weights |= {f"{part}.weight": torch.rand(64, 64).to(torch.float8_e4m3fn), f"{part}.weight_scale": torch.rand(1)}
    safetensors.save(weights, tmp_path, max_shard_bytes=8200)
    for attributes, count in (({}, 8), ({"_encoder_only_lm_prefixes": ("language_model.",)}, 4)):
        found = weights_by("accelrt", tmp_path, extra, progress=True, **attributes)
        assert len(found) == count and f"100% Completed | {count // 4}/{count // 4}" in capfd.readouterr().err
        assert_same(found, weights_by("auto", tmp_path, **attributes))


def test_two_files_may_have_one_name(tmp_path, extra):
    for number in (1, 2):
        safetensors.save({"w": np.full(2, number), f"x{number}": np.ones(0)}, tmp_path / f"part{number}.safetensors")
    assert [tensor.tolist() for _, tensor in stream_by("accelrt", tmp_path, extra)] == [[1, 1], [], [2, 2], []]


@pytest.mark.parametrize("ahead", [0, 3, 100])
def test_the_configuration_sets_the_read_ahead(tmp_path, monkeypatch, ahead):
    from accelrt.vllm import _read_ahead

    safetensors.save({f"t{n}": np.zeros(1 << 20, "uint8") for n in range(8)}, tmp_path)
    sizes = []
    monkeypatch.setattr(_read_ahead, "_is_on_disk", lambda _: True)
    monkeypatch.setattr(_read_ahead.ThreadPoolExecutor, "submit", lambda *job: sizes.append(job[-1]) or Future())
    next(stream_by("accelrt", tmp_path, {"accelrt_ahead_bytes": ahead << 20}))
    assert sum(sizes) == min(ahead, 8) << 20


def test_pages_that_are_on_the_disk_are_brought_in(tmp_path):
    from accelrt._io.engines.system_calls import is_uncached

    safetensors.save({f"t{n}": np.ones(16 << 20, "uint8") for n in range(4)}, file := tmp_path / "model.safetensors")
    evict(file)
    next(weights := stream_by("accelrt", tmp_path))
    while (pool := weights.gi_frame.f_locals["pool"])._work_queue.qsize():
        time.sleep(0.01)
    pool.shutdown()
    with file.open("rb") as opened:
        assert not any(is_uncached(opened.fileno(), megabyte << 20) for megabyte in range(16, 64))


@pytest.mark.parametrize("extra", [{"accelrt_ahead_bytes": "1G"}, {"accelrt_to_device": 1}, {"accelrt_other": 1}])
def test_a_bad_option_is_named(tmp_path, extra):
    with pytest.raises(ValueError, match=next(iter(extra))):
        stream_by("accelrt", tmp_path, extra)


def test_it_needs_no_name_that_only_a_newer_vllm_has(tmp_path):
    code = """
import vllm.plugins
from vllm.model_executor.model_loader import _LOAD_FORMAT_TO_MODEL_LOADER as loaders, weight_utils
vars(weight_utils).pop("record_checkpoint_files", None)
vllm.plugins.load_general_plugins()
print("accelrt" in loaders)
"""
    assert run([sys.executable, "-c", code]).stdout.endswith("True\n")


def test_a_changed_interface_gives_one_message_and_leaves_the_rest():
    code = """
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
del DefaultModelLoader._get_weights_iterator
import sys, vllm.plugins
vllm.plugins.load_general_plugins()
print([name for name in ("accelrt.cuda", "accelrt.safetensors") if name in sys.modules], end=" ")
from vllm.v1.kv_offload.fs.factory import FSWorkerFactory
print(FSWorkerFactory.get_worker_cls({"fs_backend": "accelrt"}).__name__)
"""
    done = run([sys.executable, "-c", code])
    assert done.stdout.endswith("[] Worker\n") and done.stderr.count("load format is not available") == 1


@pytest.fixture(params=[False, True], ids=["cached", "direct"])
def offload(request, tmp_path, random):
    import torch
    from vllm.v1.kv_offload import base
    from vllm.v1.kv_offload.file_mapper import FileMapper
    from vllm.v1.kv_offload.fs.common import FSLoadStoreSpec
    from vllm.v1.kv_offload.fs.factory import FSWorkerFactory

    pages = random.integers(-128, 128, (LAYERS, BLOCKS, PAGE_BYTES), "int8")
    pool = torch.from_numpy(pages).cuda()
    tensors = [base.CanonicalKVCacheTensor(layer, PAGE_BYTES) for layer in pool]
    caches = base.CanonicalKVCaches(tensors, [[base.CanonicalKVCacheRef(n, PAGE_BYTES) for n in range(LAYERS)]])
    mapper = FileMapper(str(tmp_path), "model", 16, BLOCKS_PER_FILE, 1, 1, 1, 1, 0, "int8")
    config = {"fs_backend": "accelrt", "accelrt_direct": request.param}
    worker = FSWorkerFactory.create_worker(config, mapper, BLOCKS_PER_FILE, pool.device, caches, str(tmp_path))
    keys = [base.make_offload_key(bytes([number]) * 8, 0) for number in range(2)]

    def pointers(blocks):
        addresses = np.array([layer[block].data_ptr() for layer in pool for block in blocks], "uint64")
        return base.DevicePointers(addresses, np.full_like(addresses, PAGE_BYTES), (len(blocks),), (LAYERS,), (0,))

    def succeeded():
        while not (finished := worker.get_finished()):
            time.sleep(0.001)
        return finished[0].success

    yield SimpleNamespace(
        worker=worker,
        pages=pages,
        pool=pool,
        paths=[mapper.get_file_name(key) for key in keys],
        store=lambda blocks: worker.submit_store(1, pointers(blocks), FSLoadStoreSpec(keys)),
        load=lambda blocks: worker.submit_load(2, FSLoadStoreSpec(keys), pointers(blocks)),
        succeeded=succeeded,
    )
    worker.shutdown()


def test_pages_come_back_byte_for_byte(offload):
    assert offload.store([0, 3, 1, 2]) and offload.succeeded()
    assert np.fromfile(offload.paths[0], "int8").tobytes() == offload.pages[:, [0, 3]].tobytes()
    assert offload.store([7, 7, 7, 7]) and offload.succeeded()  # the files exist, so they stay
    assert offload.load([4, 5, 6, 7]) and offload.succeeded()
    assert (offload.pool.cpu().numpy() == offload.pages[:, [0, 1, 2, 3, 0, 3, 1, 2]]).all()


def test_the_caller_does_not_wait_for_the_event(offload, simulator):
    cuda.view(offload.pool).fill_async(5, cuda.Stream.wrap(0))
    with busy_device(simulator):
        assert offload.store([0, 1, 2, 3])
        assert offload.worker._queue.stats()["waiting"] == 1 and not os.path.exists(offload.paths[0])
    assert offload.succeeded() and (np.fromfile(offload.paths[1], "int8") == 5).all()


def test_a_short_or_missing_file_fails_its_job(offload):
    assert offload.store([0, 1, 2, 3]) and offload.succeeded()
    os.truncate(offload.paths[0], PAGE_BYTES + 1)
    assert offload.load([4, 5, 6, 7]) and not offload.succeeded()
    assert [os.path.exists(path) for path in offload.paths] == [False, True]
    assert offload.load([4, 5, 6, 7]) and not offload.succeeded()
    assert offload.store([0, 1, 2, 3]) and offload.succeeded() and offload.load([4, 5, 6, 7]) and offload.succeeded()


@pytest.mark.parametrize(("counts", "layers", "firsts"), [((5,), (3,), (1,)), ((2, 0, 3), (1, 2, 2), (0, 0, 7))])
def test_partial_files_and_groups_are_laid_out_as_vllm_lays_them_out(offload, monkeypatch, counts, layers, firsts):
    from vllm.v1.kv_offload import base
    from vllm.v1.kv_offload.fs.worker import FSOffloadingWorker

    sizes = np.repeat([64, 128, 32][: len(counts)], np.multiply(counts, layers)).astype("uint64")
    pointers = base.DevicePointers(4096 * np.arange(1, len(sizes) + 1, dtype="uint64"), sizes, counts, layers, firsts)
    keys, started = [base.make_offload_key(bytes([number]) * 8, 0) for number in range(3)], []
    monkeypatch.setattr(offload.worker, "_start", lambda files, *_: started.append((*files[:2], files.table.tolist())))
    totals = [
        kind._submit_io(offload.worker, pointers, keys, True) for kind in (type(offload.worker), FSOffloadingWorker)
    ]
    assert started[0] == started[1] and totals == [(None, sizes.sum())] * 2
