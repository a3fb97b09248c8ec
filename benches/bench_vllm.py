"""vLLM's own loading classes, into a model's weights on the host. It runs in the environment of `make test-vllm`."""

from functools import partial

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
