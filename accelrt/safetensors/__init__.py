"""Load safetensors files and sharded checkpoints into host or device memory."""

from accelrt._core.tensor_info import TensorInfo
from accelrt.errors import FormatError
from accelrt.safetensors._load import inspect, load

__all__ = ["FormatError", "TensorInfo", "inspect", "load"]
