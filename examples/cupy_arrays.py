"""Read into a CuPy array, multiply it on CuPy's stream, and hand the result back with no copy. CuPy needs a GPU."""

from pathlib import Path
from tempfile import TemporaryDirectory

import cupy
import numpy as np

from accelrt import cublas, cuda, cufile


def run(folder: Path) -> None:
    matrix = np.random.default_rng(0).standard_normal((64, 64), "float32")
    matrix.tofile(folder / "matrix.bin")

    with cupy.cuda.Stream(non_blocking=True) as stream, cufile.File(folder / "matrix.bin") as file:
        x = cupy.empty((64, 64), "float32")
        file.read(x, 0)
        blas = cublas.Blas(stream)  # on CuPy's own stream, so each sees the other's work in order
        square = cupy.from_dlpack(blas.gemm(x, x, cuda.empty((64, 64))))
        np.testing.assert_allclose(cupy.asnumpy(square), matrix @ matrix, atol=1e-3)
    print("The product matches NumPy.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        run(Path(scratch))
