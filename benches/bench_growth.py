"""How the cost of one step or request changes when there are many more of them."""

import subprocess
import sys
from timeit import Timer

import numpy as np
import pytest
from harness import statement, timed

import accelrt
from accelrt import cuda, cufile


@pytest.fixture
def file(tmp_path):
    np.zeros(1 << 20, "uint8").tofile(tmp_path / "data")
    with cufile.File(tmp_path / "data", backend="cufile") as file:
        yield file


def test_a_plans_first_run(compare, file):
    stream = cuda.Stream()

    def first_run(steps):
        host, device = np.zeros((steps // 2, 16), "uint8"), cuda.empty((steps // 2, 16), "uint8")

        def measure():
            with accelrt.Plan() as plan:
                for row in range(steps // 2):
                    plan.read(file, host[row])
                    plan.copy(device[row], host[row], stream)
                return Timer(plan.run).timeit(1) / steps  # which keeps the collector out of it

        return measure

    contenders = {"4,000 steps": first_run(4_000), "40,000 steps": first_run(40_000)}
    result = compare("[null] a plan's first run, for each of its reads and enqueued copies", contenders, "us", 5)
    result.within("40,000 steps", "4,000 steps", 2)


def test_requests_beside_arrays_that_a_stream_holds(compare, file):
    stream = cuda.Stream()

    def read_beside(count):
        pool = cuda.empty((count, 2, 16), "uint8")
        held, free = ([cuda.view(Foreign(pool[row][side])) for row in range(count)] for side in range(2))

        def hold():
            stream.synchronize()
            for page in held:
                page.fill_async(0, stream)

        return timed(lambda: [file.read(page) for page in free], count, before=hold)

    contenders = {"1,000 of each": read_beside(1_000), "10,000 of each": read_beside(10_000)}
    result = compare("[null] a read into one view, while a stream holds other views", contenders, "us", 5)
    result.within("10,000 of each", "1,000 of each", 2)


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_read_beside_registered_arrays(compare, file):
    pool = cuda.empty((10_001, 4096), "uint8")
    read = statement("file.read(page)", {"file": file, "page": pool[10_000]})

    def read_beside(count, closed=False):
        def measure():
            registrations = [cufile.register(pool[row]) for row in range(count)]
            if closed:
                registrations.clear()
            return read()

        return measure

    contenders = {"1": read_beside(1), "10,000": read_beside(10_000), "10,000, closed": read_beside(10_000, True)}
    result = compare("[null] a read through cuFile, beside registered arrays", contenders, rounds=7)
    result.within("10,000", "1", 1.5)
    result.within("10,000, closed", "1", 1.5)


SIMULATED_READ = """
import sys, timeit
from accelrt import cuda, cufile, testing
testing.start()
file, pool = cufile.File(sys.argv[1], backend="cufile"), cuda.empty((5001, 64), "uint8")
registrations, page = [cufile.register(pool[row]) for row in range(int(sys.argv[2]))], pool[5000]
print(min(timeit.repeat(lambda: file.read(page), number=500)) / 500)
"""


def test_the_simulators_read_beside_registered_arrays(compare):
    def read_beside(count):
        command = [sys.executable, "-c", SIMULATED_READ, __file__, str(count)]
        return lambda: float(subprocess.check_output(command))

    contenders = {"1": read_beside(1), "5,000": read_beside(5000)}
    compare("[SIMULATOR] its own read, beside registered arrays", contenders, "us", 3).within("5,000", "1", 1.5)
