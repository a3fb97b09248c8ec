"""The least that a binding could cost."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uintptr_t

from accelrt cimport raw

ctypedef int (*OneArgument)(void*) noexcept nogil
ctypedef ssize_t (*Read)(void*, void*, size_t, long, long) noexcept nogil


@cython.final
cdef class Floor:
    """A bare method that releases the GIL around one pointer call."""

    cdef void* function

    def __init__(self, uintptr_t function):
        self.function = <void*>function

    def call(self):
        with nogil:
            (<OneArgument>self.function)(NULL)

    def call_with_three(self, first, second, third):
        with nogil:
            (<OneArgument>self.function)(NULL)
        return third

    def read(self, array, long offset):
        cdef Py_buffer view
        PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
        with nogil:
            count = (<Read>self.function)(NULL, view.buf, view.len, offset, 0)
        PyBuffer_Release(&view)
        return count


def pointer_loop(uintptr_t function, long times):
    with nogil:
        for _ in range(times):
            (<OneArgument>function)(NULL)


def raw_loop(long times):
    with nogil:
        for _ in range(times):
            raw.cuStreamSynchronize(NULL)


def execute_loop(long times):
    with nogil:
        for _ in range(times):
            raw.nrt_execute(NULL, NULL, NULL)


def gemm_loop(long times):
    cdef float one = 1
    with nogil:
        for _ in range(times):
            raw.cublasSgemm_v2(NULL, raw.CUBLAS_OP_N, raw.CUBLAS_OP_N, 8, 8, 8, &one, NULL, 8, NULL, 8, &one, NULL, 8)
