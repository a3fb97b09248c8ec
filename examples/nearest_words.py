"""Stream a model's word embeddings from its file into device memory, and find each word's nearest neighbours."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from hardware import gpu_or_simulator
from numpy.typing import NDArray

import accelrt
from accelrt import cublas, cuda, cufile, safetensors

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TABLE = "embeddings.word_embeddings.weight"
CHUNK_ROWS = 2048


def fetch(folder: Path | None, name: str) -> Path:
    if folder is not None:
        return folder / name
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MODEL, name))


def table_offset(path: Path, key: str) -> int:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return int(8 + length + json.loads(file.read(length))[key]["data_offsets"][0])


def stream_and_multiply(
    file: cufile.File, start: int, queries: Any, chunks: list[Any], product: Any, scores: Any, stream: Any
) -> float:
    """Fill `scores`, and return the seconds that took. The arrays and the stream may be accelrt's or torch's."""
    blas = cublas.Blas(stream)
    rows, row_bytes = len(scores), chunks[0].nbytes // CHUNK_ROWS

    # Two buffers take turns, so one is read while the device multiplies the other.
    plan = accelrt.Plan()
    rounds = rows // (2 * CHUNK_ROWS)
    for turn, chunk in enumerate(chunks if rounds else ()):
        plan.read(file, chunk, offset=start + turn * chunk.nbytes, stride=2 * chunk.nbytes)
        plan.gemm(blas, chunk, queries, product, transpose_b=True)
        plan.copy(scores, product, stream, target_offset=turn * product.nbytes, target_stride=2 * product.nbytes)

    began = time.perf_counter()
    done = plan.run(rounds) * 2 * CHUNK_ROWS
    # The rows that do not fill a round, with the same steps as plain calls.
    for first in range(done, rows, CHUNK_ROWS):
        chunk = chunks[0][: rows - first]
        file.read(chunk, start + first * row_bytes)
        blas.gemm(chunk, queries, scores[first : first + len(chunk)], transpose_b=True)
    stream.synchronize()
    return time.perf_counter() - began


def score(file: cufile.File, start: int, rows: int, queries: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """The table times the queries, and the seconds that took. The table is never whole in device memory."""
    count, width = queries.shape
    chunks = [cuda.empty((CHUNK_ROWS, width), queries.dtype) for _ in range(2)]
    product, scores = cuda.empty((CHUNK_ROWS, count), queries.dtype), cuda.empty((rows, count), queries.dtype)
    seconds = stream_and_multiply(file, start, cuda.to_device(queries), chunks, product, scores, cuda.Stream())
    return scores.numpy(), seconds


def score_with_torch(file: cufile.File, start: int, rows: int, queries: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """The same, in torch's CUDA tensors and on a stream of torch's."""
    import torch

    if not torch.cuda.is_available():
        sys.exit("--torch needs a build of torch with CUDA")
    count, width = queries.shape
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        # As bytes, since torch takes no bfloat16 from NumPy and gives it none.
        on_device = torch.from_numpy(queries.view("uint8")).cuda().view(getattr(torch, queries.dtype.name))
        chunks = [on_device.new_empty(CHUNK_ROWS, width) for _ in range(2)]
        product, scores = on_device.new_empty(CHUNK_ROWS, count), on_device.new_empty(rows, count)
        seconds = stream_and_multiply(file, start, on_device, chunks, product, scores, stream)
        print(f"The tensors and the stream are those of torch {torch.__version__}, on {scores.device}.")
        return scores.cpu().view(torch.uint8).numpy().view(queries.dtype), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=["king", "paris", "guitar", "three"])
    parser.add_argument("--model", type=Path, help=f"a folder with model.safetensors and vocab.txt (default: {MODEL})")
    parser.add_argument("--torch", action="store_true", help="use torch's CUDA tensors, and a stream of torch's")
    options = parser.parse_args()
    simulated = gpu_or_simulator(options.torch) is not None

    path = fetch(options.model, "model.safetensors")
    vocabulary = fetch(options.model, "vocab.txt").read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
    key = next((name for name in safetensors.inspect(path) if name.endswith(TABLE)), None)
    if key is None:
        sys.exit(f"{path} has no tensor named {TABLE}")
    words = [word if word in vocabulary else word.lower() for word in options.words]
    if unknown := [word for word in words if word not in vocabulary]:
        sys.exit(f"not in the model's vocabulary: {', '.join(unknown)}")

    table = safetensors.load(path, keys=[key])[key]  # for the queries, the norms and the check
    if len(vocabulary) > len(table):
        sys.exit(f"vocab.txt has {len(vocabulary)} words, but the table has {len(table)} rows")
    norms = np.linalg.norm(table.astype("float64"), axis=1, keepdims=True).clip(1e-12)
    rows = [vocabulary.index(word) for word in words]
    queries = (table[rows] / norms[rows]).astype(table.dtype)
    with cufile.File(path, device=0) as file:
        scorer = score_with_torch if options.torch else score
        products, seconds = scorer(file, table_offset(path, key), len(table), queries)
        route = f"{file.route} ({file.route_reason})"

    cosines, expected = products / norms, table @ queries.T / norms
    for word, row, column in zip(words, rows, cosines[: len(vocabulary)].T, strict=True):
        nearest = [index for index in np.argsort(-column)[:6] if index != row][:5]
        print(f"{word:>10}: " + ", ".join(f"{vocabulary[index]} {column[index]:.2f}" for index in nearest))
    print(f"Largest difference from NumPy: {np.abs(cosines - expected).max():.1e}")
    print(f"Route: {route}")
    rate = f"{table.nbytes / seconds / 1e6:.0f} MB/s{', simulated' if simulated else ''}"
    print(f"Throughput: {len(table)} x {table.shape[1]} streamed and scored in {seconds * 1e3:.0f} ms, {rate}")
    if not np.allclose(cosines, expected, rtol=0, atol=1e-5 if table.itemsize >= 4 else 2e-2, equal_nan=True):
        sys.exit("The scores do not match NumPy's.")


if __name__ == "__main__":
    try:
        main()
    except (accelrt.Error, OSError) as error:
        sys.exit(str(error))
