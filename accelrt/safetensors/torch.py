"""What `safetensors.torch` has, with its arguments and its results."""

from collections import defaultdict

import torch
from torch.nn.parameter import is_lazy

from accelrt._core.scope import scoped
from accelrt.safetensors import _checkpoint, _load, _load_into, _region, _safe_open, _save, _writer

__all__ = ["load", "load_file", "load_model", "save", "save_file", "save_model", "storage_ptr", "storage_size"]


def storage_ptr(tensor: torch.Tensor) -> int:
    """The address of its storage."""
    return int(tensor.untyped_storage().data_ptr())


def storage_size(tensor: torch.Tensor) -> int:
    """The bytes of its storage."""
    return int(tensor.untyped_storage().nbytes())


def _sharing(tensors: dict[str, torch.Tensor]) -> list[list[str]]:
    """The groups of names whose bytes overlap in one storage."""
    by_storage = defaultdict(list)
    for name, tensor in tensors.items():
        is_plain = tensor.layout == torch.strided and not (_region.is_distributed(tensor) or is_lazy(tensor))
        if is_plain and tensor.numel() and tensor.data_ptr():
            last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
            place = tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size(), name
            by_storage[tensor.device, storage_ptr(tensor), storage_size(tensor)].append(place)
    groups: list[list[str]] = []
    for places in by_storage.values():
        reached = 0
        for start, end, name in sorted(places):
            if start >= reached:
                groups.append([])
            groups[-1].append(name)
            reached = max(reached, end)
    return [sorted(group) for group in groups if len(group) > 1]


def _covering(tensors: dict[str, torch.Tensor], names: list[str]) -> str:
    """The first that has all of the storage which they share."""
    for name in names:
        if tensors[name].nbytes == storage_size(tensors[name]):
            return name
    raise RuntimeError(f"the tensors {names} share memory, but none of them covers all of it")


def _contents(
    tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None, takes_strided: bool = False
) -> _writer.Contents:
    """It refuses what the package does, since callers rely on that. accelrt.safetensors.save takes more."""
    if not isinstance(tensors, dict):
        raise ValueError(f"tensors must be a dict of torch tensors, not {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"tensor {name!r} is invalid: it must be a torch tensor, not {type(tensor).__name__}")
    regions = _writer.regions_of({name: t if t.is_cuda else t.cpu() for name, t in tensors.items()})
    if shared := _sharing(tensors):
        raise RuntimeError(f"some tensors share memory, and would be loaded apart: {shared}. save_model() keeps a tie")
    if not takes_strided and (strided := [name for name, tensor in tensors.items() if not tensor.is_contiguous()]):
        raise ValueError(f"a non contiguous tensor cannot be saved: call contiguous() on {strided}")
    return _writer.Contents(regions, metadata)


def load_file(
    filename: _checkpoint.OnePath, device: object = "cpu", *, backend: str = "mmap"
) -> dict[str, torch.Tensor]:
    """The tensors of one file, by name."""
    return scoped(_safe_open.read_file, filename, "pt", device, backend)


def load(data: bytes) -> dict[str, torch.Tensor]:
    """The tensors of a file's bytes, by name."""
    return _safe_open.from_bytes(data, "pt")


def save_file(
    tensors: dict[str, torch.Tensor], filename: _checkpoint.OnePath, metadata: dict[str, str] | None = None
) -> None:
    """Write the tensors as one file, which takes its name only when complete. It does not wait for the storage."""
    scoped(_save.save_as_file, filename, _contents(tensors, metadata), False)


def save(tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of the file that save_file() would write."""
    return _contents(tensors, metadata).to_bytes()


def save_model(
    model: torch.nn.Module,
    filename: _checkpoint.OnePath,
    metadata: dict[str, str] | None = None,
    force_contiguous: bool = True,
) -> None:
    """Write a module's state. Of tensors that share memory one is written, and the metadata names it for the others."""
    state = model.state_dict()
    aliases: dict[str, str] = {}
    for names in _sharing(state):
        kept = _covering(state, names)
        aliases |= {name: kept for name in names if name != kept}
    tensors = {name: tensor for name, tensor in state.items() if name not in aliases}
    contents = _contents(tensors, aliases | (metadata or {}) if aliases else metadata, force_contiguous)
    scoped(_save.save_as_file, filename, contents, False)


def load_model(
    model: torch.nn.Module,
    filename: _checkpoint.OnePath,
    strict: bool = True,
    device: object = "cpu",
    *,
    backend: str = "mmap",
) -> tuple[set[str], list[str]]:
    """Fill a module as load_into() does, and return the missing and the unexpected names.

    Of tensors that share memory, the file must have exactly one. `device` is for parameters on the meta device.
    """
    _safe_open.check_backend(backend)
    absent, unexpected = _load_into.load_into(filename, model, strict=False, device=device, cast="unsafe")
    missing, saved = set(absent), _load.inspect(filename)
    state = {name: value for name, value in model.state_dict().items() if isinstance(value, torch.Tensor)}
    for names in _sharing(state):
        kept = _covering(state, sorted(names, key=lambda name: name not in saved))
        unexpected += [name for name in names if name != kept and name in saved]
        missing -= set(names) - {kept}
    if strict and (missing or unexpected):
        raise RuntimeError(
            f"{filename} does not fit {type(model).__name__}: it lacks {sorted(missing)}, and also has {unexpected}"
        )
    return missing, unexpected
