# The steps of a plan that compute.

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS

from accelrt._core.precision cimport as_math
from accelrt._core.resource cimport is_open, pass_gate
from accelrt._core.status cimport CLOSED, Status, refused
from accelrt.cublas._blas cimport Blas, Gemm, blas_gemm, take_gemm
from accelrt.cublas._linear cimport Linear, LinearRun, linear_run, take_linear
from accelrt.cuda._graph cimport Graph, graph_launch
from accelrt.cuda._kernel cimport Kernel, Launch, kernel_launch
from accelrt.cuda._stream cimport Stream
from accelrt.cudnn._conv cimport Conv2d
from accelrt.cudnn._operation cimport Operation, Run, operation_run
from accelrt.cudnn._rnn cimport Rnn
from accelrt.neuron._call cimport Call, CallState, execute_entered


@cython.final
@cython.internal
cdef class GemmStep(Step):
    cdef Blas blas
    cdef Gemm gemm

    cdef Status run(self, Progress* progress) noexcept nogil:
        return blas_gemm(&self.blas.state, &self.gemm)


cdef Step gemm_step(Blas blas, a, b, out, double alpha, double beta, bint transpose_a, bint transpose_b, math):
    cdef GemmStep step = GemmStep.__new__(GemmStep)
    blas.require_open()
    step.label, step.blas = "gemm", blas
    step.gemm.alpha, step.gemm.beta, step.gemm.math = alpha, beta, as_math(math)
    step.gemm.transpose_a, step.gemm.transpose_b = transpose_a, transpose_b
    cdef Taken taken = Taken(blas.stream)
    take_gemm(&taken.operands, &step.gemm, a, b, out)
    step.add_operands(taken)
    return step


@cython.final
@cython.internal
cdef class LinearStep(Step):
    cdef Linear layer
    cdef LinearRun arrays

    cdef Status run(self, Progress* progress) noexcept nogil:
        return linear_run(&self.layer.state, &self.arrays)


cdef Step linear_step(Linear layer, x, out, residual):
    cdef LinearStep step = LinearStep.__new__(LinearStep)
    layer.require_open()
    step.label, step.layer = "linear", layer
    cdef Taken taken = Taken(layer.blas.stream)
    take_linear(&taken.operands, &step.arrays, layer, x, out, residual)
    step.add_operands(taken)
    return step


@cython.final
@cython.internal
cdef class DnnStep(Step):
    cdef Operation operation
    cdef Run arrays
    cdef bytearray lengths

    cdef Status run(self, Progress* progress) noexcept nogil:
        return operation_run(self.operation.common, &self.arrays)


cdef Step dnn_step(Operation operation, x, out, residual, lengths, state, state_out):
    cdef DnnStep step = DnnStep.__new__(DnnStep)
    cdef Taken taken = Taken(operation.stream())
    step.label, step.operation = type(operation).__name__.lower(), operation
    if type(operation) is Rnn:
        step.lengths = (<Rnn>operation).pack_lengths(lengths)
        (<Rnn>operation).take_arrays(&taken.operands, &step.arrays, x, out, step.lengths, state, state_out)
    elif type(operation) is Conv2d:
        (<Conv2d>operation).take_arrays(&taken.operands, &step.arrays, x, out, residual)
    else:
        operation.take_ends(&taken.operands, &step.arrays, x, out)
    step.add_operands(taken)
    return step


@cython.final
@cython.internal
cdef class KernelStep(Step):
    cdef Kernel kernel
    cdef Launch launch

    cdef Status run(self, Progress* progress) noexcept nogil:
        return kernel_launch(&self.kernel.state, self.stream.state, &self.launch.geometry, self.launch.addresses)


cdef Step kernel_step(Kernel kernel, Stream stream, tuple arguments, shared_memory):
    cdef KernelStep step = KernelStep.__new__(KernelStep)
    cdef Taken taken = Taken(stream)
    step.label, step.kernel = f"launch of {kernel.name}", kernel
    kernel.pack(&taken.operands, &step.launch, PySequence_Fast_ITEMS(arguments), len(arguments), shared_memory)
    step.add_operands(taken)
    return step


@cython.final
@cython.internal
cdef class GraphStep(Step):
    cdef Graph graph

    cdef Status run(self, Progress* progress) noexcept nogil:
        return graph_launch(&self.graph.state, self.stream.state)


cdef Step graph_step(Graph graph, Stream stream):
    cdef GraphStep step = GraphStep.__new__(GraphStep)
    step.label, step.graph, step.stream = "launch of a graph", graph, stream
    for memory in graph.memories_for(stream.state)[0]:
        step.add_memory(memory, True)  # a graph does not remember which of them it only reads
    return step


@cython.final
@cython.internal
cdef class ExecuteStep(Step):
    cdef Call call

    cdef Status run(self, Progress* progress) noexcept nogil:
        cdef CallState* call = <CallState*>self.claim
        return (pass_gate(self.claim.gate) or execute_entered(call)) if is_open(self.claim) else refused(CLOSED)

    cdef object failure(self, Status status):
        return self.call.failure(status)


cdef Step execute_step(Call call):
    cdef ExecuteStep step = ExecuteStep.__new__(ExecuteStep)
    call.require_open()
    step.label, step.call, step.claim = "execute", call, &call.state.resource
    return step
