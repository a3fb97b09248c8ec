"""What `accelrt check` does on Neuron."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import accelrt
from accelrt import cufile, neuron
from accelrt.cli import _neuron_device

_TRANSFER_BYTES = (5 << 20) + 3  # enough to be shared among threads, and not a whole number of anything

_random = np.random.default_rng(0)


def open_device(simulator: bool, neff: str | None) -> dict[str, Any]:
    if simulator:
        _neuron_device.simulate(Path(neff) if neff else None, 1)
    return _neuron_device.facts()


def _equal(found: NDArray[Any], expected: NDArray[Any]) -> str:
    if wrong := np.count_nonzero(found != expected):
        raise AssertionError(f"{wrong} of {expected.size} values are wrong")
    return f"{expected.size} values are equal"


def _noise() -> NDArray[np.uint8]:
    return _random.integers(0, 256, _TRANSFER_BYTES, "uint8")


def _runtime() -> str:
    neuron.init(1)
    return "it has reserved one core"


def _tensors() -> str:
    neuron.init(1)
    expected = _noise()
    source, target = neuron.Tensor.from_numpy(expected), neuron.Tensor(expected.shape, "uint8")
    target.copy_from(source)
    target[7:4099].fill(3)
    expected[7:4099] = 3
    return _equal(target.numpy(), expected)


def _file(folder: Path) -> str:
    neuron.init(1)
    expected, target = _noise(), neuron.Tensor(_TRANSFER_BYTES, "uint8")
    with cufile.File(folder / "tensor", "w+") as file:
        file.write(neuron.Tensor.from_numpy(expected), 5)
        file.read(target, 5)
    _equal(np.fromfile(folder / "tensor", "uint8", offset=5), expected)
    return _equal(target.numpy(), expected)


def _model(neff: str | None) -> str:
    """NumPy cannot say what a NEFF computes, so a submitted execution is compared with a blocking one."""
    if neff is None:
        raise accelrt.Unsupported("it needs a model that was compiled for this machine: pass --neff")
    neuron.init(1)
    with neuron.Model(neff) as model:
        call, outputs = model.bind(), []
        for execute in (call.execute, lambda: call.submit().result()):
            for tensor in (*call.inputs.values(), *call.outputs.values()):
                tensor.slice(0, tensor.nbytes).fill(0)
            execute()
            outputs.append(np.concatenate([out.slice(0, out.nbytes).numpy() for out in call.outputs.values()]))
    return f"execute and submit agree: {_equal(*outputs)}"


def checks(folder: Path, neff: str | None) -> dict[str, Callable[[], str]]:
    return {
        "Neuron runtime": _runtime,
        "Neuron tensors": _tensors,
        "Neuron file": partial(_file, folder),
        "Neuron model": partial(_model, neff),
    }
