"""The decoding step of examples/gpt2.py in plain torch, with all of its state on the device, for a CUDA graph."""

import json

import torch
from torch.nn import functional

from accelrt import safetensors


class Decoder:
    def __init__(self, folder, places, device="cuda"):
        self.config = config = json.loads((folder / "config.json").read_bytes())
        loaded = safetensors.load(folder).items()
        self.weights = {name.removeprefix("transformer."): torch.from_numpy(x).to(device) for name, x in loaded}
        self.heads, self.width, self.places = config["n_head"], config["n_embd"], torch.arange(places, device=device)
        self.cache = torch.zeros(config["n_layer"], 2, self.heads, places, self.width // self.heads, device=device)
        self.tokens = torch.zeros(places, dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)

    def norm(self, name, x):
        gain, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.layer_norm(x, (self.width,), gain, bias, self.config["layer_norm_epsilon"])

    def linear(self, name, x):
        return torch.addmm(self.weights[f"{name}.bias"], x, self.weights[f"{name}.weight"])

    @torch.no_grad()
    def step(self):
        """Take the token at `position`, and put the likeliest next one after it."""
        x = self.weights["wte.weight"][self.tokens[self.position]] + self.weights["wpe.weight"][self.position]
        seen = (self.places <= self.position)[None]
        for block, cache in enumerate(self.cache):
            qkv = self.linear(f"h.{block}.attn.c_attn", self.norm(f"h.{block}.ln_1", x)).view(3, self.heads, 1, -1)
            cache.index_copy_(2, self.position, qkv[1:])
            mixed = functional.scaled_dot_product_attention(qkv[0], cache[0], cache[1], seen).reshape(1, -1)
            x = x + self.linear(f"h.{block}.attn.c_proj", mixed)
            hidden = self.linear(f"h.{block}.mlp.c_fc", self.norm(f"h.{block}.ln_2", x))
            x = x + self.linear(f"h.{block}.mlp.c_proj", functional.gelu(hidden, approximate="tanh"))
        self.position += 1
        self.tokens.index_copy_(0, self.position, (self.norm("ln_f", x) @ self.weights["wte.weight"].T).argmax(1))

    def generate(self, step, prompt, count):
        """`step` is self.step, or the replay of a graph of it."""
        given = torch.tensor(prompt).to(self.tokens.device)
        self.position.zero_()
        for place in range(len(prompt) + count - 1):
            if place < len(prompt):
                self.tokens[place] = given[place]
            step()
        return self.tokens[len(prompt) : len(prompt) + count].tolist()
