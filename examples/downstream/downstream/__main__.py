"""Run each loop on the simulator, and check it: python -m downstream"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from accelrt import cublas, cuda, cufile, neuron, testing
from downstream import from_c, loops

simulator = testing.start()
print("This runs on accelrt's simulator.")
random = np.random.default_rng(0)
rows, weights = random.standard_normal((100, 16), "float32"), random.standard_normal((16, 4), "float32")

with TemporaryDirectory() as scratch:
    rows.tofile(Path(scratch, "rows.bin"))
    with cufile.File(Path(scratch, "rows.bin")) as file:
        blas, out = cublas.Blas(cuda.Stream()), cuda.empty((100, 4))
        assert loops.multiply_file(file, blas, cuda.empty((32, 16)), cuda.to_device(weights), out) == 100
        np.testing.assert_allclose(out.numpy(), rows @ weights, atol=1e-5)
        assert loops.math_mode(blas) == cublas.Math.TF32

        on_device = cuda.empty(rows.shape)
        assert from_c.read_blocks(file, on_device, 1000) == rows.nbytes
        np.testing.assert_array_equal(on_device.numpy(), rows)

        assert loops.read_if_present(cufile.default_queue(), bytes(Path(scratch, "rows.bin")), on_device) == rows.nbytes
        assert loops.read_if_present(cufile.default_queue(), bytes(Path(scratch, "absent")), on_device) is None

neff = testing.make_neff({"x": ((4,), "float32")}, {"y": ((4,), "float32")})
simulator.register_model(neff, lambda inputs: {"y": inputs["x"] + 1})
model = neuron.Model(neff)
counter = neuron.Tensor(4, "float32", model.core)
counter.fill(0)
loops.execute_many(model.bind({"x": counter}, {"y": counter}), 5)
np.testing.assert_array_equal(counter.numpy(), 5)
assert not simulator.violations
print("The Cython and C loops match NumPy.")
