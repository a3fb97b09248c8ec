"""The files that the examples and the tests fetch from the Hugging Face hub, cut down to fit in the pack."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Of a checkpoint, only the tensors whose names end as given are packed.
FILES = {
    ("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"): "embeddings.word_embeddings.weight",
    ("sentence-transformers/all-MiniLM-L6-v2", "vocab.txt"): "",
    ("timm/resnet18.a1_in1k", "model.safetensors"): "",
    ("microsoft/resnet-50", "config.json"): "",
}
FOR_BENCHMARKS = [("timm/resnet18.a1_in1k", "model.safetensors")]
NOTE = "only the tensors that are used; matrices and filters were rounded to float16, and widened to float32 again"
_REVISION = "0" * 40  # these are not the bytes of any commit of the hub's


def _folder_name(repository: str) -> str:
    return f"models--{repository.replace('/', '--')}"


def _narrowed(tensor: NDArray[Any]) -> NDArray[Any]:
    # Vectors are small, and a variance can be too tiny for float16.
    return tensor.astype("float16") if tensor.dtype == np.float32 and tensor.ndim > 1 else tensor


def pack(target: Path, files: list[tuple[str, str]]) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    for repository, name in files:
        ending = FILES[repository, name]
        source, folder = hf_hub_download(repository, name), target / _folder_name(repository)
        folder.mkdir(parents=True, exist_ok=True)
        if name.endswith(".safetensors"):
            kept: dict[str, Any] = {key: _narrowed(x) for key, x in load_file(source).items() if key.endswith(ending)}
            np.savez_compressed(folder / f"{name}.npz", **kept)
        else:
            shutil.copyfile(source, folder / name)


def _write_safetensors(archive: Path, target: Path) -> None:
    with np.load(archive) as packed:
        tensors = {name: x.astype("float32") if x.dtype == np.float16 else x for name, x in packed.items()}
    header, end = {}, 0
    for name, tensor in tensors.items():
        code = f"{tensor.dtype.kind.upper()}{tensor.itemsize * 8}"
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": [end, end + tensor.nbytes]}
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with target.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(tensor.tobytes() for tensor in tensors.values())


def snapshot(cache: Path, repository: str) -> Path:
    return cache / _folder_name(repository) / "snapshots" / _REVISION


def unpack(packed: Path, cache: Path) -> None:
    """Lay the files out as the hub's cache, where hf_hub_download finds them offline."""
    for repository, name in FILES:
        source, folder = packed / _folder_name(repository) / name, snapshot(cache, repository)
        if not source.parent.exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        (references := folder.parents[1] / "refs").mkdir(exist_ok=True)
        (references / "main").write_text(_REVISION)
        if name.endswith(".safetensors"):
            _write_safetensors(source.with_name(f"{name}.npz"), folder / name)
        else:
            shutil.copyfile(source, folder / name)
