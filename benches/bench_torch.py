"""What launches cost with torch's CUDA tensors, on a driver whose calls return at once: make bench-torch"""

import null_libraries
import pytest
from harness import statement

from accelrt import cuda

torch = pytest.importorskip("torch")
PTX = b".version 7.0"


def test_three_tensors(compare):
    names = {"kernel": cuda.Kernel(PTX, "k", "const float32*, const float32*, float32*"), "stream": cuda.Stream()}
    names |= {name: torch.empty(64, device="cuda") for name in "xyz"}
    on_host = {name: torch.empty(64) for name in "xyz"}
    exports = "x.__dlpack__(); y.__dlpack__(); z.__dlpack__()"
    contenders = {
        "accelrt": statement("kernel.launch(stream, 1, 64, x, y, z)", names, 5000),
        "three __dlpack__() calls": statement(exports, names, 2000),
        "the same of host tensors": statement(exports, on_host, 2000),
    }
    result = compare("kernel.launch, three torch tensors [null]", contenders)
    result.faster("accelrt", "three __dlpack__() calls", 10)
    result.faster("accelrt", "the same of host tensors", 10)


def test_a_graph_of_tensors(compare, floors):
    stream = cuda.Stream()

    def launch_of(tensors):
        with stream.capture() as graph:
            for tensor in tensors:
                cuda.view(tensor).fill_async(0, stream)
        return statement("graph.launch(stream)", {"graph": graph, "stream": stream, "kept": tensors}, 2000)

    contenders = {
        "one tensor": launch_of([torch.empty(4, device="cuda")]),
        "1,001 storages": launch_of([torch.empty(4, device="cuda") for _ in range(1001)]),
        "1,001 views of one": launch_of(list(torch.empty(1001, 4, device="cuda"))),
    }
    result = compare("graph.launch with torch tensors [null]", contenders)
    each = (result.seconds["1,001 storages"] - result.seconds["one tensor"]) * 1e6
    result.judge(f"each further storage takes {each:.1f} ns (aim: 25 at most)", each <= 25)


def test_triton(compare):
    from triton_graph import scale_add

    x, y, stream = torch.empty(1024, device="cuda"), torch.empty(1024, device="cuda"), torch.cuda.current_stream()
    null_libraries.setting("cuda", "null_parameter_count").value = 6
    null_libraries.setting("cuda", "null_narrow_parameter").value = 3
    kernel = cuda.Kernel.from_triton(scale_add.warmup(x, y, x, 1024, BLOCK=256, grid=(4,)))
    null_libraries.setting("cuda", "null_parameter_count").value = 3
    null_libraries.setting("cuda", "null_narrow_parameter").value = -1
    names = {"kernel": kernel, "function": scale_add, "x": x, "y": y, "stream": cuda.Stream.wrap(stream)}
    contenders = {
        "accelrt": statement("kernel.launch(stream, 4, None, x, y, x, 1024)", names, 5000),
        "on torch's own stream object": statement(
            "kernel.launch(stream, 4, None, x, y, x, 1024)", names | {"stream": stream}, 5000
        ),
        "bound": statement("call.execute()", {"call": kernel.bind(stream, 4, None, x, y, x, 1024)}),
        "Triton": statement("function[(4,)](x, y, x, 1024, BLOCK=256)", names, 1000),
    }
    result = compare("a Triton kernel on three torch tensors [null]", contenders)
    result.faster("accelrt", "Triton", 5)
    result.faster("on torch's own stream object", "Triton", 5)
    result.faster("bound", "Triton", 20)
