"""Double-buffered inference on Neuron: one call executes while the other's tensors are written and read.

With hardware, pass a NEFF that computes output0 = x @ y.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from hardware import neuron_or_simulator
from numpy.typing import NDArray

from accelrt import neuron, testing

BATCHES = 6


def simulated_matmul(simulator: testing.Simulator, path: Path | None = None) -> bytes:
    shapes = {"x": ((16, 32), "float16"), "y": ((32, 8), "float16")}
    neff = path.read_bytes() if path else testing.make_neff(shapes, {"output0": ((16, 8), "float16")})
    simulator.register_model(neff, lambda inputs: {"output0": inputs["x"].astype("float32") @ inputs["y"]})
    return neff


def run(neff: bytes | Path) -> None:
    with neuron.Model(neff) as model:
        random = np.random.default_rng(0)
        x, y = model.inputs["x"], model.inputs["y"]
        batches = random.uniform(-1, 1, (BATCHES, *x.shape)).astype(x.dtype)
        weights = random.uniform(-1, 1, y.shape).astype(y.dtype)

        first = model.bind()
        first.inputs["y"].write(weights)
        calls = first, model.bind(inputs={"y": first.inputs["y"]})  # the weights are on the device once

        def infer(turn: int) -> list[NDArray[Any]]:
            call, results = calls[turn], []
            for batch in batches[turn::2]:
                call.inputs["x"].write(batch)
                call.execute()  # each of the three releases the GIL
                results.append(call.outputs["output0"].numpy())
            return results

        with ThreadPoolExecutor(2) as threads:
            for turn, results in enumerate(threads.map(infer, range(2))):
                expected = batches[turn::2].astype("float32") @ weights.astype("float32")
                np.testing.assert_allclose(np.array(results, "float32"), expected, rtol=2e-2, atol=5e-2)
    print(f"{BATCHES} batches match NumPy.")


if __name__ == "__main__":
    given = Path(sys.argv[1]) if sys.argv[1:] else None
    stand_in = neuron_or_simulator(given is not None)
    run(simulated_matmul(stand_in, given) if stand_in else Path(sys.argv[1]))
