"""Take the arguments of a transfer of rows or pages: the arrays, their offsets or numbers, and the paths."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from accelrt._core.arguments cimport as_count, multiply_overflows
from accelrt._core.dtypes cimport INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, dtype_facts, dtype_name
from accelrt._core.span cimport HOST, STRIDED, set_strides, shape_of
from accelrt._core.status cimport exception_for
from accelrt._io.devices cimport settle, take
from accelrt._io.state cimport NEURON

import os
from collections import Counter
from collections.abc import Iterator, ValuesView

cdef union Integer:
    int8_t i8
    int16_t i16
    int32_t i32
    int64_t i64
    uint8_t u8
    uint16_t u16
    uint32_t u32


cdef inline int64_t integer_at(const char* address, DType dtype) noexcept nogil:
    """The address need not be aligned. A uint64 past 2**63 comes out negative, and so is refused."""
    cdef Integer found
    if dtype == INT64 or dtype == UINT64:
        memcpy(&found, address, 8)
        return found.i64
    if dtype == INT32 or dtype == UINT32:
        memcpy(&found, address, 4)
        return <int64_t>found.i32 if dtype == INT32 else <int64_t>found.u32
    if dtype == INT16 or dtype == UINT16:
        memcpy(&found, address, 2)
        return found.i16 if dtype == INT16 else found.u16
    memcpy(&found, address, 1)
    return found.i8 if dtype == INT8 else found.u8


cdef void* allocate(int64_t count, int64_t itemsize) except NULL:
    cdef int64_t nbytes
    cdef void* memory = NULL if multiply_overflows(count, itemsize, &nbytes) else PyMem_Malloc(nbytes)
    if memory == NULL:
        raise MemoryError
    return memory


cdef inline bint is_list(object values) except -1:
    return isinstance(values, (list, tuple, range, Iterator, ValuesView))


@cython.final
cdef class Numbers:
    """Integers, or lists of them, from an array in host memory or from Python's sequences."""

    cdef int take_array(self, object array, const Span* span) except -1:
        cdef int64_t index, each = span.shape[1] if span.ndim == 2 else 1
        if span.device != HOST:
            raise ValueError(f"{self.name} must be in host memory, but is on a CUDA device")
        if span.nbytes and span.dtype not in (INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64):
            found = dtype_name(span.dtype) if dtype_facts[<int>span.dtype].kind else getattr(array, "dtype", "others")
            raise TypeError(f"{self.name} must hold integers in this machine's byte order, not {found}")
        if not 1 <= span.ndim <= 2:
            raise ValueError(f"{self.name} must have one or two dimensions, but has the shape {shape_of(span)}")
        self.length, self.is_nested, self.dtype = span.shape[0], span.ndim == 2, span.dtype
        self.source = span.ptr if span.nbytes else NULL
        self.strides[0], self.strides[1] = span.strides[0], span.strides[span.ndim - 1]
        self.values = <int64_t*>allocate(self.length * each, sizeof(int64_t))
        self.ends = <int64_t*>allocate(self.length, sizeof(int64_t))
        for index in range(self.length):
            self.ends[index] = (index + 1) * each
        self.copy(0, self.length)
        return 0

    cdef int take_list(self, tuple items) except -1:
        cdef list flat = []
        cdef int64_t index
        self.length, self.ends = len(items), <int64_t*>allocate(len(items), sizeof(int64_t))
        for index, item in enumerate(items):
            if type(item) is not int and (is_list(item) or getattr(item, "ndim", 0)):
                flat.extend(item.tolist() if hasattr(item, "tolist") else item)
                self.is_nested = True
            else:
                flat.append(item)
            self.ends[index] = len(flat)
        self.values = <int64_t*>allocate(len(flat), sizeof(int64_t))
        name = f"each of {self.name}"
        for index, item in enumerate(flat):
            if type(item) is bool:
                raise TypeError(f"{name} must be an integer, not bool")
            self.values[index] = item if type(item) is int and -2**63 <= item < 0 else as_count(item, name)
        return 0

    cdef void copy(self, int64_t first, int64_t end) noexcept nogil:
        """Take those lists from the array as it is now."""
        cdef int64_t each = self.ends[0] if self.source != NULL else 0, outer, inner
        cdef const char* start
        for outer in range(first, end):
            start = self.source + outer * self.strides[0]
            for inner in range(each):
                self.values[outer * each + inner] = integer_at(start + inner * self.strides[1], self.dtype)

    cdef object refusal(self, Status status, int64_t culprit):
        """The exception for a status, which names the value at that place in `values`, unless it is negative."""
        cdef int64_t outer = 0
        error = exception_for(status)
        if culprit < 0:
            return error
        while self.ends[outer] <= culprit:
            outer += 1
        place = f"[{outer}][{culprit - (self.ends[outer - 1] if outer else 0)}]" if self.is_nested else f"[{outer}]"
        if self.dtype == UINT64 and self.values[culprit] < 0:
            return OverflowError(f"{self.name}{place} is {<uint64_t>self.values[culprit]}, which is too large")
        return type(error)(f"{self.name}{place} is {self.values[culprit]}: {error}")

    def __dealloc__(self):
        PyMem_Free(self.values)
        PyMem_Free(self.ends)


cdef Numbers numbers_from(object values, str name):
    cdef Numbers numbers = Numbers.__new__(Numbers)
    cdef Span span
    numbers.name = name
    if isinstance(values, int):
        raise TypeError(f"{name} must be a list or an array, not one number")
    if is_list(values):
        numbers.take_list(tuple(values))
        return numbers
    numbers.owner = take(values, &span, STRIDED, name)
    if span.device == HOST:
        settle(numbers.owner, &span, None)
    if span.contiguous:
        set_strides(&span)
    numbers.take_array(values, &span)
    return numbers


cdef bytes absolute(object path):
    """The current folder may change before a request's turn comes."""
    cdef bytes encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise ValueError(f"the path {path!r} is empty or holds a NUL character")
    return encoded if encoded.startswith(b"/") else os.getcwdb() + b"/" + encoded


@cython.final
cdef class PageList:
    """It keeps all that its `pages` point to."""

    cdef int require_distinct(self) except -1:
        if len(set(self.encoded)) < len(self.encoded):
            (path, _), = Counter(self.encoded).most_common(1)
            raise ValueError(f"{os.fsdecode(path)!r} would be written twice, so some pages would be lost")
        return 0

    cdef object refusal(self, Status status, int64_t culprit):
        cdef int64_t index
        error = self.numbers.refusal(status, culprit)
        if type(error) is not IndexError:
            return error
        fewest = min([self.pools[index].count for index in range(self.pages.pool_count)])
        return IndexError(f"{error}, the shortest of which has {fewest} pages")

    def __dealloc__(self):
        PyMem_Free(<void*>self.pages.paths)
        PyMem_Free(self.pools)


cdef PageList list_pages(object paths, object pools, Numbers numbers, bint direct):
    cdef PageList listed = PageList.__new__(PageList)
    cdef Pages* pages = &listed.pages
    cdef int64_t index
    if isinstance(paths, (str, bytes, os.PathLike)):
        raise TypeError("paths must be a list of paths, not one path")
    if isinstance(pools, dict):
        raise TypeError("pools must be an array or a list of arrays, not a dict: pass its values()")
    try:
        listed.given, listed.numbers = tuple(map(os.fspath, paths)), numbers
    except TypeError as error:
        raise TypeError(f"paths must be a list of paths: {error}") from None
    listed.encoded = [absolute(path) for path in listed.given]
    listed.arrays = tuple(pools) if is_list(pools) else (pools,)
    if len(listed.given) != numbers.length:
        raise ValueError(f"there are {len(listed.given)} paths, but {numbers.name} has {numbers.length} entries")
    if not listed.arrays:
        raise ValueError("pools is empty")
    pages.path_count, pages.pool_count, pages.direct = numbers.length, len(listed.arrays), direct
    pages.paths = <const char**>allocate(pages.path_count, sizeof(char*))
    listed.pools = <Rows*>allocate(pages.pool_count, sizeof(Rows))
    pages.pools, pages.numbers, pages.ends = listed.pools, numbers.values, numbers.ends
    for index in range(pages.path_count):
        pages.paths[index] = <bytes>listed.encoded[index]
    return listed


cdef int describe_rows(Rows* rows, Span* span, str name) except -1:
    """It leaves the span as the bytes from the first row to the last."""
    cdef int64_t extent
    cdef int axis
    if span.ndim == 0:
        raise ValueError(f"{name} must have at least one dimension")
    cdef int64_t width = span.nbytes // max(span.shape[0], 1)
    rows[0] = Rows(span.ptr, span.shape[0], width, width, span.device, NULL)
    if span.contiguous or span.nbytes == 0:
        return 0
    extent, rows.pitch = width, span.strides[0] if rows.count > 1 else width
    for axis in range(1, span.ndim):
        extent //= span.shape[axis]
        if span.shape[axis] > 1 and span.strides[axis] != extent:
            raise ValueError(f"each {name}[i] must be C-contiguous, but it is a strided view of shape {shape_of(span)}")
    if rows.pitch < width or multiply_overflows(rows.count, rows.pitch, &extent):
        raise ValueError(f"along its first axis, {name} must rise in memory and not overlap itself: pass a copy")
    span.nbytes, span.contiguous = extent - rows.pitch + width, True
    return 0


cdef int describe_tensor_rows(Rows* rows, NeuronMemory tensor, str name) except -1:
    cdef Span span
    tensor.require_open()
    span.ptr, span.nbytes, span.device, span.contiguous = NULL, tensor.state.nbytes, NEURON, True
    span.ndim, span.shape[0] = len(tensor.shape), tensor.shape[0] if tensor.shape else 0
    describe_rows(rows, &span, name)
    rows.tensor = &tensor.state
    return 0


cdef int require_one_each(int64_t count, const Rows* rows, str name) except -1:
    if count != rows.count:
        raise ValueError(f"{name} has {rows.count} rows, but there are {count} offsets")
    return 0


cdef object short_row_error(object path, const Rows* rows, int64_t row, int64_t offset):
    return EOFError(f"{path!r} ends before the end of row {row}, which has {rows.width} bytes from the offset {offset}")
