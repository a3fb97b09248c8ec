"""Tell whether an array is still where it was. NumPy and torch can move the bytes of one that is referenced."""

cimport cython
from cpython.object cimport PyObject

from accelrt._core.dlpack cimport DLTensor
from accelrt._core.span cimport STRIDED, Span, exchange_api, is_ndarray, span_from


@cython.final
cdef class Anchor:
    cdef int find(self, Place* place) except -1:
        cdef DLTensor tensor
        cdef Span span
        cdef int axis
        if self.exchange == NULL:
            span_from(self.source, &span, STRIDED, "the array", None)
            place[0] = Place(span.ptr, span.nbytes)
            return 0
        self.exchange.borrow_tensor(<PyObject*>self.source, &tensor)
        place[0] = Place(<char*>tensor.data + tensor.byte_offset, tensor.bits // 8)
        for axis in range(tensor.ndim):
            place.nbytes *= tensor.shape[axis]
        return 0

    cdef bint has_moved(self) except -1:
        cdef Place now
        try:
            self.find(&now)
        except (BufferError, RuntimeError, TypeError, ValueError):  # it has no plain memory at all any more
            return True
        if now.ptr != self.place.ptr or now.nbytes != self.place.nbytes:
            return True
        return self.base is not None and self.base.has_moved()


cdef Anchor anchor_of(object source):
    """None for an array that cannot move, such as a bytearray while it is exported."""
    if type(source) is memoryview:
        return anchor_of(source.obj)
    cdef DLExchange* exchange = exchange_api(type(source))
    if exchange == NULL and not is_ndarray(source) and not hasattr(source, "untyped_storage"):
        return None
    cdef Anchor anchor = Anchor.__new__(Anchor)
    anchor.source = source
    if exchange != NULL and exchange.borrow_tensor != NULL:
        anchor.exchange = exchange
    anchor.find(&anchor.place)
    if is_ndarray(source):
        anchor.base = anchor_of(source.base)
    return anchor
