"""Compile a kernel with NVRTC, capture some launches in a graph, and replay it."""

import numpy as np
from hardware import gpu_or_simulator

from accelrt import cuda, nvrtc

SOURCE = """
extern "C" __global__ void axpy(float a, const float* x, float* y, long long n) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""
SIGNATURE = "float32, const float32*, float32*, int64"
N = 1000


def run(code: bytes) -> None:
    kernel = cuda.Kernel(code, "axpy", SIGNATURE)
    stream = cuda.Stream()
    x, y = cuda.to_device(np.arange(N, dtype="float32")), cuda.to_device(np.zeros(N, "float32"))
    with stream.capture() as graph:
        for factor in (1.0, 2.0):
            kernel.launch(stream, (N + 255) // 256, 256, factor, x, y, N)
    for _ in range(3):
        graph.launch(stream)
    np.testing.assert_array_equal(y.numpy(), 9 * np.arange(N))
    print("Three replays of two launches match NumPy.")


if __name__ == "__main__":
    if simulator := gpu_or_simulator():
        simulator.register_source(SOURCE)
    run(nvrtc.compile(SOURCE, arch=cuda.Device(0).compute_capability).cubin)
