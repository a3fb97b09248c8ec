"""The real vLLM's loader and offloading classes, with real torch on the simulator."""

import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import run
from support.queues import busy_device

from accelrt import cuda, safetensors

pytestmark = [pytest.mark.vllm, pytest.mark.simulator]
LAYERS, BLOCKS, PAGE_BYTES, BLOCKS_PER_FILE = 3, 8, 8192, 2


@pytest.fixture(scope="module", autouse=True)
def plugins():
    pytest.importorskip("vllm.plugins").load_general_plugins()


def weights_by(load_format, folder, **options):
    from vllm.config.load import LoadConfig
    from vllm.model_executor.model_loader import get_model_loader

    loader = get_model_loader(LoadConfig(load_format=load_format, use_tqdm_on_load=False))
    vars(loader).update(options)
    return dict(loader._get_weights_iterator(loader.Source(str(folder), None, prefix="model.")))


def assert_same(found, expected):
    import torch

    assert found.keys() == expected.keys() and all(torch.equal(found[name].cpu(), expected[name]) for name in found)


def test_a_real_checkpoint_gives_the_default_loaders_weights():
    from huggingface_hub import hf_hub_download

    folder = os.path.dirname(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    found = weights_by("accelrt", folder)
    assert len(found) > 70 and all(tensor.is_cuda for tensor in found.values())
    assert_same(found, weights_by("safetensors", folder))


def test_shards_experts_of_other_ranks_and_pickles(tmp_path, caplog):
    import torch

    weights = {f"mlp.experts.{number}.up.weight": torch.full((64, 64), number).bfloat16() for number in range(4)}
    safetensors.save(weights, tmp_path / "sharded", max_shard_bytes=10_000)
    assert_same(weights_by("accelrt", tmp_path / "sharded"), weights_by("auto", tmp_path / "sharded"))
    mine = weights_by("accelrt", tmp_path / "sharded", local_expert_ids={1, 3})
    assert len(mine) == 2
    assert_same(mine, weights_by("auto", tmp_path / "sharded", local_expert_ids={1, 3}))
    torch.save(weights, tmp_path / "pytorch_model.bin")
    assert_same(weights_by("accelrt", tmp_path), weights_by("auto", tmp_path))
    assert "vLLM reads it" in caplog.text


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
