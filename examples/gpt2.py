"""Generate text from GPT-2 with no framework: python gpt2.py "The meaning of life is"

The prompt goes through the model in one pass. Each later token is one replay of a graph, which allocates nothing and
never waits for the host. It needs NVRTC, huggingface_hub and "tokenizers<1".
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from hardware import gpu_or_simulator

from accelrt import cublas, cublaslt, cuda, nvrtc, safetensors

MODEL = "distilbert/distilgpt2"
SOURCE = Path(__file__).with_suffix(".cu").read_text(encoding="utf-8")
SIGNATURES = {
    "embed": "float*, const int*, const int*, const float*, const float*, int",
    "layer_norm": "float*, const float*, const float*, const float*, int, float",
    "append": "float*, const float*, const int*, int",
    "causal_softmax": "float*, const int*, int",
    "choose": "int*, int*, const float*, int, int",
}
WARP, BLOCK = 32, 256


class GPT2:
    """The weights, the kernels, and the state of one sequence of up to `places` tokens."""

    def __init__(self, folder: Path, places: int) -> None:
        self.config = config = json.loads((folder / "config.json").read_bytes())
        if (config["model_type"], config["activation_function"]) != ("gpt2", "gelu_new"):
            raise ValueError(f"{folder} does not hold a GPT-2 with the usual GELU")
        if places > config["n_positions"]:
            raise ValueError(f"the model takes {config['n_positions']} tokens at most, not {places}")
        self.places, self.width, self.heads = places, config["n_embd"], config["n_head"]
        self.stream = cuda.Stream()
        self.blas = cublas.Blas(self.stream)
        self.weights = {name.removeprefix("transformer."): x for name, x in safetensors.load(folder, 0).items()}
        code = nvrtc.compile(SOURCE, arch=cuda.Device(0).compute_capability).cubin
        module = cuda.Module(code)
        self.kernels = {name: module.kernel(name, signature) for name, signature in SIGNATURES.items()}

        self.tokens, self.position = cuda.empty(places, "int32"), cuda.empty(1, "int32")
        self.cache = cuda.empty((config["n_layer"], places, 2, self.heads, self.width // self.heads))
        self.cache.fill(0)  # unused places get a weight of 0, but 0 times NaN is NaN
        self.logits = cuda.empty((1, config["vocab_size"]))
        self.head = self.blas.linear((1, self.width), self.weights["wte.weight"])
        parts = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
        names = [f"h.{block}.{part}" for block in range(len(self.cache)) for part in parts]
        self.layers = {name: self.prepare(name) for name in names}
        with self.stream.capture() as self.step:
            Pass(self, 1).enqueue()

    def prepare(self, name: str) -> cublaslt.Linear:
        """A layer takes any number of rows up to its prepared one, so it serves the prompt and each later token."""
        weight = self.weights[f"{name}.weight"].T  # GPT-2 stores (in, out), and the view copies nothing
        activation = "gelu" if name.endswith("c_fc") else None
        return self.blas.linear((self.places, weight.shape[1]), weight, self.weights[f"{name}.bias"], activation)

    def start(self, prompt: list[int]) -> None:
        """Enqueue the pass over the prompt, which also chooses the first new token."""
        if not 0 < len(prompt) < self.places:
            raise ValueError(f"the prompt must have 1 to {self.places - 1} tokens, not {len(prompt)}")
        cuda.copy(self.tokens[: len(prompt)], np.array(prompt, "int32"))
        self.position.fill_async(0, self.stream)
        Pass(self, len(prompt)).enqueue()

    def generate(self, prompt: list[int], count: int) -> list[int]:
        if not 0 < count <= self.places - len(prompt):
            raise ValueError(f"there is room for 1 to {self.places - len(prompt)} new tokens, not {count}")
        self.start(prompt)
        for _ in range(count - 1):
            self.step.launch(self.stream)
        return list(self.tokens[len(prompt) : len(prompt) + count].numpy().tolist())


class Pass:
    """The buffers that take `count` tokens through the model at once."""

    def __init__(self, model: GPT2, count: int) -> None:
        self.model, self.count = model, count
        width, inner = model.width, model.weights["h.0.mlp.c_fc.bias"].size

        def buffer(*shape: int) -> cuda.Array:
            return cuda.empty(shape, stream=model.stream)

        self.x, self.normed, self.mixed = (buffer(count, width) for _ in range(3))
        self.qkv, self.hidden = buffer(count, 3 * width), buffer(count, inner)
        self.scores = buffer(model.heads, count, model.places)

    def launch(self, kernel: str, grid: int | tuple[int, int], block: int, *values: object, shared: int = 0) -> None:
        self.model.kernels[kernel].launch(self.model.stream, grid, block, *values, shared_memory=shared)

    def layer_norm(self, name: str) -> None:
        gain, bias = self.model.weights[f"{name}.weight"], self.model.weights[f"{name}.bias"]
        epsilon = self.model.config["layer_norm_epsilon"]
        self.launch("layer_norm", self.count, WARP, self.normed, self.x, gain, bias, self.model.width, epsilon)

    def attend(self, cache: cuda.Array) -> None:
        """From `qkv` to `mixed`. Each head is one matrix of a batched product, and every operand is a view."""
        model = self.model
        self.launch("append", self.count, BLOCK, cache, self.qkv, model.position, model.width)
        queries = self.qkv[:, : model.width].reshape(self.count, model.heads, -1).transpose(1, 0, 2)
        keys, values = cache[:, 0].transpose(1, 2, 0), cache[:, 1].transpose(1, 0, 2)
        model.blas.gemm(queries, keys, self.scores, alpha=queries.shape[2] ** -0.5)
        self.launch("causal_softmax", (self.count, model.heads), WARP, self.scores, model.position, model.places)
        model.blas.gemm(self.scores, values, self.mixed.reshape(self.count, model.heads, -1).transpose(1, 0, 2))

    def enqueue(self) -> None:
        model, layers, x = self.model, self.model.layers, self.x
        tables = model.weights["wte.weight"], model.weights["wpe.weight"]
        self.launch("embed", self.count, BLOCK, x, model.tokens, model.position, *tables, model.width)
        for block in range(len(model.cache)):
            self.layer_norm(f"h.{block}.ln_1")
            layers[f"h.{block}.attn.c_attn"].run(self.normed, self.qkv)
            self.attend(model.cache[block])
            layers[f"h.{block}.attn.c_proj"].run(self.mixed, x, residual=x)
            self.layer_norm(f"h.{block}.ln_2")
            layers[f"h.{block}.mlp.c_fc"].run(self.normed, self.hidden)
            layers[f"h.{block}.mlp.c_proj"].run(self.hidden, x, residual=x)
        self.layer_norm("ln_f")
        model.head.run(self.normed[-1:], model.logits)
        choice = model.tokens, model.position, model.logits, model.logits.size, self.count
        self.launch("choose", 1, BLOCK, *choice, shared=4 * BLOCK)


def find(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download

    files = [hf_hub_download(model, name) for name in ("config.json", "tokenizer.json", "model.safetensors")]
    return Path(files[0]).parent


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--tokens", type=int, default=16, help="how many to generate (default %(default)s)")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the Hugging Face hub")
    options = parser.parse_args()
    if simulator := gpu_or_simulator():
        simulator.register_source(SOURCE)
    folder = find(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids
    try:
        model = GPT2(folder, len(prompt) + max(options.tokens, 1))
        began = time.perf_counter()
        tokens = model.generate(prompt, options.tokens)
    except ValueError as error:
        sys.exit(str(error))
    seconds = time.perf_counter() - began
    ending = model.config["eos_token_id"]
    print(tokenizer.decode(prompt + tokens[: tokens.index(ending) if ending in tokens else None]))
    print(f"{len(tokens)} tokens in {seconds:.3f} s, with the prompt's pass.")


if __name__ == "__main__":
    main()
