"""The steps of a decode loop and of a KV cache on a real GPU: pytest benches --gpu -k serving"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from bench_gpu import KVIKIO, SIMULATED, Step, peer, race, race_once, torch, torch_graph, tune_kvikio

from accelrt import cublas, cuda, cufile


def against_each_peer(result: Any) -> None:
    for name in [] if SIMULATED else list(result.seconds)[1:]:
        result.faster("accelrt", name)


@pytest.mark.parametrize("rows", [1, 64])
def test_a_lone_layer(compare: Any, rows: int) -> None:
    width, ours = 32 if SIMULATED else 4096, cuda.Stream()
    random = np.random.default_rng(0)
    x, weight, bias = (
        random.uniform(-1, 1, shape).astype("float16") for shape in ((rows, width), (width, width), width)
    )
    layer, on_device = cublas.Blas(ours).linear(x.shape, weight, bias), cuda.to_device(x)
    out = cuda.empty(layer.out_shape, "float16")
    steps: dict[str, Step] = {"accelrt": lambda: layer.run(on_device, out)}
    if torch:
        their_x, their_weight, their_bias = (torch.from_numpy(array).cuda() for array in (x, weight, bias))
        their_out, turned = torch.empty_like(their_x), their_weight.T
        steps["torch.addmm"] = lambda: torch.addmm(their_bias, their_x, turned, out=their_out)
    against_each_peer(race(compare, f"a float16 layer of {width} features on {rows} rows", steps, 1000, ours))
    np.testing.assert_allclose(out.numpy(), x.astype("float32") @ weight.T.astype("float32") + bias, atol=0.5)


def test_many_copies(compare: Any) -> None:
    count, size, ours = 8 if SIMULATED else 1024, 32 << 10, cuda.Stream()
    order = np.random.default_rng(0).permutation(count)
    host, pool, spare = cuda.empty_pinned((count, size), "uint8"), *(cuda.empty((count, size), "uint8") for _ in "ab")
    np.asarray(host)[:] = np.arange(count)[:, None] % 251
    pairs, others = ([(each[page], host[row]) for row, page in enumerate(order)] for each in (pool, spare))
    steps: dict[str, Step] = {
        "accelrt": lambda: cuda.copy_many_async(pairs, ours),
        "a loop of copy_async": lambda: [cuda.copy_async(*pair, ours) for pair in others],
        "one bare pinned copy": lambda: cuda.copy_async(spare, host, ours),
    }
    if torch:
        their_host, their_pool = torch.from_numpy(host.numpy()).pin_memory(), torch.empty(count, size).byte().cuda()
        index = torch.from_numpy(order).cuda()
        steps["torch, by a copy and index_copy_"] = lambda: their_pool.index_copy_(
            0, index, their_host.cuda(non_blocking=True)
        )
    against_each_peer(race(compare, f"{count} scattered pages of 32 KiB, from pinned memory", steps, 10, ours))
    assert np.array_equal(pool.numpy()[order], host.numpy())


@pytest.mark.parametrize("count", [1, 300])
def test_a_graphs_launch(compare: Any, count: int) -> None:
    ours, source = cuda.Stream(), cuda.to_device(np.ones(256, "float32"))
    targets = [cuda.empty(256) for _ in range(count)]
    with ours.capture() as graph:
        for target in targets:
            cuda.copy_async(target, source, ours)
    steps: dict[str, Step] = {"accelrt": lambda: graph.launch(ours)}
    if torch:
        their_source, *their_targets = (torch.ones(256, device="cuda") for _ in range(count + 1))
        steps["PyTorch"] = torch_graph(lambda: [target.copy_(their_source) for target in their_targets])
    against_each_peer(race(compare, f"the launch of a graph that copies to {count} arrays", steps, 300, ours))
    assert all(target.numpy().all() for target in targets)


@pytest.mark.parametrize("direction", ["to", "from"])
def test_pages_by_path(compare: Any, tmp_path: Path, direction: str) -> None:
    """As vLLM stores a KV cache: each file has a few scattered pages. Reads find their files in the page cache.

    Each contender has a pool and files of its own, and a write makes new files. The bare copy is in one piece.
    """
    files, each, size, ours, reading = 2 if SIMULATED else 256, 32, 32 << 10, cuda.Stream(), direction == "to"
    random = np.random.default_rng(0)
    pages, values = random.permutation(files * each).reshape(files, each), random.bytes(files * each * size)
    expected = np.frombuffer(values, "uint8").reshape(-1, size)
    ways = {"accelrt": by_accelrt}
    if torch:
        ways["torch and a thread pool"] = by_a_thread_pool
    if peer("kvikio"):
        ways[KVIKIO] = by_kvikio
    pools = {name: cuda.to_device(~expected if reading else expected) for name in ways}
    paths = {name: [tmp_path / f"{way.__name__}-{n}.bin" for n in range(files)] for name, way in ways.items()}
    for name in ways if reading else ():
        for path, row in zip(paths[name], pages, strict=True):
            expected[row].tofile(path)

    def prepare(name: str) -> None:
        for path in () if reading else paths.get(name, ()):
            path.unlink(missing_ok=True)

    spare, pinned = cuda.empty(expected.shape, "uint8"), cuda.empty_pinned(expected.shape, "uint8")
    with ExitStack() as stack:
        steps = {name: way(stack, paths[name], pools[name], pages, reading) for name, way in ways.items()}
        steps["a bare pinned copy"] = lambda: cuda.copy(spare, pinned) if reading else cuda.copy(pinned, spare)
        if KVIKIO in steps:
            tune_kvikio(stack, steps[KVIKIO], partial(prepare, KVIKIO))
        title = f"{files} files of {each} pages of 32 KiB, by path, {direction} the device"
        result = race_once(compare, title, steps, ours, prepare)
    for name, pool in pools.items():
        assert np.array_equal(pool.numpy(), expected), name
        for path, row in zip(paths[name], pages, strict=True):
            assert path.read_bytes() == expected[row].tobytes(), name
            path.unlink()
    for name in [] if SIMULATED else list(steps)[1:]:
        result.faster("accelrt", name, {KVIKIO: 1, "a bare pinned copy": 0.7}.get(name))


def by_accelrt(stack: ExitStack, paths: list[Path], pool: cuda.Array, pages: Any, reading: bool) -> Step:
    queue = stack.enter_context(cufile.Queue())
    submit = queue.read_pages if reading else queue.write_pages
    return lambda: submit(paths, pool, pages).result()


def by_kvikio(stack: ExitStack, paths: list[Path], pool: cuda.Array, pages: Any, reading: bool) -> Step:
    kvikio, views = peer("kvikio"), [[pool[page] for page in row] for row in pages]

    def step() -> None:
        with ExitStack() as opened:
            futures = []
            for path, row in zip(paths, views, strict=True):
                handle = opened.enter_context(kvikio.CuFile(path, "r" if reading else "w"))
                start = handle.pread if reading else handle.pwrite
                futures += [start(page, file_offset=place * page.nbytes) for place, page in enumerate(row)]
            for future in futures:
                future.get()

    return step


def by_a_thread_pool(stack: ExitStack, paths: list[Path], pool: cuda.Array, pages: Any, reading: bool) -> Step:
    threads = stack.enter_context(ThreadPoolExecutor(8))
    tensor, index = torch.from_dlpack(pool), torch.from_numpy(pages.reshape(-1)).cuda()
    staged = torch.empty(pool.shape, dtype=torch.uint8).pin_memory()
    parts = staged.numpy().reshape(len(paths), -1)

    def move(path: Path, part: Any) -> None:
        with path.open("rb" if reading else "wb", buffering=0) as file:
            file.readinto(part) if reading else file.write(part)

    def step() -> None:
        if not reading:
            staged.copy_(tensor[index])
        list(threads.map(move, paths, parts))
        if reading:
            tensor.index_copy_(0, index, staged.cuda(non_blocking=True))

    return step


def test_rows_to_the_device(compare: Any, tmp_path: Path) -> None:
    count, random, ours = 64 if SIMULATED else 32768, np.random.default_rng(0), cuda.Stream()
    random.integers(256, size=(16 * count, 512), dtype="uint8").tofile(tmp_path / "rows.bin")
    table, numbers = (
        np.memmap(tmp_path / "rows.bin", "uint8", "r").reshape(-1, 512),
        random.permutation(16 * count)[:count],
    )
    out, theirs, pinned = (make((count, 512), "uint8") for make in (cuda.empty, cuda.empty, cuda.empty_pinned))
    with cufile.File(tmp_path / "rows.bin", device=0) as file:
        steps: dict[str, Step] = {
            "accelrt": lambda: file.read_rows(out, numbers * 512),
            "a memmap and a pinned copy": lambda: cuda.copy(
                theirs, np.take(table, numbers, 0, np.asarray(pinned), "clip")
            ),
        }
        against_each_peer(race_once(compare, f"{count} cached rows of 512 bytes to the device", steps, ours))
    assert np.array_equal(out.numpy(), table[numbers]) and np.array_equal(theirs.numpy(), table[numbers])
