"""Say why a torch tensor's memory is not plainly its values."""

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
