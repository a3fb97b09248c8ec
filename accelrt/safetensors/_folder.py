"""Find the file or the index that transformers or diffusers would load from a folder."""

import errno
import os
import re
from contextlib import suppress
from pathlib import Path

from accelrt.errors import FormatError
from accelrt.safetensors._index import beside, read_member

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"

_INDEX = re.compile(r".+\.safetensors\.(?:index|index\.(.+)|(.+)\.index)\.json")  # a group is the variant
_NUMBERED = re.compile(r"(.+-)(\d{5})(-of-(\d{5})(?:\..+)?\.safetensors)")


def listed(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _snapshot(folder: Path) -> Path:
    """A model's folder in the hub's cache stands for its main revision."""
    snapshots, main = folder / "snapshots", folder / "refs" / "main"
    if not (folder.name.startswith("models--") and snapshots.is_dir()):
        return folder
    revisions = [main.read_text().strip()] if main.exists() else sorted(os.listdir(snapshots))
    if len(revisions) > 1:
        raise ValueError(f"path {folder} has the snapshots {listed(revisions)}: pass one of them")
    return snapshots.joinpath(*revisions)


def _named_by_config(folder: Path) -> Path | None:
    name = None
    with suppress(OSError, FormatError):  # the weights need no configuration
        name = read_member(folder / "config.json", "transformers_weights")
    return beside(folder / "config.json", name) if isinstance(name, str) else None


def _usual_names(variant: str | None) -> list[str]:
    """transformers prefers a single file to an index, and diffusers an index."""
    dotted = f".{variant}" if variant else ""
    return [
        f"model{dotted}.safetensors",
        f"model.safetensors.index{dotted}.json",
        f"diffusion_pytorch_model.safetensors.index{dotted}.json",
        f"diffusion_pytorch_model.safetensors{dotted}.index.json",
        f"diffusion_pytorch_model{dotted}.safetensors",
    ]


def _has_variant(name: str, variant: str) -> bool:
    return f".{variant}." in name or f".{variant}-" in name


def _refuse_shards(folder: Path, files: list[str]) -> None:
    """Without their index, shards may be a part of a model."""
    for name in files:
        if (match := _NUMBERED.fullmatch(name)) and int(match[4]) != 1:
            shards = [f"{match[1]}{number + 1:05}{match[3]}" for number in range(int(match[4]))]
            missing = ["their index (*.safetensors.index.json)", *sorted(set(shards) - set(files))]
            cause = f"the folder has shards such as {name}, but lacks {listed(missing)}"
            raise FileNotFoundError(errno.ENOENT, cause, str(folder))


def _other_names(folder: Path, names: list[str], variant: str | None) -> list[str]:
    indexes = {name: match[1] or match[2] for name in names if (match := _INDEX.fullmatch(name))}
    if found := [name for name, its_variant in indexes.items() if its_variant == variant]:
        return found
    files = [name for name in names if name.endswith(".safetensors")]
    if variant:
        files = [name for name in files if _has_variant(name, variant)]
    else:
        files = [name for name in files if not any(_has_variant(name, other) for other in indexes.values())]
        files = [name for name in files if f"{name.rsplit('.', 2)[0]}.safetensors" not in set(files) - {name}]
    _refuse_shards(folder, files)
    return files if variant else files or list(indexes)


def _why_none(names: list[str], variant: str | None) -> str:
    if variant:
        present = listed([name for name in names if ".safetensors" in name]) or "no safetensors file"
        return f"the folder has no file or index of the variant {variant!r}: it has {present}"
    cause = "the folder has no safetensors file or index"
    if "model_index.json" in names:
        return f"{cause}: it is a diffusers pipeline, so pass the folder of one of its models"
    if pickles := [name for name in names if name.endswith((".bin", ".pt", ".pth", ".ckpt"))]:
        return f"{cause}: it has {listed(pickles)}, in torch's own format"
    return cause


def main_file(folder: Path, variant: str | None) -> Path:
    folder = _snapshot(folder)
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    if not variant and (named := _named_by_config(folder)):
        return named
    found = [name for name in _usual_names(variant) if name in names][:1] or _other_names(folder, names, variant)
    if not found:
        raise FileNotFoundError(errno.ENOENT, _why_none(names, variant), str(folder))
    if len(found) > 1:
        raise ValueError(f"path {folder} has {listed(found)}: pass one of them, or a list of them, or variant=")
    return folder / found[0]
