"""One call into each library, for the tests that catch a thread inside it."""

from typing import NamedTuple

import numpy as np
from support import add_neff, axpy_kernel, filled

from accelrt import Plan, cublas, cuda, cudnn, cufile, neuron


class Use(NamedTuple):
    owner: object  # what the call needs, and a test closes
    run: object
    inside: str  # the vendor function that it calls
    release: str  # the one that frees the owner
    kept: bool = False  # its handle is kept for reuse, until the simulator counts leaks


def stream():
    stream = cuda.Stream()
    return Use(stream, stream.synchronize, "cuStreamSynchronize", "cuStreamDestroy_v2")


def event():
    event = cuda.Event()
    return Use(event, event.synchronize, "cuEventSynchronize", "cuEventDestroy_v2")


def array():
    x = filled(4, 1)
    return Use(x, x.numpy, "cuMemcpyDtoHAsync_v2", "cuMemFree_v2")


def file():
    file, x = cufile.File(__file__, backend="cufile"), cuda.empty(4)
    return Use(file, lambda: file.read(x), "cuFileRead", "cuFileHandleDeregister")


def registration():
    file, x = cufile.File(__file__, backend="cufile"), cuda.empty(4)
    return Use(cufile.register(x), lambda: file.read(x), "cuFileRead", "cuFileBufDeregister")


def blas():
    blas, a, out = cublas.Blas(cuda.Stream()), filled((2, 2), 1), cuda.empty((2, 2))
    return Use(blas, lambda: blas.gemm(a, a, out).numpy(), "cublasSgemm_v2", "cublasDestroy_v2", kept=True)


def kernel():
    kernel, stream, x = axpy_kernel(), cuda.Stream(), filled(4, 1)
    return Use(kernel, lambda: (kernel.launch(stream, 1, 4, 1, x, x, 4), x.numpy()), "cuLaunchKernel", "cuModuleUnload")


def graph():
    stream, x = cuda.Stream(), cuda.empty(4)
    with stream.capture() as graph:
        x.fill_async(1, stream)
    return Use(graph, lambda: (graph.launch(stream), x.numpy()), "cuGraphLaunch", "cuGraphExecDestroy")


def convolution():
    conv = cudnn.Dnn(cuda.Stream()).conv2d((1, 1, 1, 1), np.ones((1, 1, 1, 1), "float32"))
    x, out = filled(conv.x_shape, 1), cuda.empty(conv.out_shape)
    return Use(conv, lambda: conv.run(x, out).numpy(), "cudnnConvolutionForward", "cudnnDestroyFilterDescriptor")


def tensor():
    tensor = neuron.Tensor(4)
    return Use(tensor, tensor.numpy, "nrt_tensor_read", "nrt_tensor_free")


def model():
    model = neuron.Model(add_neff("int32"))
    return Use(model, model.bind().execute, "nrt_execute", "nrt_unload")


def plan():
    plan = Plan()
    plan.execute(neuron.Model(add_neff("int32")).bind())
    return Use(plan, plan.run, "nrt_execute", "nrt_unload")


WITH_STAND_INS = [kernel, model, plan]  # the simulator calls Python for these
EVERY = [stream, event, array, file, registration, blas, graph, convolution, tensor, *WITH_STAND_INS]
