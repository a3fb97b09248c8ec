"""The kernel of examples/triton_graph.py on a real GPU, beside Triton's launcher and torch's CUDA graphs."""

from typing import Any

import numpy as np
import pytest
from bench_gpu import SIMULATED, Step, race, torch, torch_graph

from accelrt import cuda, testing


def test_a_triton_kernel(compare: Any) -> None:
    pytest.importorskip("triton")
    import triton_graph
    from triton_graph import BLOCK, LAYERS, N, scale_add

    if SIMULATED:
        testing.start().register_kernel("scale_add", "const float*, const float*, float*, int", triton_graph.on_the_cpu)
    kernel, ours = triton_graph.compile_kernel(), cuda.Stream()
    x, scales = cuda.to_device(np.zeros(N, "float32")), cuda.to_device(np.full(N, 0.5, "float32"))
    call = kernel.bind(ours, N // BLOCK, None, x, scales, x, N)
    with ours.capture() as graph:
        for _ in range(LAYERS):
            call.execute()
    steps: dict[str, Step] = {
        "accelrt's graph": lambda: graph.launch(ours),
        "bound calls": lambda: [call.execute() for _ in range(LAYERS)],
    }
    if torch:
        theirs, their_scales = torch.zeros(N, device="cuda"), torch.full((N,), 0.5, device="cuda")
        launch = scale_add[(N // BLOCK,)]
        steps["Triton"] = lambda: [launch(theirs, their_scales, theirs, N, BLOCK) for _ in range(LAYERS)]
        steps["torch's graph"] = torch_graph(steps["Triton"])
    result = race(compare, f"{LAYERS} launches of a Triton kernel", steps, 1000, ours)
    if torch:
        result.faster("bound calls", "Triton")
        result.faster("accelrt's graph", "torch's graph", 1)
    np.testing.assert_allclose(x.numpy(), 2, atol=1e-3)
