"""What executing a Neuron model costs, and filling its tensors from a file."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import null_libraries
import numpy as np
import pytest
from harness import statement, timed

import accelrt
from accelrt import cufile, neuron

LOOP = 1_000_000
TENSOR_BYTES = 512 << 20
REBUILD = """
allocate(inputs); allocate(outputs)
add(1, b"x", 1); add(1, b"y", 1); add(1, b"output0", 1)
execute(1, 1, 1)
destroy(inputs); destroy(outputs)
"""


def test_execute(compare, floors):
    call = neuron.Model(b"null").bind()
    plan = accelrt.Plan()
    plan.execute(call)
    nrt, pointer = null_libraries.library("nrt"), ctypes.c_void_p
    nrt.nrt_execute.argtypes = [pointer] * 3
    nrt.nrt_add_tensor_to_tensor_set.argtypes = [pointer, ctypes.c_char_p, pointer]
    names = {"execute": nrt.nrt_execute, "add": nrt.nrt_add_tensor_to_tensor_set}
    names |= {"allocate": nrt.nrt_allocate_tensor_set, "destroy": nrt.nrt_destroy_tensor_set}
    names |= {"inputs": ctypes.byref(pointer()), "outputs": ctypes.byref(pointer())}
    contenders = {
        "accelrt": statement("call.execute()", {"call": call}),
        "floor": statement("floor.call()", {"floor": floors.Floor(null_libraries.address("nrt", "nrt_execute"))}),
        "ctypes with reused sets": statement("execute(1, 1, 1)", names),
        "ctypes, rebuilding both sets": statement(REBUILD, names, 2000),
        "plan step": timed(lambda: plan.run(LOOP), LOOP),
        "C loop": timed(lambda: floors.execute_loop(LOOP), LOOP),
    }
    result = compare("call.execute() [null]", contenders)
    result.within("accelrt", "floor", 1.3)
    result.faster("accelrt", "ctypes with reused sets", 4)
    result.faster("plan step", "accelrt", 5)


def test_two_threads(compare):
    model = neuron.Model(b"null")
    calls = [model.bind(), model.bind()]

    def execute(call):
        for _ in range(100):
            call.execute()

    with ThreadPoolExecutor(2) as threads:
        contenders = {
            "two threads": timed(lambda: list(threads.map(execute, calls)), 200),
            "one thread": timed(lambda: list(threads.map(execute, calls[:1])), 100),
        }
        null_libraries.setting("nrt", "null_execute_microseconds").value = 1000
        result = compare("an execute that sleeps 1 ms", contenders, "us", 7)
        null_libraries.setting("nrt", "null_execute_microseconds").value = 0
    result.faster("two threads", "one thread", 1.9)


@pytest.mark.parametrize("in_flight", [1, 16])
def test_submit(compare, in_flight):
    model = neuron.Model(b"null")
    loop = "for future in [{} for call in calls]: future.result()"
    with ThreadPoolExecutor(in_flight) as threads:
        names = {"calls": [model.bind() for _ in range(in_flight)], "submit": threads.submit}
        contenders = {
            "accelrt": statement(loop.format("call.submit()"), names, 2000 // in_flight),
            "ThreadPoolExecutor": statement(loop.format("submit(call.execute)"), names, 2000 // in_flight),
        }
        result = compare(f"submit {in_flight} and wait [null]", contenders, "us")
    result.within("accelrt", "ThreadPoolExecutor", 0.5)


@pytest.fixture
def tensor():
    """One that a write copies into host memory."""
    memory = np.ones(TENSOR_BYTES, "uint8")
    address = ctypes.c_void_p.in_dll(null_libraries.library("nrt"), "null_tensor_bytes")
    address.value = memory.ctypes.data
    yield neuron.Tensor(TENSOR_BYTES, "uint8")
    address.value = None


def peak_growth(function):
    def peak():
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from what is resident
    before = peak()
    function()
    return peak() - before


@pytest.mark.parametrize("cache", ["cached", "uncached"])
def test_file_to_tensor(compare, tensor, tmp_path, cache):
    np.random.default_rng(0).integers(0, 256, TENSOR_BYTES, "uint8").tofile(tmp_path / "weights")
    with cufile.File(tmp_path / "weights", "r+") as file:
        file.sync()
        ways = {
            "accelrt": lambda: file.read(tensor),
            "NumPy, then write": lambda: tensor.write(np.fromfile(file.path, "uint8")),
        }
        ours, theirs = map(peak_growth, ways.values())

        def evict():
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        contenders = {name: timed(way, before=evict if cache == "uncached" else None) for name, way in ways.items()}
        result = compare(f"512 MiB from a file to a tensor, {cache} [a memcpy for the device]", contenders, "ms", 5)
    result.within("accelrt", "NumPy, then write", 1)
    result.judge(f"peak memory grows by {ours:.0f} MiB, and by {theirs:.0f} with NumPy (aim: 64 at most)", ours <= 64)
