"""What load_into must know of torch's modules and distributed tensors."""

from math import prod
from typing import Any

import torch


def split_state(module: torch.nn.Module) -> tuple[dict[str, Any], set[str]]:
    """Its state, and the names of what its hooks made up, which only load_state_dict can put back."""
    own = {id(tensor) for tensor in (*module.parameters(), *module.buffers())}
    state = module.state_dict(keep_vars=True)
    return state, {name for name, value in state.items() if id(value) not in own}


def _is_one_block(tensor: Any) -> bool:
    """A strided shard is one block only when the later dimensions of the mesh make the splits that it skips."""
    for axis, placement in enumerate(tensor.placements):
        if placement.is_partial():
            return False
        if hasattr(placement, "split_factor"):
            later = range(axis + 1, len(tensor.placements))
            splits = [n for n in later if getattr(tensor.placements[n], "dim", None) == placement.dim]
            if placement.split_factor != prod(tensor.device_mesh.size(n) for n in splits):
                return False
    return True


def local_block(tensor: Any, name: str) -> tuple[torch.Tensor, tuple[slice, ...] | None]:
    """A DTensor's own tensor on this rank, and its place in the whole; None on a rank outside its mesh."""
    if not _is_one_block(tensor):
        raise ValueError(f"tensor {name!r} has the placements {tensor.placements}, so a rank has no one block of it")
    with torch.no_grad():
        local = tensor.to_local()
    if tensor.device_mesh.get_coordinate() is None:
        return local, None
    (chunk,) = tensor.__create_chunk_list__()
    return local, tuple(slice(start, start + size) for start, size in zip(chunk.offsets, chunk.sizes, strict=True))


def mark_changed(tensor: torch.Tensor) -> None:
    """Autograd then refuses a backward pass that saved the old values."""
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
