"""A simulator of the CUDA driver, cuFile, cuBLAS, cuBLASLt, cuDNN and the Neuron runtime, for tests with no device.

It computes real results on the CPU, and its speed says nothing of a device's. It runs only after start().
"""

from accelrt.testing._kernels import Launch
from accelrt.testing._neff import make_neff
from accelrt.testing._simulator import LIBRARIES, Simulator
from accelrt.testing._start import start

__all__ = ["LIBRARIES", "Launch", "Simulator", "make_neff", "start"]
