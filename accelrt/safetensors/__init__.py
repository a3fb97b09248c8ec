"""Load and save safetensors files and sharded checkpoints, from and to host or device memory."""

from accelrt._core.tensor_info import TensorInfo
from accelrt.errors import FormatError, MismatchError
from accelrt.safetensors._fit import Unmatched
from accelrt.safetensors._load import inspect, iterate, load, metadata
from accelrt.safetensors._load_into import load_into
from accelrt.safetensors._patched import patched
from accelrt.safetensors._safe_open import SafetensorError, safe_open
from accelrt.safetensors._save import save

__all__ = [
    "FormatError",
    "MismatchError",
    "SafetensorError",
    "TensorInfo",
    "Unmatched",
    "inspect",
    "iterate",
    "load",
    "load_into",
    "metadata",
    "patched",
    "safe_open",
    "save",
]
