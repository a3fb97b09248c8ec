"""cuFile may read, change and write a whole block for a part of one. Writes that share a block must lose nothing."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import accelrt
from accelrt import cuda, cufile


def as_a_batch(file, requests):
    file.write_many(requests)


def as_futures(file, requests):
    for future in [file.submit_write(*request) for request in requests]:
        future.result()


def from_threads(file, requests):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda request: file.write(*request), requests))


def from_plans(file, requests):
    plans = [accelrt.Plan() for _ in range(2)]
    for index, request in enumerate(requests):
        plans[index % 2].write(file, *request)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(accelrt.Plan.run, plans))


@pytest.mark.threads
@pytest.mark.parametrize("write", [as_a_batch, as_futures, from_threads, from_plans])
@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("place", [np.array, cuda.to_device])
def test_no_byte_is_lost(tmp_path, random, simulator, write, direct, place):
    simulator.pose_as_cufile(direct=direct)
    data = random.integers(1, 256, size=(96, 101), dtype="uint8")
    source = place(data)
    with cufile.File(tmp_path / "file", "w+", "cufile", device=0) as file:
        write(file, [(source[row], row * 101) for row in random.permutation(len(data)).tolist()])
    assert (tmp_path / "file").read_bytes() == data.tobytes()


@pytest.mark.threads
@pytest.mark.parametrize("other", ["host memory", "host memory, directly", "another File"])
def test_a_write_by_system_call_waits_for_cufiles_block(tmp_path, simulator, other):
    ones, twos = np.full(100, 1, "uint8"), np.full(100, 2, "uint8")
    with cufile.File(tmp_path / "file", "w+", device=0) as file, cufile.File(file.path, "r+", "posix") as second:
        with simulator.hold("cuFileWrite"):
            by_cufile = file.submit_write(cuda.to_device(ones))
            simulator.held(1)
            request = (second, cuda.to_device(twos), 100) if other == "another File" else (file, twos, 100)
            by_system_call = cufile.default_queue().write([request], direct="directly" in other)
            assert not wait([by_system_call], 0.1).done
        assert by_cufile.result() == 100 and by_system_call.result() == [100]
    assert (tmp_path / "file").read_bytes() == ones.tobytes() + twos.tobytes()
