"""What load_into must know of torch's tensors."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch

from accelrt.safetensors._fit import Place, Unread
from accelrt.safetensors._layout import Layout
from accelrt.safetensors._region import is_distributed


def all_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its own parameters and buffers, and not its children's."""
    return {name: t for name, t in (*module._parameters.items(), *module._buffers.items()) if t is not None}


def held_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Also those that are plain attributes, unless a hook may compute them before each forward, as weight_norm does."""
    attributes = {} if module._forward_pre_hooks else vars(module)
    return {name: t for name, t in attributes.items() if isinstance(t, torch.Tensor)} | all_tensors(module)


def saved_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    unsaved = module._non_persistent_buffers_set
    return {name: t for name, t in all_tensors(module).items() if name not in unsaved or name in module._parameters}


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether it is strides over a storage, and copy_ means what it usually does."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def is_readable_in_place(tensor: Any) -> bool:
    local = tensor._local_tensor if is_distributed(tensor) else tensor
    return is_ordinary(local) and (local.is_cpu or local.is_cuda or local.is_meta)


def place_of(tensor: torch.Tensor) -> Place:
    """One that has no addresses is tied only to itself, or on the meta device to views of its storage."""
    if not (is_ordinary(tensor) and tensor.numel()):
        return id(tensor), Layout(1, (), (), 1)
    size = tensor.element_size()
    strides = tuple(stride * size for stride in tensor.stride())
    if tensor.is_meta:
        return tensor.untyped_storage()._cdata, Layout(
            1 + tensor.storage_offset() * size, (*tensor.shape,), strides, size
        )
    return tensor.device, Layout(tensor.data_ptr(), (*tensor.shape,), strides, size)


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


def as_shard(whole: Any, like: Any, name: str, read: Callable[[Unread], torch.Tensor]) -> torch.Tensor:
    """A DTensor that is placed as `like` is, with this rank's block of `whole`."""
    local, block = local_block(like, name)
    if block is not None:
        local = read(whole._replace(layout=whole.layout.part(block))) if type(whole) is Unread else whole[block]
    local = local.to(like.device)
    return type(like).from_local(local, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())


def mark_changed(tensors: list[torch.Tensor]) -> None:
    """Autograd then refuses a backward pass that saved the old values."""
    torch.autograd.graph.increment_version([tensor for tensor in tensors if not tensor.is_inference()])
