from accelrt.cublas._blas cimport Blas
from accelrt.cublaslt._linear cimport Linear
from accelrt.cuda._graph cimport Graph
from accelrt.cuda._kernel cimport Kernel
from accelrt.cuda._stream cimport Stream
from accelrt.cudnn._operation cimport Operation
from accelrt.neuron._call cimport Call
from accelrt.plan._step cimport Step


cdef Step gemm_step(Blas blas, a, b, out, double alpha, double beta, bint transpose_a, bint transpose_b, math)
cdef Step linear_step(Linear layer, x, out, residual)
cdef Step dnn_step(Operation operation, x, out, tuple options)
cdef Step kernel_step(Kernel kernel, Stream stream, tuple arguments, shared_memory)
cdef Step graph_step(Graph graph, Stream stream)
cdef Step execute_step(Call call)
