"""Read the next batch of a file while the device computes on this one, with no Python in the loop."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hardware import gpu_or_simulator

import accelrt
from accelrt import cublas, cuda, cufile

BATCHES, ROWS, WIDTH, OUTPUTS = 6, 64, 32, 8


def run(folder: Path) -> None:
    random = np.random.default_rng(0)
    data = random.standard_normal((BATCHES, ROWS, WIDTH), "float32")
    weights = random.standard_normal((WIDTH, OUTPUTS), "float32")
    data.tofile(folder / "batches.bin")

    stream = cuda.Stream()
    blas = cublas.Blas(stream)
    w, out = cuda.to_device(weights), cuda.empty((ROWS, OUTPUTS))
    results = cuda.empty_pinned((BATCHES, ROWS, OUTPUTS))
    with cufile.File(folder / "batches.bin", device=0) as file:
        plan = accelrt.Plan()
        for turn in range(2):
            x = cuda.empty((ROWS, WIDTH))
            # This waits for the last GEMM on this x, and not for the one on the other.
            plan.read(file, x, offset=turn * x.nbytes, stride=2 * x.nbytes)
            plan.gemm(blas, x, w, out)
            plan.copy(results, out, stream, target_offset=turn * out.nbytes, target_stride=2 * out.nbytes)
        rounds = plan.run(times=1_000_000)  # the end of the file stops it
    stream.synchronize()

    np.testing.assert_allclose(np.asarray(results), data @ weights, atol=1e-4)
    print(f"{2 * rounds} batches match NumPy.")


if __name__ == "__main__":
    gpu_or_simulator()
    with TemporaryDirectory() as scratch:
        run(Path(scratch))
