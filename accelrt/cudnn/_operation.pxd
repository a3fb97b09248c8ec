from libc.stdint cimport int32_t

from accelrt._core.dtypes cimport DType
from accelrt._core.resource cimport Handle, Resource
from accelrt._core.status cimport Status
from accelrt.cuda._call cimport Call
from accelrt.cuda._dispose cimport Release
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order.work cimport Operands, Section
from accelrt.cuda._stream cimport Stream
from accelrt.raw cimport cudnnDataType_t, cudnnHandle_t, cudnnMathType_t, cudnnTensorDescriptor_t

cdef enum:
    MAX_DESCRIPTORS = 8

cdef struct DnnState:
    Section section
    cudnnHandle_t handle

# The arrays of one run. What an operation does not take is NULL.
cdef struct Run:
    void* x
    void* out
    void* residual
    void* state[2]
    void* state_out[2]
    const int32_t* lengths  # in host memory

cdef struct Shape:
    int ndim
    int extents[4]

cdef struct OperationState:
    Resource resource
    DnnState* dnn
    Status (*enqueue)(OperationState*, const Run*, char* workspace) noexcept nogil
    char* workspace        # for runs outside a capture
    size_t workspace_bytes
    DType dtype
    cudnnDataType_t data_type
    cudnnDataType_t compute_type
    cudnnMathType_t math
    const void* zero  # scale factors, of the compute type
    const void* one
    Shape x
    Shape out
    int descriptor_count
    void* descriptors[<int>MAX_DESCRIPTORS]
    Release destructors[<int>MAX_DESCRIPTORS]

ctypedef Status (*Create)(void** descriptor) noexcept nogil


cdef class DnnHandle(Handle):
    cdef DnnState state
    cdef readonly Stream stream


cdef class Operation(Handle):
    cdef OperationState* common
    cdef readonly DnnHandle dnn

    cdef int start(self, OperationState* common, DnnHandle dnn, DType dtype, object math) except -1
    cdef void* descriptor(self, Create create, Release destroy) except NULL
    cdef cudnnTensorDescriptor_t tensor(self, const Shape* shape) except NULL
    cdef int prepare(self, Status (*step)(OperationState*) noexcept nogil) except -1
    cdef void* take_array(self, Operands* operands, array, const Shape* shape, int wanted, str name) except? NULL
    cdef int take_ends(self, Operands* operands, Run* run, object x, object out) except -1
    cdef int begin_run(self, Operands* operands) except -1
    cdef int enqueue_run(self, Operands* operands, Run* run) except -1
    cdef Call bind_run(self, Operands* operands, const Run* run, bytearray lengths)
    cdef Memory allocate_workspace(self, size_t nbytes)


cdef Shape as_fixed_shape(object value, int ndim, str name) except *
cdef bint read_batch(Shape* shape, object x_shape) except -1
cdef tuple tuple_of(const Shape* shape)
cdef tuple as_pair(object value, int least, str name)
cdef int refuse_overlap(const Operands* operands, int first) except -1
cdef Status operation_run(OperationState* operation, const Run* run) noexcept nogil
