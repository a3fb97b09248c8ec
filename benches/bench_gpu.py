"""Real work on a real GPU, beside CuPy, PyTorch and KvikIO where they are installed: pytest benches --gpu"""

import importlib
from importlib.util import find_spec

import kernel_graph
import numpy as np
import pytest
import resnet18
from harness import timed
from torch_resnet import torch_resnet

from accelrt import cublas, cuda, cufile, nvrtc, safetensors

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("torch finds no GPU", allow_module_level=True)
cupy, kvikio = (find_spec(name) and importlib.import_module(name) for name in ("cupy", "kvikio"))
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def repeated(step, times):
    def run():
        for _ in range(times):
            step()
        torch.cuda.synchronize()  # the whole device, so every library's streams

    return timed(run, times)


def torch_graph(step):
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def report(compare, title, steps, times):
    result = compare(title, {name: repeated(step, times) for name, step in steps.items()}, "us", 11)
    for peer in list(steps)[1:]:
        result.faster("accelrt", peer, 3 if (title.startswith("ResNet"), peer) == (True, "PyTorch eager") else None)


def test_launch_rate(compare):
    code = nvrtc.compile(kernel_graph.SOURCE, arch=cuda.Device(0).compute_capability).cubin
    kernel, stream = cuda.Kernel(code, "axpy", kernel_graph.SIGNATURE), cuda.Stream()
    x, y = torch.ones(256, device="cuda"), torch.zeros(256, device="cuda")
    ours = cuda.view(x), cuda.view(y)
    steps = {
        "accelrt": lambda: kernel.launch(stream, 1, 256, 2.0, *ours, 256),
        "PyTorch eager": lambda: y.add_(x, alpha=2),
    }
    if cupy:
        peer = cupy.RawKernel(kernel_graph.SOURCE, "axpy")
        arguments = np.float32(2), cupy.asarray(x), cupy.asarray(y), np.int64(256)
        steps["CuPy"] = lambda: peer((1,), (256,), arguments)
    report(compare, "a tiny kernel", steps, 10_000)


def test_small_gemm(compare):
    a, out = torch.randn(64, 64, device="cuda"), torch.empty(64, 64, device="cuda")
    blas, ours = cublas.Blas(cuda.Stream()), (cuda.view(a), cuda.view(a), cuda.empty((64, 64)))
    steps = {"accelrt": lambda: blas.gemm(*ours), "PyTorch eager": lambda: torch.mm(a, a, out=out)}
    steps["PyTorch with a CUDA graph"] = torch_graph(steps["PyTorch eager"])
    if cupy:
        theirs = cupy.asarray(a), cupy.asarray(a), cupy.empty((64, 64), "float32")
        steps["CuPy"] = lambda: cupy.matmul(*theirs)
    report(compare, "a 64 x 64 GEMM", steps, 5000)
    np.testing.assert_allclose(ours[2].numpy(), out.cpu().numpy(), atol=1e-3)


@torch.no_grad()
def test_resnet18(compare):
    weights = safetensors.load(resnet18.fetch(resnet18.MODEL, "model.safetensors"))
    images = resnet18.preprocess(resnet18.sample_photograph())
    network = resnet18.ResNet(weights)
    theirs, x = (
        {name: torch.from_numpy(value).cuda() for name, value in weights.items()},
        torch.from_numpy(images).cuda(),
    )
    np.testing.assert_allclose(network(images), torch_resnet(theirs, x).cpu().numpy(), atol=1e-3)
    steps = {"accelrt": lambda: network.graph.launch(network.stream), "PyTorch eager": lambda: torch_resnet(theirs, x)}
    steps["PyTorch with a CUDA graph"] = torch_graph(steps["PyTorch eager"])
    report(compare, "ResNet-18 at batch 1", steps, 200)


def test_file_to_device(compare, tmp_path):
    peer = pytest.importorskip("safetensors.torch")
    path, values = tmp_path / "model.safetensors", torch.rand(1 << 22)
    peer.save_file({f"layer.{index}": values + index for index in range(64)}, path)
    size = path.stat().st_size
    pinned, target = cuda.empty_pinned(size, "uint8"), cuda.empty(size, "uint8")
    with cufile.File(path, device=0) as file:
        steps = {
            "accelrt File.read": lambda: file.read(target),
            "accelrt safetensors.load": lambda: safetensors.load(path, 0),
            "safetensors.torch": lambda: peer.load_file(path, "cuda"),
            "a bare pinned copy": lambda: cuda.copy(target, pinned),
        }
        if kvikio:
            steps["KvikIO"] = lambda handle=kvikio.CuFile(path, "r"): handle.read(target)  # noqa: B008
        title = f"1 GiB from a cached file to the device, by the {file.route} route"
        result = compare(title, {name: repeated(step, 1) for name, step in steps.items()}, "ms", 7)
        file.read(target)
    assert target.numpy().tobytes() == path.read_bytes()
    result.faster("accelrt File.read", "a bare pinned copy", 0.8)
    result.faster("accelrt safetensors.load", "safetensors.torch")
