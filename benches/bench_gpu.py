"""Real work on a real GPU, beside CuPy, PyTorch and KvikIO where they are installed: pytest benches --gpu

With --simulator, accelrt alone does a little of the same work, since the peers' kernels cannot run there.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import kernel_graph
import numpy as np
import pytest
import resnet18
from buffers import counting_at, write_counting
from harness import timed
from support import save_file

import accelrt
from accelrt import cublas, cuda, cufile, nvrtc, safetensors, testing

Step = Callable[[], object]
KVIKIO = "KvikIO at its best thread count"
SIMULATED = accelrt.load("cuda").simulated


def peer(name: str) -> Any:
    return import_module(name) if find_spec(name) and not SIMULATED else None


torch, cupy = peer("torch"), peer("cupy")
if torch and not torch.cuda.is_available():
    torch = None
if torch:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


@pytest.fixture
def stream() -> Iterator[cuda.Stream]:
    with cuda.Stream() as stream:
        yield stream


def finish(stream: cuda.Stream) -> None:
    stream.synchronize()
    if torch:
        torch.cuda.synchronize()
    elif cupy:
        cupy.cuda.Device().synchronize()


def race(compare: Any, title: str, steps: dict[str, Step], times: int, stream: cuda.Stream) -> Any:
    """The time of a step when many are enqueued in a row, and then waited for."""
    times = 2 if SIMULATED else times

    def repeated(step: Step) -> Any:
        def run() -> None:
            for _ in range(times):
                step()
            finish(stream)

        return timed(run, times)

    return compare(title, {name: repeated(step) for name, step in steps.items()}, "us", 11)


def torch_graph(step: Step) -> Any:
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # a first run makes the handles and workspaces
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def square_matrix() -> Any:
    return np.random.default_rng(0).standard_normal((64, 64), "float32")


def test_launch_rate(compare: Any, stream: cuda.Stream) -> None:
    if not accelrt.is_available("nvrtc"):
        pytest.skip("needs NVRTC")
    if SIMULATED:
        testing.start().register_source(kernel_graph.SOURCE)
    code = nvrtc.compile(kernel_graph.SOURCE, arch=cuda.Device(0).compute_capability).cubin
    kernel, ones = cuda.Kernel(code, "axpy", kernel_graph.SIGNATURE), np.ones(256, "float32")
    x, y = cuda.to_device(ones), cuda.to_device(ones)
    steps: dict[str, Step] = {"accelrt": lambda: kernel.launch(stream, 1, 256, 2.0, x, y, 256)}
    steps["accelrt"]()
    np.testing.assert_array_equal(y.numpy(), 3 * ones)
    if torch:
        torch_x, torch_y = torch.ones(256, device="cuda"), torch.ones(256, device="cuda")
        steps["PyTorch eager"] = lambda: torch_y.add_(torch_x, alpha=2)
    if cupy:
        cupy_kernel = cupy.RawKernel(kernel_graph.SOURCE, "axpy")
        arguments = np.float32(2), cupy.asarray(ones), cupy.asarray(ones), np.int64(256)
        steps["CuPy"] = lambda: cupy_kernel((1,), (256,), arguments)
    result = race(compare, "a tiny kernel", steps, 10_000, stream)
    for name in list(steps)[1:]:
        result.faster("accelrt", name)


def test_small_gemm(compare: Any, stream: cuda.Stream) -> None:
    matrix, blas = square_matrix(), cublas.Blas(stream)
    a, out = cuda.to_device(matrix), cuda.empty(matrix.shape)
    steps: dict[str, Step] = {"accelrt": lambda: blas.gemm(a, a, out)}
    with stream.capture() as graph:
        blas.gemm(a, a, out)
    steps["accelrt with a CUDA graph"] = lambda: graph.launch(stream)
    if torch:
        torch_a, torch_out = torch.from_numpy(matrix).cuda(), torch.empty(64, 64, device="cuda")
        steps["PyTorch eager"] = lambda: torch.mm(torch_a, torch_a, out=torch_out)
        steps["PyTorch with a CUDA graph"] = torch_graph(steps["PyTorch eager"])
    if cupy:
        cupy_a, cupy_out = cupy.asarray(matrix), cupy.empty((64, 64), "float32")
        steps["CuPy"] = lambda: cupy.matmul(cupy_a, cupy_a, out=cupy_out)
    result = race(compare, "a 64 x 64 GEMM, each on its own arrays", steps, 3000, stream)
    for name in list(steps)[2:]:
        result.faster("accelrt with a CUDA graph" if "graph" in name else "accelrt", name)
    np.testing.assert_allclose(out.numpy(), matrix @ matrix, atol=1e-3)


@pytest.mark.skipif(not torch, reason="needs torch with a GPU")
@pytest.mark.parametrize("current", ["the default stream", "a side stream"])
def test_small_gemm_on_torch_tensors(compare: Any, stream: cuda.Stream, current: str) -> None:
    matrix = square_matrix()
    theirs = torch.cuda.Stream() if current == "a side stream" else torch.cuda.default_stream()
    with torch.cuda.stream(theirs):
        a = torch.from_numpy(matrix).cuda()
        first, second, third = (torch.empty_like(a) for _ in range(3))
        on_theirs, on_ours = cublas.Blas(theirs), cublas.Blas(stream)
        steps: dict[str, Step] = {
            "accelrt on torch's stream": lambda: on_theirs.gemm(a, a, first),
            "accelrt on its own stream": lambda: on_ours.gemm(a, a, second),
            "torch.mm": lambda: torch.mm(a, a, out=third),
        }
        result = race(compare, f"a 64 x 64 GEMM of torch's tensors, with torch on {current}", steps, 3000, stream)
        for out in (first, second, third):
            np.testing.assert_allclose(out.cpu().numpy(), matrix @ matrix, atol=1e-3)
    result.faster("accelrt on torch's stream", "torch.mm")
    result.faster("accelrt on its own stream", "torch.mm")


def test_resnet18(compare: Any) -> None:
    pytest.importorskip("matplotlib")
    weights = safetensors.load(resnet18.fetch(resnet18.MODEL, "model.safetensors"))
    images = resnet18.preprocess(resnet18.sample_photograph())
    if SIMULATED:
        images = np.ascontiguousarray(images[..., ::7, ::7])
    network = resnet18.ResNet(weights, images.shape)
    logits = network(images)
    assert np.isfinite(logits).all()
    steps: dict[str, Step] = {"accelrt": lambda: network.graph.launch(network.stream)}
    if torch:
        from support.torch_resnet import torch_resnet

        on_gpu = {name: torch.from_numpy(value).cuda() for name, value in weights.items()}
        x = torch.from_numpy(images).cuda()
        np.testing.assert_allclose(logits, torch_resnet(on_gpu, x).cpu().numpy(), atol=1e-3)
        steps["PyTorch eager"] = lambda: torch_resnet(on_gpu, x)
        steps["PyTorch with a CUDA graph"] = torch_graph(steps["PyTorch eager"])
    result = race(compare, "ResNet-18 at batch 1", steps, 100, network.stream)
    if torch:
        result.faster("accelrt", "PyTorch eager", 3)
        result.faster("accelrt", "PyTorch with a CUDA graph")


@pytest.fixture
def checkpoint(tmp_path: Path) -> Iterator[Path]:
    """It has 1 GiB, so a case that may skip must do that first."""
    values = np.random.default_rng(0).random(1 << (14 if SIMULATED else 22), "float32")
    save_file({f"layer.{index}": values + index for index in range(64)}, path := tmp_path / "model.safetensors")
    yield path
    path.unlink()


def race_once(
    compare: Any,
    title: str,
    steps: dict[str, Step],
    stream: cuda.Stream,
    prepare: Callable[[str], object] | None = None,
) -> Any:
    """Each step starts with no cached device memory, and what it returns is freed after the clock stops.

    `prepare` is given a step's name before the clock starts.
    """

    def once(name: str) -> Any:
        def before() -> None:
            if prepare:
                prepare(name)
            if torch:
                torch.cuda.empty_cache()

        def run() -> object:
            result = steps[name]()
            finish(stream)
            return result

        return timed(run, before=before)

    return compare(title, {name: once(name) for name in steps}, "ms", 5)


def tune_kvikio(stack: ExitStack, step: Step, before: Step | None = None) -> None:
    """Until the stack closes, KvikIO has the number of threads with which it does the step fastest."""
    defaults = import_module("kvikio.defaults")
    stack.callback(defaults.set, "num_threads", defaults.get("num_threads"))

    def seconds_with(threads: int) -> float:
        defaults.set("num_threads", threads)
        return float(min(timed(step, before=before)() for _ in range(3)))

    defaults.set("num_threads", min((1, 4, 8, 16), key=seconds_with))


@pytest.fixture(params=["posix", "cufile"])
def backend(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    try:
        cufile.File(tmp_path / "probe", "w+", request.param, device=0).close()
    except accelrt.Error as error:
        pytest.skip(str(error))
    return str(request.param)


def test_file_to_device(compare: Any, stream: cuda.Stream, backend: str, checkpoint: Path) -> None:
    size = checkpoint.stat().st_size
    pinned, target, spare = cuda.empty_pinned(size, "uint8"), cuda.empty(size, "uint8"), cuda.empty(size, "uint8")
    with cufile.File(checkpoint, "r", backend, device=0) as file:
        steps: dict[str, Step] = {
            "accelrt File.read": lambda: file.read(target),
            "a bare pinned copy": lambda: cuda.copy(spare, pinned),
        }
        title = f"{size >> 20} MiB from a cached file to the device, by the {backend} route"
        result = race_once(compare, title, steps, stream)
    assert np.array_equal(target.numpy(), np.fromfile(checkpoint, "uint8"))
    if not SIMULATED:
        result.faster("accelrt File.read", "a bare pinned copy", 0.9)


def with_fastsafetensors(path: Path) -> dict[str, Any]:
    with peer("fastsafetensors").fastsafe_open(str(path), device="cuda:0", nogds=True) as opened:
        names = opened.keys()
        return {name: opened.get_tensor(name) for name in names}


def with_instanttensor(path: Path) -> dict[str, Any]:
    with peer("instanttensor").safe_open(str(path), framework="pt", device=0) as opened:
        return dict(opened.tensors())


LOADERS: dict[str, Callable[[Path], dict[str, Any]]] = {
    "safetensors": lambda path: import_module("safetensors.torch").load_file(str(path), "cuda"),
    "fastsafetensors": with_fastsafetensors,
    "instanttensor": with_instanttensor,
}


def needing(name: str) -> Any:
    return pytest.param(
        name, marks=pytest.mark.skipif(not (torch and find_spec(name)), reason=f"needs {name} and torch")
    )


@pytest.mark.parametrize("rival", ["a bare pinned copy", *map(needing, LOADERS)])
def test_checkpoint_to_device(compare: Any, stream: cuda.Stream, checkpoint: Path, rival: str) -> None:
    """Each peer has a race of its own, so that one that fails here hides no other."""
    size, expected = checkpoint.stat().st_size, safetensors.load(checkpoint)
    steps: dict[str, Callable[[], Any]] = {}
    if rival not in LOADERS:
        pinned, spare = cuda.empty_pinned(size, "uint8"), cuda.empty(size, "uint8")
        targets = {name: cuda.empty(array.shape) for name, array in expected.items()}
        steps["accelrt load"] = lambda: safetensors.load(checkpoint, 0)
        steps["accelrt load_into"] = lambda: safetensors.load_into(checkpoint, targets) and targets
    else:
        steps["accelrt load"] = lambda: safetensors.load(checkpoint, "cuda", framework="torch")
        steps[rival] = lambda: LOADERS[rival](checkpoint)
    for step in steps.values():
        loaded = step()
        assert all(np.array_equal(cuda.view(loaded[name]).numpy(), array) for name, array in expected.items())
    steps.setdefault(rival, lambda: cuda.copy(spare, pinned))
    result = race_once(compare, f"a cached checkpoint of {size >> 20} MiB to the device", steps, stream)
    for name in [] if SIMULATED else list(steps)[:-1]:
        result.faster(name, rival, 1 if rival in LOADERS else None)


@pytest.mark.skipif(SIMULATED or not find_spec("kvikio"), reason="needs KvikIO with a GPU")
def test_file_to_device_beside_kvikio(compare: Any, stream: cuda.Stream, checkpoint: Path) -> None:
    ours, theirs = (cuda.empty(checkpoint.stat().st_size, "uint8") for _ in range(2))
    with ExitStack() as stack:
        file = stack.enter_context(cufile.File(checkpoint, device=0))
        handle = stack.enter_context(peer("kvikio").CuFile(checkpoint, "r"))
        steps: dict[str, Step] = {"accelrt": lambda: file.read(ours), KVIKIO: lambda: handle.read(theirs)}
        tune_kvikio(stack, steps[KVIKIO])
        title = f"{ours.nbytes >> 20} MiB from a cached file to the device; accelrt takes the {file.route} route"
        race_once(compare, title, steps, stream).faster("accelrt", KVIKIO, 1)
    assert np.array_equal(ours.numpy(), theirs.numpy())


@pytest.mark.parametrize("page_kib", [64, 1024])
@pytest.mark.parametrize("direction", ["to", "from"])
def test_pages(compare: Any, stream: cuda.Stream, tmp_path: Path, direction: str, page_kib: int) -> None:
    """Each contender has a pool and a cached file of its own. The bare copy moves as many bytes, in one piece."""
    size, reading = page_kib << 10, direction == "to"
    count = 4 if SIMULATED else (256 << 20) // size
    offsets = (np.random.default_rng(0).permutation(count) * size).tolist()
    stored = counting_at(offsets, size)
    expected = stored if reading else ~stored
    pools, paths = {}, {}

    def pages_of(name: str) -> list[tuple[cuda.Array, int]]:
        paths[name] = write_counting(tmp_path / name, count * size)
        pools[name] = cuda.to_device(~stored)
        return [(pools[name][index], offset) for index, offset in enumerate(offsets)]

    pinned, spare = cuda.empty_pinned(count * size, "uint8"), cuda.empty(count * size, "uint8")
    with ExitStack() as stack:
        queue, pages = stack.enter_context(cufile.Queue()), pages_of("accelrt")
        file = stack.enter_context(cufile.File(paths["accelrt"], "r+", device=0))
        requests, submit = [(file, *page) for page in pages], queue.read if reading else queue.write
        steps: dict[str, Step] = {
            "accelrt": lambda: submit(requests).result(),
            "a bare pinned copy": lambda: cuda.copy(spare, pinned) if reading else cuda.copy(pinned, spare),
        }
        if kvikio := peer("kvikio"):
            their_pages = pages_of("KvikIO")
            handle = stack.enter_context(kvikio.CuFile(paths["KvikIO"], "r+"))
            start = handle.pread if reading else handle.pwrite

            def with_kvikio() -> None:
                for future in [start(page, file_offset=offset) for page, offset in their_pages]:
                    future.get()

            tune_kvikio(stack, with_kvikio)
            steps[KVIKIO] = with_kvikio
        title = f"{count} scattered pages {direction} the device, of {page_kib} KiB, by the {file.route} route"
        result = race_once(compare, title, steps, stream)
    for name, pool in pools.items():
        in_file = np.fromfile(paths[name], "uint64").reshape(count, -1)[np.array(offsets) // size]
        assert np.array_equal(pool.numpy(), expected) and np.array_equal(in_file, expected), name
        paths[name].unlink()
    for name in [] if SIMULATED else list(steps)[1:]:
        result.faster("accelrt", name, 1 if name == KVIKIO else None)
