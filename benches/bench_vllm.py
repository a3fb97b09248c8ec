"""vLLM's own classes: loading to the host, and submitting KV pages. It runs in the environment of `make test-vllm`."""

import shutil
from functools import partial

import numpy as np
import pytest
from bench_safetensors import SHAPES, assert_same, set_cache
from harness import timed

from accelrt import safetensors


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_load_format(compare, tmp_path, cache):
    pytest.importorskip("vllm.plugins").load_general_plugins()
    import torch
    from vllm.config.load import LoadConfig
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.model_executor.model_loader.weight_utils import default_weight_loader

    weights = {name: torch.rand(shape, dtype=torch.bfloat16) for name, shape in SHAPES.items()}
    safetensors.save(weights, tmp_path / "model.safetensors")
    models = {way: {name: torch.zeros_like(x) for name, x in weights.items()} for way in ("accelrt", "auto")}

    def load(way):
        loader = get_model_loader(LoadConfig(load_format=way, device="cpu", use_tqdm_on_load=False))
        for name, tensor in loader._get_weights_iterator(loader.Source(str(tmp_path), None)):
            default_weight_loader(models[way][name], tensor)

    before = partial(set_cache, tmp_path / "model.safetensors", cache)
    contenders = {f"--load-format {way}": timed(partial(load, way), before=before) for way in models}
    result = compare(f"492 MB through vLLM's loader, {cache}", contenders, "ms", 7)
    for model in models.values():
        assert_same(torch, model, weights)
    result.faster("--load-format accelrt", "--load-format auto")


@pytest.mark.parametrize("operation", ["store", "load"])
def test_the_engines_thread(compare, tmp_path, operation):
    """vLLM's own back end needs GPUDirect Storage, so its thread pool is given files that take no time."""
    import torch
    from vllm.v1.kv_offload import base
    from vllm.v1.kv_offload.file_mapper import FileMapper
    from vllm.v1.kv_offload.fs.common import FSLoadStoreSpec
    from vllm.v1.kv_offload.fs.worker import ThreadPoolFSWorker

    from accelrt.vllm._offload import Worker

    class Theirs(ThreadPoolFSWorker):
        def write_block(self, file_path, ops):
            pass

        read_block = write_block

    layers, blocks, page = 32, 512, 4096
    pool = torch.empty((layers * blocks, page), dtype=torch.int8, device="cuda")
    addresses = pool.data_ptr() + np.arange(len(pool), dtype="uint64") * page
    pointers = base.DevicePointers(addresses, np.full_like(addresses, page), (blocks,), (layers,), (0,))
    files = FSLoadStoreSpec([base.make_offload_key(number.to_bytes(8, "little"), 0) for number in range(blocks)])
    mapper = FileMapper(str(tmp_path), "model", 16, 1, 1, 1, 1, 1, 0, "int8")
    workers = {"accelrt": Worker(mapper, 1, pool.device, {}), "vLLM's worker": Theirs(mapper, 1)}

    def submitting(worker, operation):
        def measure():
            if operation == "store":
                shutil.rmtree(tmp_path)
                seconds = timed(lambda: worker.submit_store(1, pointers, files))()
            else:
                seconds = timed(lambda: worker.submit_load(1, files, pointers))()
            worker.wait({1})
            assert worker.get_finished()[0].success
            tmp_path.mkdir(exist_ok=True)
            return seconds

        return measure

    submitting(workers["accelrt"], "store")()
    contenders = {name: submitting(worker, operation) for name, worker in workers.items()}
    title = f"vLLM's thread, to {operation} 16,384 pages in 512 files [the device is the simulator]"
    compare(title, contenders, "ms", 11).within(*contenders, 0.5)
    for worker in workers.values():
        worker.shutdown()
