"""Tokens a second at batch 1, from examples/gpt2.py and from transformers: pytest benches --gpu -k gpt2

The model has the shapes of distilgpt2 and random weights, which take the same time and need no download.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gpt2
import numpy as np
import pytest
from bench_gpu import SIMULATED, peer, torch, torch_graph
from harness import timed

import accelrt
from accelrt import safetensors, testing

PROMPT = list(range(1, 9))
TOKENS, LAYERS, WIDTH, HEADS, WORDS = (3, 1, 32, 2, 100) if SIMULATED else (128, 6, 768, 12, 50257)


def write_model(folder: Path) -> None:
    shapes: dict[str, tuple[int, ...]] = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (1024, WIDTH)}
    parts = {"ln_1": (1,), "ln_2": (1,), "attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4)}
    parts["mlp.c_proj"] = (4, 1)
    named = {f"h.{layer}.{part}": widths for layer in range(LAYERS) for part, widths in parts.items()}
    for name, widths in {**named, "ln_f": (1,)}.items():
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = tuple(WIDTH * n for n in widths), (WIDTH * widths[-1],)
    random = np.random.default_rng(0)
    weights = {f"transformer.{name}": random.standard_normal(shape, "float32") / 8 for name, shape in shapes.items()}
    safetensors.save(weights, folder / "model.safetensors", {"format": "pt"})
    config = {"model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "n_positions": 1024}
    config |= {"n_embd": WIDTH, "n_head": HEADS, "n_layer": LAYERS, "vocab_size": WORDS}
    (folder / "config.json").write_text(json.dumps(config))


def with_transformers(folder: Path, **options: object) -> Callable[[], list[int]]:
    model = peer("transformers").GPT2LMHeadModel.from_pretrained(folder).cuda()
    prompt = torch.tensor([PROMPT], device="cuda")
    options |= {"max_new_tokens": TOKENS, "min_new_tokens": TOKENS, "do_sample": False}
    return lambda: model.generate(prompt, **options)[0, len(PROMPT) :].tolist()


def with_torchs_graph(folder: Path) -> Callable[[], list[int]]:
    """It takes the prompt a token at a time, which adds 5% to its steps."""
    from torch_gpt2 import Decoder

    decoder = Decoder(folder, len(PROMPT) + TOKENS)
    replay = torch_graph(decoder.step)
    return lambda: decoder.generate(replay, PROMPT, TOKENS)


# With a static cache, generate() compiles the decoding step and replays it as CUDA graphs.
RIVALS = {"transformers, eager": {}, "transformers, with graphs": {"cache_implementation": "static"}}


@pytest.mark.parametrize("rival", [None, "torch's own graph", *RIVALS])
def test_gpt2(compare: Any, tmp_path: Path, rival: str | None) -> None:
    if not accelrt.is_available("nvrtc") or (rival and not (torch and peer("transformers"))):
        pytest.skip("needs NVRTC, and for a rival transformers and torch with a GPU")
    if SIMULATED:
        testing.start().register_source(gpt2.SOURCE)
    write_model(tmp_path)
    model = gpt2.GPT2(tmp_path, len(PROMPT) + TOKENS)
    steps = {"accelrt": lambda: model.generate(PROMPT, TOKENS)}
    if rival:
        steps[rival] = with_transformers(tmp_path, **RIVALS[rival]) if rival in RIVALS else with_torchs_graph(tmp_path)
        assert steps[rival]()[:8] == steps["accelrt"]()[:8]  # rounding may part them later
    result = compare("GPT-2, one token at batch 1", {name: timed(run, TOKENS) for name, run in steps.items()}, "us", 5)
    result.verdicts += [
        f"       {name}: {1 / seconds:,.0f} tokens a second" for name, seconds in result.seconds.items()
    ]
    if rival:
        result.faster("accelrt", rival, 1)
