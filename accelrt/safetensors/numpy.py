"""What `safetensors.numpy` has, with its arguments and its results."""

from typing import Any

from accelrt._core.scope import scoped
from accelrt.safetensors import _checkpoint, _safe_open, _save, _writer

__all__ = ["load", "load_file", "save", "save_file"]


def load_file(filename: _checkpoint.OnePath, *, backend: str = "mmap") -> dict[str, Any]:
    """The arrays of one file, by name."""
    return scoped(_safe_open.read_file, filename, "np", "cpu", backend)


def load(data: bytes) -> dict[str, Any]:
    """The arrays of a file's bytes, by name."""
    return _safe_open.from_bytes(data, "np")


def save_file(
    tensor_dict: dict[str, Any], filename: _checkpoint.OnePath, metadata: dict[str, str] | None = None
) -> None:
    """Write the arrays as one file, which takes its name only when complete. It does not wait for the storage."""
    scoped(_save.save_as_file, filename, _writer.Contents(_writer.regions_of(tensor_dict), metadata), False)


def save(tensor_dict: dict[str, Any], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of the file that save_file() would write."""
    return _writer.Contents(_writer.regions_of(tensor_dict), metadata).to_bytes()
