"""Helpers for the tests of the I/O queue."""

import mmap
import os
import sys
import textwrap
import time
from contextlib import contextmanager

import numpy as np
import pytest
from support import run

import accelrt
from accelrt import cuda, cufile

PAGE = 4096
NOT_READY = 600
PATIENCE = 60  # seconds, after which a test calls it a hang


@pytest.fixture(params=["io_uring", "threads"])
def engine(request):
    try:
        cufile.Queue(engine=request.param).close()
    except accelrt.Unsupported as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def queue(engine):
    with cufile.Queue(engine=engine) as queue:
        yield queue


def run_on_host(code, *arguments, **options):
    """As run_python, with no devices, and in a fraction of the time since it imports little."""
    imports = "import mmap, os, signal, sys, threading\nimport accelrt\nfrom accelrt import cufile\n"
    return run([sys.executable, "-c", imports + textwrap.dedent(code), *arguments], **options)


def aligned(*shape):
    return np.frombuffer(mmap.mmap(-1, int(np.prod(shape))), "uint8").reshape(shape)


def in_aligned_memory(values):
    copy = aligned(values.size + 1)[:-1].reshape(values.shape)
    copy[...] = values
    return copy


def by_address(values):
    owner = cuda.to_device(values)
    return cuda.from_address(owner.ptr, values.shape, "uint8", owner=owner)


PLACES = {"host": np.copy, "aligned": in_aligned_memory, "device": cuda.to_device, "address": by_address}


def to_host(buffer):
    return buffer if isinstance(buffer, np.ndarray) else buffer.numpy()


def names_in(folder):
    return sorted(os.listdir(folder))


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.001)


@contextmanager
def occupied(queue, simulator, path):
    """Every place in the queue is taken until the block ends, so what is submitted meanwhile has to wait."""
    with cufile.File(path, backend="cufile") as file, simulator.hold("cuFileRead"):
        futures = [queue.read([(file, bytearray(1), 0)]) for _ in range(queue.depth)]
        simulator.held(queue.depth)
        yield
    assert [future.result(PATIENCE) for future in futures] == [[1]] * queue.depth


@contextmanager
def busy_device(simulator):
    """Until the block ends, every stream and event says that it is not ready, and a wait for one does not return."""
    with simulator.hold("cuEventSynchronize"), simulator.hold("cuStreamSynchronize"):
        for function in ("cuEventQuery", "cuStreamQuery"):
            simulator.fail(function, NOT_READY, times=1 << 30)
        try:
            yield
        finally:
            violations = simulator.violations
            simulator.reset()
    assert violations == []
