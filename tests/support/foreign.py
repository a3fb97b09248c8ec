"""Another CUDA library, made of bare driver calls: its streams, its captures and its arrays."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import cache

import numpy as np
import support

import accelrt
from accelrt import cuda

GLOBAL, RELAXED = 0, 2
LAG_PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry lag()
{
    .reg .b64 %end, %now;
    .reg .pred %early;
    mov.u64 %end, %globaltimer;
    add.u64 %end, %end, 30000000;
AGAIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra AGAIN;
    ret;
}
"""


def call(function, *arguments):
    with cuda.get_context(0):
        code = getattr(ctypes.CDLL(accelrt.load("cuda").path), function)(*arguments)
    assert code == 0, f"{function} returned {code}"


def made_by(function, *arguments):
    handle = c_void_p()
    call(function, byref(handle), *arguments)
    return handle


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@cache
def lag_kernel():
    return made_by("cuModuleGetFunction", made_by("cuModuleLoadDataEx", LAG_PTX, 0, None, None), b"lag")


def lag(*streams):
    """Keep later work on a GPU's streams waiting for 30 ms. On the simulator it always waits."""
    for stream in streams if support.on_hardware else ():
        handle = stream if isinstance(stream, int) else stream.__cuda_stream__()[1]
        call("cuLaunchKernel", lag_kernel(), 1, 1, 1, 1, 1, 1, 0, c_void_p(handle), None, None)


def fill(handle, address, count, value):
    """Enqueue the setting of float32s, where accelrt does not see it."""
    lag(handle)
    bits = int(np.float32(value).view("uint32"))
    call("cuMemsetD32Async", c_uint64(address), bits, c_size_t(count), c_void_p(handle))


def chain(first, then):
    event = made_by("cuEventCreate", 2)
    call("cuEventRecord", event, c_void_p(first))
    call("cuStreamWaitEvent", c_void_p(then), event, 0)
    call("cuEventDestroy_v2", event)


class Stream:
    """It destroys its handle when it goes, as CuPy's does."""

    def __init__(self, *, blocking=False):
        self.handle = made_by("cuStreamCreate", int(not blocking)).value

    def __cuda_stream__(self):
        return 0, self.handle

    def synchronize(self):
        call("cuStreamSynchronize", c_void_p(self.handle))

    def __del__(self):
        call("cuStreamDestroy_v2", c_void_p(self.handle))

    @contextmanager
    def capture(self, mode=GLOBAL):
        """It fails if the capture was ruined meanwhile."""
        graph, captured = Graph(), c_void_p()
        call("cuStreamBeginCapture_v2", c_void_p(self.handle), mode)
        try:
            yield graph
        finally:
            call("cuStreamEndCapture", c_void_p(self.handle), byref(captured))
        graph.executable = made_by("cuGraphInstantiateWithFlags", captured, c_uint64(0))
        call("cuGraphDestroy", captured)


class Graph:
    executable = None

    def launch(self, handle):
        call("cuGraphLaunch", self.executable, c_void_p(handle))

    def __del__(self):
        if self.executable:
            call("cuGraphExecDestroy", self.executable)


class Array:
    """With DLPack as CuPy has it: the consumer's stream is made to wait for the current one, whatever that ruins."""

    def __init__(self, array, current_stream):
        self.array, self.current_stream = array, current_stream
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream=None, **options):
        if stream not in (-1, self.current_stream.handle):
            chain(self.current_stream.handle, stream or 1)
        return self.array.__dlpack__(stream=-1, **options)


class ArrayWithOnlyInterface:
    """The CUDA Array Interface names the current stream."""

    def __init__(self, array, current_stream):
        self.array, self.current_stream, self.interface = array, current_stream, array.__cuda_array_interface__

    @property
    def __cuda_array_interface__(self):
        return {**self.interface, "stream": self.current_stream.handle}


class ArrayWithInterface(ArrayWithOnlyInterface, Array):
    """CuPy's has both."""

    def __init__(self, array, current_stream):
        super().__init__(array, current_stream)
        self.__dlpack_device__ = array.__dlpack_device__


class Described:
    """What a consumer sees that takes an array by its CUDA Array Interface."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


KINDS = {"dlpack": Array, "interface": ArrayWithOnlyInterface, "dlpack and interface": ArrayWithInterface}
