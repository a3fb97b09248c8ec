# The DLPack ABI, major version 1, with the C exchange API of 1.3.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t

cdef enum:
    DL_MAJOR = 1
    DL_MINOR = 1
    DL_READ_ONLY = 1
    DL_IS_COPIED = 2

cdef enum:
    DL_CPU = 1
    DL_CUDA = 2
    DL_CUDA_HOST = 3
    DL_CUDA_MANAGED = 13

cdef struct DLVersion:
    uint32_t major
    uint32_t minor

cdef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct DLManagedTensor:
    DLTensor tensor
    void* manager
    void (*deleter)(DLManagedTensor*) noexcept nogil

cdef struct DLManagedTensorVersioned:
    DLVersion version
    void* manager
    void (*deleter)(DLManagedTensorVersioned*) noexcept nogil
    uint64_t flags
    DLTensor tensor

cdef struct DLExchange:
    DLVersion version
    DLExchange* older
    void* allocate
    int (*export_tensor)(PyObject* source, DLManagedTensorVersioned** tensor) except -1
    void* import_tensor
    int (*borrow_tensor)(PyObject* source, DLTensor* tensor) except -1
    int (*current_stream)(int32_t device_type, int32_t device_id, void** stream) except -1


cdef extern from "Python.h":
    # Capsule destructors run while an exception may be in flight, so these leave it alone.
    ctypedef void (*CapsuleDestructor "PyCapsule_Destructor")(PyObject*) noexcept
    object new_capsule "PyCapsule_New" (void* pointer, const char* name, CapsuleDestructor destructor)
    bint capsule_is "PyCapsule_IsValid" (PyObject* capsule, const char* name)
    void* capsule_pointer "PyCapsule_GetPointer" (PyObject* capsule, const char* name)
