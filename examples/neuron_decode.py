"""Decode step by step on Neuron, with a cache that stays on the core and weights from a safetensors file.

With hardware, pass a NEFF and its checkpoint. The NEFF takes `token`, `position`, the weights by their names and any
aliased caches, and gives `logits`.
"""

import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from hardware import neuron_or_simulator
from numpy.typing import NDArray

from accelrt import neuron, safetensors, testing

STEPS = 12
WORDS, WIDTH = 50, 16
CACHE = "cache.must_alias_input"
Arrays = dict[str, NDArray[Any]]


async def decode(neff: bytes | Path, checkpoint: Path) -> list[int]:
    with neuron.Model(neff) as model:
        call = model.bind()  # each cache is one tensor, as an input and as an output
        weights = {name: call.inputs[name] for name in model.inputs.keys() - {"token", "position", *model.aliases}}
        safetensors.load_into(checkpoint, weights)
        for name in model.aliases:
            call.inputs[name].fill(0)

        tokens = [1]
        for position in range(STEPS):
            call.inputs["token"].fill(tokens[-1])
            call.inputs["position"].fill(position)
            await asyncio.wrap_future(call.submit())  # the loop is free meanwhile
            tokens.append(int(call.outputs["logits"].numpy().argmax()))
        return tokens


def attend(seen: NDArray[Any], weights: Arrays) -> NDArray[Any]:
    """The logits after the embeddings that have been seen."""
    scores = np.exp(seen @ weights["query"] @ seen[-1] / WIDTH)
    return np.asarray(scores / scores.sum() @ seen @ weights["head"])


def step_on_the_host(inputs: Arrays) -> Arrays:
    cache, position = inputs[CACHE].copy(), int(inputs["position"][0])
    cache[position] = inputs["embedding"][inputs["token"][0]]
    return {"logits": attend(cache[: position + 1], inputs), "cache": cache}


def simulated_model(simulator: testing.Simulator, checkpoint: Path) -> tuple[bytes, list[int]]:
    """A NEFF for the checkpoint that this writes, and what NumPy decodes with no cache."""
    random = np.random.default_rng(0)
    shapes = {"embedding": (WORDS, WIDTH), "query": (WIDTH, WIDTH), "head": (WIDTH, WORDS)}
    weights = {name: random.standard_normal(shape, "float32") for name, shape in shapes.items()}
    safetensors.save(weights, checkpoint)

    number, cache = ((1,), "int32"), ((STEPS, WIDTH), "float32")
    inputs = {"token": number, "position": number, CACHE: cache, **{n: (s, "float32") for n, s in shapes.items()}}
    neff = testing.make_neff(inputs, {"logits": ((WORDS,), "float32"), "cache": cache})
    simulator.register_model(neff, step_on_the_host)

    tokens = [1]
    for _ in range(STEPS):
        tokens.append(int(attend(weights["embedding"][tokens], weights).argmax()))
    return neff, tokens


if __name__ == "__main__":
    if (stand_in := neuron_or_simulator(len(sys.argv) == 3)) is None:
        print(asyncio.run(decode(Path(sys.argv[1]), Path(sys.argv[2]))))
    else:
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.safetensors")
            code, expected = simulated_model(stand_in, path)
            np.testing.assert_equal(asyncio.run(decode(code, path)), expected)
        print(f"The tokens {expected} match NumPy.")
