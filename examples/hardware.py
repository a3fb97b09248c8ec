"""Each example uses the hardware where there is some. Where there is none it asks for the simulator, and says so."""

import subprocess
import sys

from accelrt import cuda, neuron, testing

_NOTE = "so this runs on accelrt's SIMULATOR. Its results are real; its timings say nothing of a device."


def gpu_or_simulator(torch: bool = False) -> testing.Simulator | None:
    """With `torch`, call it before `import torch`, whose CUDA tensors are then on the same device."""
    # Another process asks, since the simulator cannot replace a driver that is loaded, even one with no GPU.
    question = [sys.executable, "-c", "from accelrt import cuda; cuda.Device(0)"]
    if subprocess.run(question, capture_output=True).returncode == 0:
        print(f"Running on {cuda.Device(0).name}.", flush=True)
        return None
    simulator = testing.start(["cuda", "cufile", "cublas", "cudnn"], torch=torch)
    print(f"No GPU was found, {_NOTE}", flush=True)
    return simulator


def neuron_or_simulator(has_real_model: bool) -> testing.Simulator | None:
    if has_real_model and neuron.core_count():
        print(f"Running on Neuron {neuron.generation().name}.", flush=True)
        return None
    print(f"There is no Neuron device or no NEFF, {_NOTE}", flush=True)
    return testing.start(["nrt"])
