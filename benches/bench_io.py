"""Reads of a real file into host memory. Every contender's bytes are verified."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import fio
import numpy as np
import pytest
from buffers import counting_at, page_aligned, verified, write_counting
from harness import timed

import accelrt
from accelrt import cufile

BLOCK = 4096
LARGE = 512 << 20


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    yield (path := write_counting(tmp_path_factory.mktemp("io") / "data.bin", LARGE))
    path.unlink()


@pytest.fixture
def file(path):
    with cufile.File(path) as file:
        path.read_bytes()  # into the page cache
        yield file


@pytest.fixture
def kvikio():
    os.environ["KVIKIO_COMPAT_MODE"] = "ON"  # its POSIX route, which it takes for host memory in any case
    pytest.importorskip("kvikio.defaults")
    return pytest.importorskip("kvikio")


def test_small_reads(compare, path, file, kvikio):
    offsets = np.random.default_rng(0).integers(LARGE // BLOCK, size=4096) * BLOCK
    blocks = page_aligned(len(offsets) * BLOCK).reshape(len(offsets), -1)
    requests, descriptor = list(zip(blocks, offsets.tolist(), strict=True)), file.fileno()

    def with_accelrt():
        for block, offset in requests:
            file.read(block, offset)

    def with_preadv(preadv=os.preadv):
        for block, offset in requests:
            preadv(descriptor, [block], offset)

    def with_kvikio():
        for block, offset in requests:
            peer.read(block, file_offset=offset)

    with kvikio.CuFile(path, "r") as peer:
        runs = {"accelrt": with_accelrt, "accelrt read_many": lambda: file.read_many(requests)}
        runs |= {"os.preadv": with_preadv, "KvikIO": with_kvikio}
        contenders = {name: timed(run, len(requests)) for name, run in runs.items()}
        expected = offsets[:, None] // 8 + np.arange(BLOCK // 8)
        result = compare("random 4 KiB cached reads", verified(contenders, blocks, expected))
    result.faster("accelrt", "os.preadv", 1)
    result.faster("accelrt", "KvikIO", 7)
    result.faster("accelrt read_many", "os.preadv", 1.5)


def test_large_read(compare, path, file, kvikio):
    buffer = page_aligned(LARGE)
    halves = [([half], start) for half, start in zip(np.split(buffer, 2), (0, LARGE // 2), strict=True)]
    with kvikio.CuFile(path, "r") as peer, ThreadPoolExecutor(2) as pool:
        contenders = {
            "accelrt": timed(lambda: file.read(buffer, 0)),
            "os.preadv": timed(lambda: os.preadv(file.fileno(), [buffer], 0)),
            "two plain threads": timed(lambda: list(pool.map(lambda half: os.preadv(file.fileno(), *half), halves))),
        }
        for count in (1, 2, 4, 8):
            contenders[f"KvikIO, {count} threads"] = timed(
                lambda: peer.read(buffer), before=lambda count=count: kvikio.defaults.set("num_threads", count)
            )
        result = compare("a 512 MiB cached read", verified(contenders, buffer, np.arange(LARGE // 8)), "ms", 21)
    kvikio.defaults.set("num_threads", 1)
    result.faster("accelrt", "os.preadv", 1.3)
    result.faster("accelrt", result.best(name for name in contenders if "KvikIO" in name), 1)


def test_cold_and_direct_reads(compare, path, file, monkeypatch):
    buffer = page_aligned(LARGE)

    def evict():
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    monkeypatch.setitem(fio.JOBS, "sequential", [*fio.JOBS["fio, libaio"], "--rw=read"])
    fio_seconds, unaligned = fio.contender("sequential", path, "read", 1 << 20), np.ones(LARGE // 8, "uint64")
    with cufile.File(path, direct=True) as direct, cufile.File(path, cached=True) as cached:
        contenders = {
            "accelrt": timed(lambda: file.read(buffer, 0), before=evict),
            "cached=True": timed(lambda: cached.read(buffer, 0), before=evict),
            "direct=True": timed(lambda: direct.read(buffer, 0), before=evict),
            "os.preadv": timed(lambda: os.preadv(file.fileno(), [buffer], 0), before=evict),
            "os.preadv, O_DIRECT": timed(lambda: os.preadv(direct.fileno(), [buffer], 0), before=evict),
        }
        verified(contenders, buffer, np.arange(LARGE // 8))
        contenders["into a NumPy array"] = timed(lambda: file.read(unaligned, 0), before=evict)
        contenders["fio, direct"] = lambda: fio_seconds() * (LARGE >> 20)
        result = compare("512 MiB from the disk", contenders, "ms", 9)
    assert np.array_equal(unaligned, buffer)
    for ours in ("accelrt", "into a NumPy array"):
        result.faster(ours, "os.preadv", 1)
        result.faster(ours, "fio, direct", 0.9)
    result.faster("cached=True", "os.preadv")
    result.faster("direct=True", "os.preadv, O_DIRECT")


@pytest.mark.parametrize(("cache", "gib", "aim"), [("cached", 0.5, 0.6), ("cold", 0.5, 5), ("cold", 2, 5)])
def test_rows(compare, tmp_path, cache, gib, aim):
    """Each keeps its mapping of a cached file. A mapped page cannot be evicted, so a cold one is opened anew."""
    path = write_counting(tmp_path / "rows.bin", nbytes := int(gib * 2**30))
    numbers, rows = np.random.default_rng(0).integers(nbytes // 512, size=32768), np.ones((32768, 64), "uint64")
    opened, offsets = {}, numbers * 512

    def reopen():
        opened.clear()
        opened.update(file=cufile.File(path), memmap=np.memmap(path, "uint64", "r").reshape(-1, 64))
        os.posix_fadvise(opened["file"].fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    reopen()
    if cache == "cached":
        path.read_bytes()
    steps = {
        "accelrt": lambda: opened["file"].read_rows(rows, offsets),
        "a memmap": lambda: np.take(opened["memmap"], numbers, 0, rows, "clip"),  # any other mode copies twice
    }
    contenders = {name: timed(step, before=reopen if cache == "cold" else None) for name, step in steps.items()}
    verified(contenders, rows, counting_at(offsets, 512))
    title = f"32,768 random rows of 512 bytes from {gib} GiB, {cache}"
    compare(title, contenders, "ms", 31 if cache == "cached" else 5).faster(*steps, aim)
    path.unlink()


def test_ten_times_the_size(compare, tmp_path):
    path = write_counting(tmp_path / "larger.bin", 10 * LARGE)
    buffer = page_aligned(10 * LARGE)
    with cufile.File(path) as file:
        path.unlink()
        contenders = {
            "5 GiB": timed(lambda: file.read(buffer)),
            "512 MiB": timed(lambda: file.read(buffer, size=LARGE)),
        }
        result = compare("a cached read of ten times the size", contenders, "ms", 5)
    assert np.array_equal(buffer[::511], np.arange(0, len(buffer), 511))
    result.within("5 GiB", "512 MiB", 12)


def test_plan_beside_a_busy_thread(compare, file):
    blocks = page_aligned(1000 * BLOCK).reshape(1000, -1)
    plan = accelrt.Plan()
    plan.read(file, blocks, stride=BLOCK, buf_stride=BLOCK)
    rows, stop = list(blocks), threading.Event()

    def from_python():
        for index, row in enumerate(rows):
            file.read(row, index * BLOCK)

    def spin():
        while not stop.is_set():
            sum(range(100))

    contenders = {"accelrt plan": timed(lambda: plan.run(1000)), "a Python loop": timed(from_python)}
    verified(contenders, blocks, np.arange(blocks.size).reshape(blocks.shape))
    busy = threading.Thread(target=spin)
    busy.start()
    try:
        result = compare("1,000 small reads beside a busy thread", contenders, "ms", 11)
    finally:
        stop.set()
        busy.join()
    result.faster("accelrt plan", "a Python loop", 10)
