"""Wherever a save, a load, an iteration or a future is stopped, data is whole, futures settle and nothing leaks."""

import concurrent.futures
import itertools
import os
import shutil
import signal
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import add_neff, run_python
from support.queues import PATIENCE, aligned, eventually
from support.system_calls import STOPS, at_line, descriptors, interrupted, pose_as

from accelrt import cufile, neuron, safetensors
from accelrt.safetensors import numpy as drop_in

FILE = "model.safetensors"


def version(value, count=2):
    return {f"t{number}": np.full(3, value) for number in range(count)}


def loaded_version(path):
    (value,) = {tensor[0] for tensor in safetensors.load(path).values()}
    return value


def save(value, layout):
    """To "file", to the "folder", or as that many shards."""
    path, limit = f"model/{FILE}" if layout == "file" else "model", 48 // layout if type(layout) is int else None
    safetensors.save(version(value), path, None, limit, sync=value == 2)


def is_idle():
    stats = cufile.default_queue().stats()
    return stats["in_flight"] == 0 and stats["submitted"] == stats["completed"] + stats["cancelled"] + stats["failed"]


def each_stop(how, prepare, operation):
    """Yields what each attempt raised, with that still alive, having checked the descriptors and the queue."""
    prepare(), operation()
    before = descriptors()
    for step in itertools.count(1):
        prepare()
        was_reached, error = STOPS[how](step, operation)
        assert descriptors() == before and is_idle(), step
        yield error
        if not was_reached:
            assert step > 5 and error is None
            return


def stop_a_save(how, old, new, *lacks):
    def prepare():
        shutil.rmtree("model", ignore_errors=True), os.mkdir("model")
        save(1, old)

    pose_as(*lacks)
    seen = set()
    for error in each_stop(how, prepare, partial(save, 2, new)):
        value, names = loaded_version("model"), os.listdir("model")
        assert value == 2 or (value == 1 and error is not None)
        assert how != "interrupted" or not [name for name in names if name[0] == "." or (".new-" in name and not lacks)]
        seen.add(value)
        if how != "interrupted" and "no_locks" not in lacks:
            save(3, "folder")
            assert os.listdir("model") == [FILE]
    assert seen == {1, 2}


@pytest.mark.parametrize("how", STOPS)
@pytest.mark.parametrize(("old", "new"), [("file", "file"), (2, 2), ("folder", 2), (2, "folder")])
def test_a_save(run_with_faults, how, old, new):
    run_with_faults(stop_a_save, how, old, new)


@pytest.mark.parametrize("how", ["failed", "killed"])
@pytest.mark.parametrize("lacks", [("no_tmpfile", "no_links", "no_folder_sync"), ("no_tmpfile", "no_locks")])
def test_a_save_on_a_poor_file_system(run_with_faults, how, lacks):
    run_with_faults(stop_a_save, how, 2, 2, *lacks)


def stop_a_load(how, reader):
    os.mkdir("model"), save(1, 2), save(1, "file")
    index, file, into = f"model/{FILE}.index.json", f"model/{FILE}", version(0.0)
    read = {
        "load": lambda: safetensors.load(index, direct=True, slices={"t1": np.s_[::2]}),
        "iterate": lambda: dict(safetensors.iterate(index, ahead_bytes=0)),
        "load_into": lambda: safetensors.load_into("model", into) and into,
        "load_file": lambda: drop_in.load_file(file),
    }[reader]
    results = []
    for error in each_stop(how, results.clear, lambda: results.append(read())):
        assert error is not None or [set(x) for x in results[0].values()] == [{1}, {1}]


@pytest.mark.parametrize("how", ["interrupted", "failed"])
@pytest.mark.parametrize("reader", ["load", "iterate", "load_into", "load_file"])
def test_a_load(run_with_faults, how, reader):
    run_with_faults(stop_a_load, how, reader)


def stop_a_write(how, *lacks):
    def write(content):
        cufile.default_queue().write([("file", content, 0), ("file", content, 3)], sync=True).result()

    pose_as(*lacks)
    for error in each_stop(how, partial(write, b"old"), partial(write, b"new")):
        assert Path("file").read_bytes() in (b"newnew", error and b"oldold")
        write(b"end")
        assert os.listdir() == ["file"]


@pytest.mark.parametrize("how", ["failed", "killed"])
@pytest.mark.parametrize("lacks", [(), ("no_tmpfile", "no_folder_sync")])
def test_a_write_by_path(run_with_faults, how, lacks):
    run_with_faults(stop_a_write, how, *lacks)


def save_within_a_save(outer, inner):
    for line in itertools.count(1, 3):
        shutil.rmtree("model", ignore_errors=True), os.mkdir("model")
        save(0, outer)
        seen = []

        def handler():
            save(3, inner)
            seen.append(loaded_version("model"))  # noqa: B023

        if not at_line(line, partial(save, 1, outer), handler):
            return
        assert seen == [3] and loaded_version("model") in (1, 3)
        assert len(os.listdir("model")) in (1, 3) and not [name for name in os.listdir("model") if "new" in name]


@pytest.mark.parametrize(("outer", "inner"), [(2, 2), (2, "folder"), ("folder", 2)])
def test_a_signal_handler_may_save_wherever_it_interrupts_a_save(run_with_faults, outer, inner):
    run_with_faults(save_within_a_save, outer, inner)


@pytest.mark.parametrize("layout", ["file", "folder", 2])
def test_a_handlers_save_is_not_undone_by_the_one_that_it_interrupted(tmp_path, monkeypatch, layout):
    monkeypatch.chdir(tmp_path), os.mkdir("model")
    write = safetensors._writer.Contents.write

    def save_and_write(*arguments):
        monkeypatch.setattr(safetensors._writer.Contents, "write", write)
        saver = threading.Thread(target=save, args=(3, layout), daemon=True)
        saver.start(), saver.join(PATIENCE)
        write(*arguments)

    monkeypatch.setattr(safetensors._writer.Contents, "write", save_and_write)
    save(2, layout)
    assert loaded_version("model") == 3 and len(os.listdir("model")) == (3 if layout == 2 else 1)


@pytest.mark.simulator
@pytest.mark.parametrize("kind", ["read", "failure", "neuron"])
@pytest.mark.parametrize("end", ["result", "abort", "wait"])
def test_a_future_settles_wherever_its_wait_is_interrupted(path, simulator, kind, end):
    file, call = cufile.File(path, backend="cufile"), neuron.Model(add_neff()).bind()

    def submit():
        if kind == "failure":
            simulator.fail("cuFileRead", 5022)
        return call.submit() if kind == "neuron" else file.submit_read(bytearray(4))

    def wait(future):
        if end == "wait":
            concurrent.futures.wait([future], 0)
        future.abort() if end == "abort" else future.exception()

    for line in itertools.count(1):
        called = threading.Event()
        (future := submit()).add_done_callback(lambda _, called=called: called.set())
        was_reached, _ = interrupted(line, partial(wait, future))
        assert called.wait(PATIENCE) and future.done() and not concurrent.futures.wait([future], 0).not_done
        future.abort()
        simulator.reset()
        if not was_reached:
            break


def weather_a_storm():
    """A timer raises every few dozen microseconds, and does so only while the loop's body runs."""
    futures, is_armed, page = [], False, aligned(4096)

    def handler(*_):
        nonlocal is_armed
        if is_armed:
            is_armed = False
            raise KeyboardInterrupt

    os.mkdir("model"), save(1, 2)
    queue, source = cufile.default_queue(), f"model/{FILE}.index.json"
    steps = [lambda: futures.append(queue.read([(source, page, 0)])) or futures[-1].result()] * 40
    steps += [partial(save, 1, 2), partial(safetensors.load, "model"), lambda: list(safetensors.iterate("model"))]
    for step in steps:
        step()
    before, random = descriptors(), np.random.default_rng(0)
    signal.signal(signal.SIGALRM, handler)
    for step in steps * 60:
        try:
            is_armed = True
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-4 if step is steps[0] else 3e-3))
            step()
            is_armed = False
        except KeyboardInterrupt:
            pass
    assert not concurrent.futures.wait(futures, 10).not_done
    eventually(is_idle)
    assert descriptors() == before and loaded_version("model") == 1


def test_a_storm_of_real_signals(run_with_faults):
    run_with_faults(weather_a_storm)


@pytest.mark.threads
@pytest.mark.simulator
@pytest.mark.parametrize("wait", ["wait", "as_completed", "asyncio", "callback"])
def test_a_callback_may_wait_for_a_new_transfer_in_any_way(path, wait):
    code = """
        import asyncio, concurrent.futures
        file, finished = cufile.File(sys.argv[1], backend="cufile"), threading.Event()
        async def in_asyncio(future):
            await asyncio.wrap_future(future)
        def by_callback(future):
            event = threading.Event()
            future.add_done_callback(lambda _: event.set())
            event.wait()
        wait = {
            "wait": lambda future: concurrent.futures.wait([future]),
            "as_completed": lambda future: list(concurrent.futures.as_completed([future])),
            "asyncio": lambda future: asyncio.run(in_asyncio(future)),
            "callback": by_callback,
        }[sys.argv[2]]
        def chain(depth):
            future = file.submit_read(bytearray(4))
            future.add_done_callback(lambda _: wait(chain(depth - 1)) if depth else finished.set())
            return future
        simulator.delay("cuFileRead", 0.02)
        chain(3)
        print(finished.wait(20), flush=True)
        finished.is_set() or os._exit(0)
    """
    assert run_python(code, path, wait).stdout == "True\n"
