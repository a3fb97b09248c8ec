"""Classify a photograph with ResNet-18, as one CUDA graph of cuDNN and cuBLAS calls, with no framework."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from hardware import gpu_or_simulator
from numpy.typing import NDArray

from accelrt import cublas, cuda, cudnn, safetensors

MODEL = "timm/resnet18.a1_in1k"
LABELS_FROM = "microsoft/resnet-50"  # its configuration names the same 1,000 ImageNet classes
Weights = dict[str, NDArray[Any]]


class ResNet:
    """Prepares each layer once, and captures them all. `x` is the graph's input and `logits` its output."""

    def __init__(self, weights: Weights, x_shape: tuple[int, ...] = (1, 3, 224, 224)) -> None:
        self.weights, self.stream = weights, cuda.Stream()
        self.dnn, blas = cudnn.Dnn(self.stream), cublas.Blas(self.stream)
        self.layers: list[tuple[Any, ...]] = []
        self.x = cuda.empty(x_shape)

        x = self._conv(self.x, "conv1", "bn1", stride=2, relu=True)
        x = self._add(self.dnn.pool2d("max", x.shape, 3, stride=2, padding=1), x)
        for block in sorted({name[:8] for name in weights if name.startswith("layer")}):
            x = self._block(x, block)
        features = self._add(self.dnn.pool2d("average", x.shape, x.shape[2:]), x).reshape(len(x), -1)
        classes, bias = cuda.to_device(weights["fc.weight"]), cuda.to_device(np.tile(weights["fc.bias"], (len(x), 1)))
        self.logits = cuda.empty(bias.shape)

        with self.stream.capture() as self.graph:
            for operation, *arrays in self.layers:
                operation.run(*arrays)
            cuda.copy_async(self.logits, bias, self.stream)
            blas.gemm(features, classes, self.logits, transpose_b=True, beta=1.0)

    def _add(self, operation: cudnn.Conv2d | cudnn.Pool2d, x: cuda.Array, *residual: cuda.Array) -> cuda.Array:
        out = cuda.empty(operation.out_shape)
        self.layers.append((operation, x, out, *residual))
        return out

    def _conv(self, x: cuda.Array, conv: str, norm: str, *residual: cuda.Array, stride: int, relu: bool) -> cuda.Array:
        # Batch normalisation is a scale and a shift, which fold into the weights and a bias.
        w = self.weights
        scale = w[f"{norm}.weight"] / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
        weight, bias = (
            w[f"{conv}.weight"] * scale[:, None, None, None],
            w[f"{norm}.bias"] - w[f"{norm}.running_mean"] * scale,
        )
        operation = self.dnn.conv2d(
            x.shape, weight, bias, stride, weight.shape[2] // 2, activation="relu" if relu else None
        )
        return self._add(operation, x, *residual)

    def _block(self, x: cuda.Array, name: str) -> cuda.Array:
        shortcut, stride = x, 1
        if f"{name}.downsample.0.weight" in self.weights:
            stride = 2
            shortcut = self._conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride=2, relu=False)
        x = self._conv(x, f"{name}.conv1", f"{name}.bn1", stride=stride, relu=True)
        return self._conv(x, f"{name}.conv2", f"{name}.bn2", shortcut, stride=1, relu=True)

    def __call__(self, images: NDArray[Any]) -> NDArray[Any]:
        cuda.copy_async(self.x, images, self.stream)
        self.graph.launch(self.stream)
        return self.logits.numpy()


def fetch(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def sample_photograph() -> Path:
    """The US Navy's portrait of Grace Hopper, in the public domain, which Matplotlib ships."""
    import matplotlib

    return Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")


def preprocess(path: Path) -> NDArray[Any]:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    square = ImageOps.fit(upright, (236, 236), Image.Resampling.BICUBIC).crop((6, 6, 230, 230))
    pixels = (np.asarray(square) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], "float32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="(default: a portrait of Grace Hopper)")
    parser.add_argument("--weights", type=Path, help=f"a safetensors file (default: {MODEL})")
    options = parser.parse_args()
    gpu_or_simulator()
    images = preprocess(options.photograph or sample_photograph())
    logits = ResNet(safetensors.load(options.weights or fetch(MODEL, "model.safetensors")))(images)[0]
    labels = json.loads(fetch(LABELS_FROM, "config.json").read_bytes())["id2label"]
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
