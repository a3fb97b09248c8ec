"""What `safetensors.torch` has, with its arguments and its results."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from accelrt.errors import MismatchError
from accelrt.safetensors import _checkpoint, _load_into, _safe_open, _writer
from accelrt.safetensors._region import Region

__all__ = ["load", "load_file", "load_model", "save", "save_file", "save_model", "storage_ptr", "storage_size"]


def storage_ptr(tensor: torch.Tensor) -> int:
    """The address of its storage."""
    return int(tensor.untyped_storage().data_ptr())


def storage_size(tensor: torch.Tensor) -> int:
    """The bytes of its storage."""
    return int(tensor.untyped_storage().nbytes())


def _regions(tensors: dict[str, torch.Tensor]) -> dict[str, Region]:
    if not isinstance(tensors, dict):
        raise ValueError(f"tensors must be a dict of torch tensors, not {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"tensor {name!r} is invalid: it must be a torch tensor, not {type(tensor).__name__}")
    reachable = ("cpu", "cuda", "meta")  # the last is refused by name
    return _writer.regions_of({name: t if t.device.type in reachable else t.cpu() for name, t in tensors.items()})


def _sharing(regions: dict[str, Region]) -> list[list[str]]:
    """The groups of names whose bytes overlap."""
    by_device = defaultdict(list)
    for name, region in regions.items():
        if region.layout.nbytes:
            by_device[region.device].append((*region.layout.bounds(), name))
    groups: list[list[str]] = []
    for places in by_device.values():
        reached = 0
        for start, end, name in sorted(places):
            if start >= reached:
                groups.append([])
            groups[-1].append(name)
            reached = max(reached, end)
    return [sorted(group) for group in groups if len(group) > 1]


def _contents(regions: dict[str, Region], metadata: dict[str, str] | None) -> _writer.Contents:
    """It refuses what the package does, since callers rely on that. accelrt.safetensors.save takes both."""
    if shared := _sharing(regions):
        raise RuntimeError(f"some tensors share memory, and would be loaded apart: {shared}. save_model() keeps a tie")
    if strided := [name for name, region in regions.items() if not region.is_contiguous]:
        raise ValueError(f"a non contiguous tensor cannot be saved: call contiguous() on {strided}")
    return _writer.Contents(regions, metadata)


def load_file(
    filename: _checkpoint.OnePath, device: object = "cpu", *, backend: str = "mmap"
) -> dict[str, torch.Tensor]:
    """The tensors of one file, by name."""
    with _safe_open.safe_open(filename, "pt", device, backend=backend) as file:
        return file.get_tensors()


def load(data: bytes) -> dict[str, torch.Tensor]:
    """The tensors of a file's bytes, by name."""
    return _safe_open.from_bytes(data, "pt")


def save_file(
    tensors: dict[str, torch.Tensor], filename: _checkpoint.OnePath, metadata: dict[str, str] | None = None
) -> None:
    """Write the tensors as one file, which takes its name only when complete. It does not wait for the storage."""
    _contents(_regions(tensors), metadata).write(Path(os.fsdecode(filename)), sync=False)


def save(tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of the file that save_file() would write."""
    return _contents(_regions(tensors), metadata).to_bytes()


def save_model(
    model: torch.nn.Module,
    filename: _checkpoint.OnePath,
    metadata: dict[str, str] | None = None,
    force_contiguous: bool = True,
) -> None:
    """Write a module's state. Of tensors that share memory one is written, and the metadata names it for the others."""
    regions, aliases = _regions(model.state_dict()), {}
    for names in _sharing(regions):
        kept = next((name for name in names if regions[name].layout.nbytes == storage_size(regions[name].array)), None)
        if kept is None:
            raise RuntimeError(f"the tensors {names} share memory, but none of them covers all of it")
        aliases |= {name: kept for name in names if name != kept}
    regions = {name: region for name, region in regions.items() if name not in aliases}
    metadata = aliases | (metadata or {}) if aliases else metadata
    contents = _writer.Contents(regions, metadata) if force_contiguous else _contents(regions, metadata)
    contents.write(Path(os.fsdecode(filename)), sync=False)


def load_model(
    model: torch.nn.Module,
    filename: _checkpoint.OnePath,
    strict: bool = True,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
) -> tuple[set[str], list[str]]:
    """Fill a module, and return the missing and the unexpected names. No tensor passes through `device` on its way."""
    with _safe_open.safe_open(filename, "pt", device, backend=backend):  # which checks the arguments
        try:
            missing, unexpected = _load_into.load_into(filename, model, strict=strict)
        except MismatchError as error:
            raise RuntimeError(f"cannot load the state_dict of {type(model).__name__}: {error}") from error
    return set(missing), unexpected
