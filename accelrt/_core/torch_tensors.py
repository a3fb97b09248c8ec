"""What torch's exchange API does not say: why a tensor's memory is not its values, and how to see it move."""

import ctypes
from functools import cache
from typing import Any


def obstacle(tensor: Any) -> str | None:
    """The rest of a sentence that begins with the argument's name, or None for an ordinary tensor."""
    import torch

    if tensor.is_conj():
        return "is a lazy conjugate, whose memory has the other sign: pass its resolve_conj()"
    if tensor.is_neg():
        return "is a lazy negation, whose memory has the other sign: pass its resolve_neg()"
    if hasattr(tensor, "to_local"):
        return (
            f"is a {type(tensor).__name__}, which has no storage of its own: pass its full_tensor(); or its "
            "to_local(), which is only this rank's part, and so needs a file or an offset of its own"
        )
    if tensor.is_nested:
        return "is a nested tensor, which has no one shape"
    if tensor.layout != torch.strided:
        return f"has the layout {tensor.layout}, not plain strides: pass its to_dense()"
    if tensor.is_quantized:
        return "is quantized: pass its dequantize() or its int_repr()"
    if tensor.is_meta:
        return "is on the meta device, and so has no storage"
    if not _has_storage(tensor):
        return f"is a {type(tensor).__name__} with no storage: it wraps other tensors, or its storage was freed"
    return None


def _has_storage(tensor: Any) -> bool:
    try:
        storage = tensor.untyped_storage()
        return bool(storage.device.type != "meta" and storage.data_ptr())
    except RuntimeError:
        return False


def place_words(tensor: Any) -> tuple[list[int], list[int]] | None:
    """The addresses of the words in which torch keeps where a tensor is: its own, and its storage's.

    Reading them is many times as fast as asking torch. The result is None for any other array, and for a torch whose
    layout is not understood. The tensor's words last as long as an export of it, and name its storage.
    """
    if not hasattr(tensor, "_cdata") or not _has_storage(tensor) or (layout := _layout()) is None:
        return None
    storage = tensor.untyped_storage()._cdata
    return [tensor._cdata + offset for offset in layout[0]], [storage + offset for offset in layout[1]]


def _offset_of(value: int, start: int) -> int:
    return next(offset for offset in range(0, 256, 8) if ctypes.c_uint64.from_address(start + offset).value == value)


@cache
def _layout() -> tuple[list[int], list[int]] | None:
    """torch promises no layout, so it is found from a tensor whose numbers are all different."""
    import torch

    try:
        probe = torch.empty(5003, dtype=torch.int16, device="cpu").as_strided((7, 11), (13, 17), 1237)
        storage = probe.untyped_storage()
        own = [_offset_of(value, probe._cdata) for value in (storage._cdata, probe.storage_offset(), probe.numel())]
        return own, [_offset_of(value, storage._cdata) for value in (storage.data_ptr(), storage.nbytes())]
    except (AttributeError, RuntimeError, StopIteration):
        return None


@cache
def plain_types() -> tuple[type, ...]:
    """The classes whose instances change nothing of how a tensor is exported; none while torch is being imported."""
    import torch

    return (torch.Tensor, torch.nn.Parameter) if hasattr(torch, "nn") else ()


def negation_bit() -> tuple[int, int, int] | None:
    """Where a tensor keeps the address of its record, where that keeps its dispatch keys, and the bit of is_neg().

    The method takes as long as all the rest of taking a tensor. The result is None if the layout is not understood.
    """
    import torch

    try:
        probe = torch.empty(1, device="cpu")
        plain = torch._C._dispatch_keys(probe).raw_repr()
        offsets = _offset_of(probe._cdata, id(probe)), _offset_of(plain, probe._cdata)
        torch._C._set_neg(probe, True)
        bit = ctypes.c_uint64.from_address(probe._cdata + offsets[1]).value ^ plain
    except (AttributeError, RuntimeError, StopIteration):
        return None
    return (*offsets, bit) if bit.bit_count() == 1 else None
