"""transformers' from_pretrained on the host, with and without safetensors.patched(): make bench-torch"""

import gc
from contextlib import nullcontext
from functools import partial

import pytest
from bench_safetensors import assert_same, set_cache
from harness import timed

from accelrt import safetensors

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize(("cache", "aim"), [("warm", 0.9), ("cold", 1.5)])
def test_from_pretrained(compare, tmp_path, cache, aim):
    transformers.logging.disable_progress_bar()
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16, "num_key_value_heads": 4}
    saved = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=16, **sizes)).bfloat16()
    saved.save_pretrained(tmp_path)

    def load(block):
        with block():
            model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        for parameter in model.parameters():
            parameter.detach().view(-1)[:: 4096 // parameter.element_size()].sum()
        return model

    def before():
        gc.collect()  # the kernel does not drop pages that are mapped
        set_cache(tmp_path / "model.safetensors", cache)

    blocks = {"patched": safetensors.patched, "stock": nullcontext}
    contenders = {name: timed(partial(load, block), before=before) for name, block in blocks.items()}
    result = compare(f"from_pretrained of 492 MB, with every page touched, {cache}", contenders, "ms", 11)
    before()
    assert_same(torch, load(safetensors.patched).state_dict(), saved.state_dict())
    result.faster("patched", "stock", aim)
