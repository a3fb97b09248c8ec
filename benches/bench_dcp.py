"""Training checkpoints on the host, beside torch.distributed.checkpoint's own storage. Every result is verified."""

import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from functools import partial

import fio
import pytest
from bench_safetensors import assert_same, set_cache
from harness import timed

torch = pytest.importorskip("torch")
stock = pytest.importorskip("torch.distributed.checkpoint")
dcp = pytest.importorskip("accelrt.dcp")

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
MIB = 1 << 20
# Ten layers and an embedding, with AdamW's two moments: 512 MiB in float32.
LAYER = {"qkv": (1536, 512), "out": (512, 512), "up": (2048, 512), "down": (512, 2048), "norm": (512,)}
SHAPES = {f"{number}_{name}": shape for number in range(10) for name, shape in LAYER.items()} | {"embed": (25932, 512)}


def new_state(make=torch.rand):
    return {f"{kind}_{name}": make(shape) for kind in ("weight", "mean", "square") for name, shape in SHAPES.items()}


@pytest.fixture
def folder(tmp_path):
    logging.disable(logging.DEBUG)  # pytest would capture DCP's messages, which no program pays for
    yield tmp_path
    logging.disable(logging.NOTSET)
    dcp.release_buffers()
    shutil.rmtree(tmp_path)


def clear(path):
    shutil.rmtree(path, ignore_errors=True)
    os.sync()


def assert_holds(path, state):
    found = {name: torch.empty_like(tensor) for name, tensor in state.items()}
    stock.load(found, storage_reader=stock.FileSystemReader(path))
    assert_same(torch, found, state)


def test_saving(compare, folder):
    state = new_state()
    writers = {"accelrt": dcp.Writer, "DCP": stock.FileSystemWriter}
    writers |= {f"DCP, {n} threads": partial(stock.FileSystemWriter, thread_count=n) for n in (2, 4, 8)}
    contenders = {
        name: timed(
            lambda n=name: stock.save(state, storage_writer=writers[n](folder / n)), 1, partial(clear, folder / name)
        )
        for name in writers
    }
    by_fio = {"fio, direct": True, "fio, buffered": False}
    contenders |= {name: fio.synced_file(folder / "fio", 512 * MIB, direct=direct) for name, direct in by_fio.items()}
    result = compare("saving 512 MiB with DCP, synced", contenders, "ms", 7)
    assert_holds(folder / "accelrt", state)
    result.faster("accelrt", "DCP", 2)
    result.faster("accelrt", result.best(set(writers) - {"accelrt"}), 1.3)
    result.faster("accelrt", result.best(by_fio), 0.85)


@pytest.mark.parametrize(("cache", "aim"), [("warm", 2.5), ("cold", 1.3)])
def test_loading(compare, folder, cache, aim):
    state, readers = new_state(), {"accelrt": dcp.Reader, "DCP": stock.FileSystemReader}
    stock.save(state, checkpoint_id=folder)
    targets = {name: new_state(torch.zeros) for name in readers}
    before = partial(set_cache, folder / "__0_0.distcp", cache)
    contenders = {
        name: timed(lambda n=name: stock.load(targets[n], storage_reader=readers[n](folder)), before=before)
        for name in readers
    }
    result = compare(f"loading 512 MiB with DCP, {cache}", contenders, "ms", 9)
    for target in targets.values():
        assert_same(torch, target, state)
    result.faster("accelrt", "DCP", aim)


def background_saves(state, folder):
    return {
        "accelrt": lambda: dcp.async_save(state, folder / "accelrt"),
        "DCP": lambda: stock.async_save(state, checkpoint_id=folder / "DCP"),
    }


def test_the_stall(compare, folder):
    state, copy = new_state(), new_state(torch.zeros)

    def one_copy():
        for name, tensor in state.items():
            copy[name].copy_(tensor)

    def stall(name, start):
        clear(folder / name)
        began, future, ended = time.perf_counter(), start(), time.perf_counter()
        future.result()
        return ended - began

    contenders = {name: partial(stall, name, start) for name, start in background_saves(state, folder).items()}
    contenders["one copy"] = timed(one_copy, before=one_copy)  # the first is slowed by what the saves have freed
    result = compare("the caller's stall in a background save of 512 MiB", contenders, "ms", 9)
    assert_holds(folder / "accelrt", state)
    result.within("accelrt", "one copy", 1.5)
    result.within("accelrt", "DCP", 0.2)


def test_beside_a_busy_thread(compare, folder):
    state = new_state()

    def until_done(start):
        done = threading.Event()
        start().add_done_callback(lambda _: done.set())
        while not done.is_set():
            pass

    saves = background_saves(state, folder)
    contenders = {n: timed(partial(until_done, saves[n]), 1, partial(clear, folder / n)) for n in ("accelrt", "DCP")}
    result = compare("a background save of 512 MiB, until done, beside a busy Python thread", contenders, "ms", 3)
    assert_holds(folder / "accelrt", state)
    result.within("accelrt", "DCP", 0.2)


MEMORY = """
import re, sys
from bench_dcp import dcp, new_state, stock
def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
state, path = new_state(), sys.argv[1]
before = megabytes("VmRSS")
open("/proc/self/clear_refs", "w").write("5")
stock.save(state, storage_writer=dcp.Writer(path))
print(megabytes("VmHWM") - before)
for _ in range(3):
    future = dcp.async_save(state, path)
future.result()
print(megabytes("VmHWM") - before)
"""


def test_extra_memory(compare, folder):
    def measure():
        command, here = [sys.executable, "-W", "ignore", "-c", MEMORY, folder], os.path.dirname(__file__)
        peaks[:] = map(float, subprocess.run(command, cwd=here, capture_output=True, check=True).stdout.split())

    peaks = []
    result = compare("the extra memory of saving 512 MiB", {"a process that saves four times": timed(measure)}, "ms", 1)
    result.judge(f"a save takes {peaks[0]:.0f} MiB (aim: 64 at most)", peaks[0] <= 64)
    result.judge(f"background saves take {peaks[1]:.0f} MiB (aim: 576 at most)", peaks[1] <= 576)


@pytest.mark.parametrize("operation", ["save", "background save", "load"])
def test_ten_times_the_tensors(compare, folder, operation):
    def contender(count):
        state, path = {f"t{number}": torch.rand(256) for number in range(count)}, folder / str(count)
        operations = {
            "save": lambda: stock.save(state, storage_writer=dcp.Writer(path)),
            "background save": lambda: dcp.async_save(state, path).result(),
            "load": lambda: stock.load(state, storage_reader=dcp.Reader(path)),
        }
        operations["save"]()
        assert_holds(path, state)
        return timed(operations[operation])

    contenders = {"10,000": contender(10_000), "1,000": contender(1_000)}
    compare(f"a {operation} with DCP, of tensors of 1 kB", contenders, "ms", 5).within(*contenders, 12)
