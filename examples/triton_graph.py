"""Serve a Triton kernel from a graph, in asyncio. It needs Triton, and no torch."""

import asyncio
from typing import Any

import numpy as np
import triton
import triton.language as tl
from hardware import gpu_or_simulator
from triton.backends.compiler import GPUTarget

from accelrt import cuda

N, BLOCK, LAYERS = 4096, 256, 8


@triton.jit  # type: ignore[untyped-decorator]
def scale_add(x: tl.tensor, scales: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < n
    tl.store(out + places, tl.load(x + places, inside) * tl.load(scales + places, inside) + 1, inside)


def on_the_cpu(grid: object, block: object, x: Any, scales: Any, out: Any, n: int) -> None:
    """The simulator runs this in the kernel's place."""
    out[:n] = x[:n] * scales[:n] + 1


def compile_kernel() -> cuda.Kernel:
    """With torch tensors at hand, scale_add.warmup(x, scales, out, N, BLOCK, grid=(1,)) compiles it too."""
    major, minor = cuda.Device(0).compute_capability
    types = {"x": "*fp32", "scales": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(scale_add, types, {"BLOCK": BLOCK})
    return cuda.Kernel.from_triton(triton.compile(source, target=GPUTarget("cuda", 10 * major + minor, 32)))


async def serve() -> None:
    kernel, stream = compile_kernel(), cuda.Stream()
    request, x, scales = cuda.empty_pinned(N), cuda.empty(N), cuda.to_device(np.full(N, 2, "float32"))
    began, ended = cuda.Event(timing=True), cuda.Event(timing=True)
    with stream.capture() as graph:
        cuda.copy_async(x, request, stream)
        began.record(stream)
        for _ in range(LAYERS):
            kernel.launch(stream, N // BLOCK, None, x, scales, x, N)
        ended.record(stream)
        cuda.copy_async(request, x, stream)
    for value in range(3):
        request.fill(value)
        graph.launch(stream)
        await stream.record()  # other requests could be served meanwhile
        np.testing.assert_array_equal(request.numpy(), (value + 1) * 2**LAYERS - 1)
    print(f"Three replays match NumPy. The last one's kernels took {ended.milliseconds_since(began):.3f} ms.")


if __name__ == "__main__":
    if simulator := gpu_or_simulator():
        simulator.register_kernel("scale_add", "const float*, const float*, float*, int", on_the_cpu)
    asyncio.run(serve())
