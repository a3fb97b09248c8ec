"""What `safetensors.numpy` has, with its arguments and its results."""

import os
from pathlib import Path
from typing import Any

from accelrt.safetensors import _checkpoint, _safe_open, _writer

__all__ = ["load", "load_file", "save", "save_file"]


def load_file(filename: _checkpoint.OnePath, *, backend: str = "mmap") -> dict[str, Any]:
    """The arrays of one file, by name."""
    with _safe_open.safe_open(filename, "np", backend=backend) as file:
        return file.get_tensors()


def load(data: bytes) -> dict[str, Any]:
    """The arrays of a file's bytes, by name."""
    return _safe_open.from_bytes(data, "np")


def save_file(
    tensor_dict: dict[str, Any], filename: _checkpoint.OnePath, metadata: dict[str, str] | None = None
) -> None:
    """Write the arrays as one file, which takes its name only when complete. It does not wait for the storage."""
    _writer.Contents(_writer.regions_of(tensor_dict), metadata).write(Path(os.fsdecode(filename)), sync=False)


def save(tensor_dict: dict[str, Any], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of the file that save_file() would write."""
    return _writer.Contents(_writer.regions_of(tensor_dict), metadata).to_bytes()
