"""The CUDA driver through ctypes, with none of accelrt in between: the simulator's, or with --hardware the real one."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
import support

import accelrt
from accelrt import testing
from accelrt.testing import _native

LEGACY, PER_THREAD = c_void_p(1), c_void_p(2)
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
NOT_CAPTURING, ACTIVE, INVALID = range(3)
INVALID_VALUE, NOT_READY, ILLEGAL_ADDRESS, LAUNCH_FAILED = 1, 600, 700, 719
UNSUPPORTED, INVALIDATED, MERGE, UNMATCHED, UNJOINED, ISOLATION, IMPLICIT, CAPTURED_EVENT, WRONG_THREAD = range(
    900, 909
)
HostFunction = ctypes.CFUNCTYPE(None, c_void_p)


def library(name):
    return ctypes.CDLL(str(accelrt.load(name).path))


def ok(status):
    assert status == 0


def take_violations():
    """Those so far, which then do not fail the test. Unlike reset(), it leaves all work as it is."""
    found = testing.start().violations
    with _native.locked() as core:
        core.sim_clear_violations()
    return found


@contextmanager
def violation(pattern):
    """The simulator must report that in the block, and nothing else. Hardware reports nothing."""
    assert support.on_hardware or not take_violations()
    yield
    if not support.on_hardware:
        found = take_violations()
        assert found and all(re.search(pattern, line) for line in found), found


class Driver:
    """Makes things in the first device's primary context, and frees at the end those that are left.

    Addresses are ints. A method that makes nothing returns the driver's status, as the driver's own functions do.
    """

    def __init__(self):
        self.cuda, self.context, self.owned = library("cuda"), c_void_p(), []
        ok(self.cuInit(0))
        ok(self.cuDevicePrimaryCtxRetain(byref(self.context), 0))
        ok(self.cuCtxPushCurrent_v2(self.context))

    def __getattr__(self, name):
        return getattr(self.cuda, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with ExitStack() as stack:
            stack.callback(self.cuDevicePrimaryCtxRelease_v2, 0)
            stack.callback(self.cuCtxPopCurrent_v2, None)
            for handle, destroy in self.owned:
                stack.callback(destroy, handle)
            ok(self.cuCtxSynchronize())

    def make(self, create, destroy, *arguments):
        handle = c_void_p()
        ok(create(byref(handle), *arguments))
        self.owned.append((handle, destroy))
        return handle

    def destroy(self, thing):
        """It stays owned if the driver refuses."""
        value = thing if isinstance(thing, int) else thing.value
        handle, destroy = next(entry for entry in reversed(self.owned) if entry[0].value == value)
        status = destroy(handle)
        if status != UNSUPPORTED:
            self.owned.remove((handle, destroy))
        return status

    def stream(self, blocking=False):
        return self.make(self.cuStreamCreate, self.cuStreamDestroy_v2, int(not blocking))

    def event(self):
        return self.make(self.cuEventCreate, self.cuEventDestroy_v2, 0)

    def memory(self, nbytes=64):
        """Zeros, with no work pending."""
        address = self.make(self.cuMemAlloc_v2, self.cuMemFree_v2, c_size_t(nbytes)).value
        self.write(address, np.zeros(nbytes, "uint8"))
        return address

    def pinned(self, nbytes=64):
        address = self.make(self.cuMemHostAlloc, self.cuMemFreeHost, c_size_t(nbytes), 0).value
        return ctypes.memset(address, 0, nbytes)

    def module(self):
        return self.make(self.cuModuleLoadData, self.cuModuleUnload, support.AXPY_PTX.encode())

    def kernel(self):
        function = c_void_p()
        ok(self.cuModuleGetFunction(byref(function), self.module(), b"axpy"))
        return function

    def axpy(self, kernel, x, y, count, stream):
        values = ctypes.c_float(1), c_uint64(x), c_uint64(y), c_uint64(count)
        parameters = (c_void_p * 4)(*map(ctypes.addressof, values))
        return self.cuLaunchKernel(kernel, 1, 1, 1, 1024, 1, 1, 0, stream, parameters, None)

    def fill(self, address, stream, value=1, nbytes=64):
        return self.cuMemsetD8Async(c_uint64(address), value, c_size_t(nbytes), stream)

    def copy(self, target, source, stream, nbytes=64):
        return self.cuMemcpyAsync(c_uint64(target), c_uint64(source), c_size_t(nbytes), stream)

    def _copy_now(self, target, source, nbytes):
        stream = self.stream()
        ok(self.copy(target, source, stream, nbytes))
        ok(self.cuStreamSynchronize(stream))
        ok(self.destroy(stream))

    def write(self, address, array):
        self._copy_now(address, array.ctypes.data, array.nbytes)

    def read(self, address, dtype="uint8"):
        """The first element, read after no other stream."""
        array = np.empty(1, dtype)
        self._copy_now(array.ctypes.data, address, array.nbytes)
        return array.item()

    def record(self, stream):
        event = self.event()
        ok(self.cuEventRecord(event, stream))
        return event

    def wait(self, stream, event):
        return self.cuStreamWaitEvent(stream, event, 0)

    def follow(self, stream, other):
        ok(self.wait(stream, self.record(other)))
        return stream

    def begin(self, stream, mode=RELAXED):
        ok(self.cuStreamBeginCapture_v2(stream, mode))
        return stream

    def capture_status(self, stream):
        status = c_int()
        ok(self.cuStreamIsCapturing(stream, byref(status)))
        return status.value

    def end(self, stream):
        """End the capture, and drop its graph."""
        graph = c_void_p()
        return self.cuStreamEndCapture(stream, byref(graph)) or self.cuGraphDestroy(graph)

    def executable(self, stream):
        """End the capture, and instantiate its graph."""
        graph = c_void_p()
        ok(self.cuStreamEndCapture(stream, byref(graph)))
        executable = self.make(self.cuGraphInstantiateWithFlags, self.cuGraphExecDestroy, graph, c_uint64(0))
        ok(self.cuGraphDestroy(graph))
        return executable

    def in_mode(self, mode, function):
        exchanged = c_int(mode)
        ok(self.cuThreadExchangeStreamCaptureMode(byref(exchanged)))
        try:
            return function()
        finally:
            ok(self.cuThreadExchangeStreamCaptureMode(byref(exchanged)))

    def on_new_thread(self, function):
        with ThreadPoolExecutor(1, initializer=self.cuCtxSetCurrent, initargs=(self.context,)) as pool:
            return pool.submit(function).result()

    def blas(self):
        cublas = library("cublas")
        return self.make(cublas.cublasCreate_v2, cublas.cublasDestroy_v2)

    def dnn(self):
        cudnn = library("cudnn")
        return self.make(cudnn.cudnnCreate, cudnn.cudnnDestroy)


@pytest.fixture
def driver():
    with Driver() as driver:
        yield driver
