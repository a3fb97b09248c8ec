"""cuFile may read, change and write a whole block for a part of one. Writes that share a block must lose nothing."""

from concurrent.futures import ThreadPoolExecutor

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
