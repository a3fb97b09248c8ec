"""The steps of a plan that compute."""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS

from accelrt._core.precision cimport as_math
from accelrt._core.resource cimport is_open, pass_gate
from accelrt._core.status cimport CLOSED, Status, refused
from accelrt.cublas._blas cimport blas_gemm, take_gemm
from accelrt.cublas._gemm cimport Gemm
from accelrt.cublaslt._linear cimport LinearRun, linear_run, take_linear
from accelrt.cuda._graph cimport graph_launch
from accelrt.cuda._kernel cimport Launch, kernel_launch, take_launch
from accelrt.cuda._work cimport Argument
from accelrt.cudnn._operation cimport Run, operation_run, take_run
from accelrt.cudnn._rnn cimport Rnn
from accelrt.neuron._call cimport CallState, execute_entered
from accelrt.plan._step cimport Progress


@cython.final
@cython.internal
cdef class GemmStep(Step):
    cdef Blas blas
    cdef Gemm gemm

    cdef Status run(self, Progress* progress) noexcept nogil:
        return blas_gemm(&self.blas.state, &self.gemm)


cdef Step gemm_step(Blas blas, a, b, out, double alpha, double beta, bint transpose_a, bint transpose_b, math):
    cdef GemmStep step = GemmStep.__new__(GemmStep)
    cdef Argument[3] arguments = [<void*>a, <void*>b, <void*>out]
    blas.require_open()
    step.label, step.blas = "gemm", blas
    step.gemm.alpha, step.gemm.beta, step.gemm.math = alpha, beta, as_math(math)
    step.gemm.transpose_a, step.gemm.transpose_b = transpose_a, transpose_b
    step.add_operands(blas.stream, take_gemm, &step.gemm, arguments)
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
    cdef Argument[4] arguments = [<void*>layer, <void*>x, <void*>out, <void*>residual]
    layer.require_open()
    step.label, step.layer = "linear", layer
    step.add_operands(layer.blas.stream, take_linear, &step.arrays, arguments)
    return step


@cython.final
@cython.internal
cdef class DnnStep(Step):
    cdef Operation operation
    cdef Run arrays
    cdef object lengths

    cdef Status run(self, Progress* progress) noexcept nogil:
        return operation_run(self.operation.common, &self.arrays)


cdef Step dnn_step(Operation operation, x, out, tuple options):
    cdef DnnStep step = DnnStep.__new__(DnnStep)
    step.label, step.operation = type(operation).__name__.lower(), operation
    if type(operation) is Rnn:
        step.lengths = (<Rnn>operation).pack_lengths(options[0])
        options = (step.lengths, *options[1:])
    cdef tuple arguments = (operation, x, out, *options)
    step.add_operands(operation.stream(), take_run, &step.arrays, <void**>PySequence_Fast_ITEMS(arguments))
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
    cdef Py_ssize_t count = len(arguments)
    cdef Argument[4] given = [<void*>kernel, PySequence_Fast_ITEMS(arguments), <void*>count, <void*>shared_memory]
    step.label, step.kernel = f"launch of {kernel.name}", kernel
    step.add_operands(stream, take_launch, &step.launch, given)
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
