"""AWS Neuron: load a compiled model (a NEFF) and execute it on Trainium or Inferentia."""

from accelrt._core.tensor_info import TensorInfo
from accelrt.errors import NumericalError
from accelrt.neuron._call import Call
from accelrt.neuron._generation import Generation, generation
from accelrt.neuron._model import Model, Profile
from accelrt.neuron._probe import core_count, is_available, version, visible_core_count
from accelrt.neuron._runtime import init, memory_stats, shutdown
from accelrt.neuron._tensor import Tensor

__all__ = [
    "Call",
    "Generation",
    "Model",
    "NumericalError",
    "Profile",
    "Tensor",
    "TensorInfo",
    "core_count",
    "generation",
    "init",
    "is_available",
    "memory_stats",
    "shutdown",
    "version",
    "visible_core_count",
]
