"""The Neuron runtime that a command runs on."""

import os
from pathlib import Path
from typing import Any

import accelrt
from accelrt import neff, neuron
from accelrt.neuron._generation import TARGETS
from accelrt.neuron._settings import LOGICAL_SIZE


def simulate(model: Path | None, cores: int) -> None:
    """Start the simulator as a machine that `model` was compiled for. Its executions do nothing."""
    from accelrt import testing

    simulator = testing.start(["nrt"])
    found = neff.inspect(model) if model else neff.Neff({}, {}, None)
    simulator.pose_as_neuron(cores=cores, family=TARGETS.get(found.target or "", neuron.Generation.TRN2).name)
    if found.logical_core_size:
        os.environ[LOGICAL_SIZE] = str(found.logical_core_size)
    if model:
        simulator.register_model(model, None)


def facts() -> dict[str, Any]:
    if not neuron.core_count():
        reason = "the runtime lists no core" if neuron.is_available() else "the runtime cannot be loaded"
        raise accelrt.Unsupported(f"there is no Neuron device: {reason}")
    return {
        "generation": neuron.generation().value,
        "runtime": neuron.version(),
        "cores": neuron.visible_core_count(),
        "simulated": accelrt.load("nrt").simulated,
    }
