"""How calls on separate objects scale with threads. Only a free-threaded Python can."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import timed

from accelrt import cublas, cuda, neuron

CALLS = 300_000
THREADS = len(os.sched_getaffinity(0))

pytestmark = pytest.mark.skipif(getattr(sys, "_is_gil_enabled", lambda: True)(), reason="needs a free-threaded Python")


def synchronize():
    stream = cuda.Stream()
    for _ in range(CALLS):
        stream.synchronize()


def gemm():
    blas, a, out = cublas.Blas(cuda.Stream()), cuda.empty((8, 8)), cuda.empty((8, 8))
    for _ in range(CALLS):
        blas.gemm(a, a, out)


def execute():
    call = neuron.Model(b"null").bind()
    for _ in range(CALLS):
        call.execute()


@pytest.mark.parametrize("work", [synchronize, gemm, execute])
def test_scaling(compare, work):
    with ThreadPoolExecutor(THREADS) as pool:

        def on(threads):
            return timed(
                lambda: [task.result() for task in [pool.submit(work) for _ in range(threads)]], threads * CALLS
            )

        result = compare(f"{work.__name__} [null]", {f"{THREADS} threads": on(THREADS), "one thread": on(1)}, rounds=11)
    result.faster(f"{THREADS} threads", "one thread")
