# The steps of a plan that move rows and pages. Offsets and numbers that are given as arrays are read at each run.

cimport cython
from libc.stdint cimport int64_t

from accelrt._core.arguments cimport add_overflows, as_count, multiply_overflows
from accelrt._core.span cimport READABLE, STRIDED, WRITABLE, Span
from accelrt._core.status cimport OUT_OF_BOUNDS, OUT_OF_RANGE, SHORT_COUNT, Status, refused
from accelrt._io.file cimport File
from accelrt._io.indexes cimport (
    Numbers,
    PageList,
    describe_rows,
    describe_tensor_rows,
    list_pages,
    numbers_from,
    require_one_each,
    short_row_error,
)
from accelrt._io.layouts cimport Rows, check_pages, check_rows, move_pages, move_rows
from accelrt._io.queue cimport Queue
from accelrt._io.requests cimport as_priority, io_error
from accelrt._io.state cimport Job
from accelrt.neuron._tensor cimport Tensor


cdef int add_rows(Step step, object array, Rows* rows, bint write, str name) except -1:
    cdef Span span
    if type(array) is Tensor:
        return describe_tensor_rows(rows, array, name)
    step.add_array(array, &span, (READABLE if write else WRITABLE) | STRIDED, name)
    return describe_rows(rows, &span, name)


cdef Numbers add_numbers(Step step, object values, str name):
    cdef Numbers numbers = numbers_from(values, name)
    cdef Span span
    if numbers.source != NULL:
        step.add_array(values, &span, STRIDED, name)
    return numbers


@cython.final
@cython.internal
cdef class RowsStep(Step):
    cdef File file
    cdef object array
    cdef Rows rows
    cdef Numbers offsets
    cdef Numbers current  # those of one iteration
    cdef int64_t stride
    cdef int64_t culprit
    cdef bint write

    cdef Status find_offsets(self, int64_t iteration) noexcept nogil:
        cdef int64_t first = 0, shift, row
        if not self.offsets.is_nested:
            self.offsets.copy(0, self.offsets.length)
        elif iteration < self.offsets.length:
            self.offsets.copy(iteration, iteration + 1)
            first = iteration * self.rows.count
        else:
            return refused(OUT_OF_BOUNDS)
        if multiply_overflows(iteration, self.stride, &shift):
            return refused(OUT_OF_RANGE)
        for row in range(self.rows.count):
            if add_overflows(self.offsets.values[first + row], shift, &self.current.values[row]):
                return refused(OUT_OF_RANGE)
        return 0

    cdef Status run(self, Progress* progress) noexcept nogil:
        cdef Status status = self.find_offsets(progress.iteration)
        self.culprit = -1
        return status or min(
            move_rows(&self.file.state, &self.rows, self.current.values, self.write, progress.watch, &self.culprit), 0
        )

    cdef object failure(self, Status status):
        if status == refused(OUT_OF_BOUNDS):
            return ValueError(f"offsets is only for {self.offsets.length} iterations")
        if status == refused(SHORT_COUNT):
            return short_row_error(self.file.path, &self.rows, self.culprit, self.current.values[self.culprit])
        return io_error(self.file.path, status) if self.culprit < 0 else self.current.refusal(status, self.culprit)


cdef Step rows_step(File file, array, offsets, stride, bint write):
    cdef RowsStep step = RowsStep.__new__(RowsStep)
    cdef str name = "x" if write else "out"
    cdef int64_t index
    cdef Status status
    step.label, step.file, step.array, step.write = "write_rows" if write else "read_rows", file, array, write
    add_rows(step, array, &step.rows, write, name)
    step.offsets, step.stride, step.culprit = add_numbers(step, offsets, "offsets"), as_count(stride, "stride"), -1
    if not step.offsets.is_nested:
        require_one_each(step.offsets.length, &step.rows, name)
    for index in range(step.offsets.length if step.offsets.is_nested else 0):
        require_one_each(step.offsets.ends[index] - index * step.rows.count, &step.rows, name)
    step.current = numbers_from([0] * step.rows.count, "offsets")
    with nogil:
        # An array's values may be meant to come later.
        status = step.find_offsets(0) if step.offsets.source == NULL else 0
        status = status or check_rows(
            &file.state, &step.rows, step.current.values if step.offsets.source == NULL else NULL, write, &step.culprit
        )
    if status < 0:
        raise step.failure(status)
    return step


@cython.final
@cython.internal
cdef class PagesStep(Step):
    cdef Queue queue
    cdef PageList listed
    cdef Job options
    cdef int64_t culprit
    cdef int64_t failed_path

    cdef Status run(self, Progress* progress) noexcept nogil:
        self.culprit = self.failed_path = -1
        self.listed.numbers.copy(0, self.listed.numbers.length)
        return move_pages(
            self.queue.scheduler, &self.options, &self.listed.pages, progress.watch, &self.culprit, &self.failed_path
        )

    cdef object failure(self, Status status):
        if self.failed_path < 0:
            return self.listed.refusal(status, self.culprit)
        path = self.listed.given[self.failed_path]
        if status == refused(SHORT_COUNT):
            return EOFError(f"{path!r} ends before the pages that it should hold")
        return io_error(path, status)


cdef PagesStep pages_step(Queue queue, paths, pools, pages, priority, bint direct, bint write):
    cdef PagesStep step = PagesStep.__new__(PagesStep)
    cdef int64_t index
    queue.require_open()
    step.label, step.queue, step.culprit, step.failed_path = "write_pages" if write else "read_pages", queue, -1, -1
    step.options.write, step.options.priority = write, as_priority(priority)
    step.listed = list_pages(paths, pools, add_numbers(step, pages, "pages"), direct)
    for index, pool in enumerate(step.listed.arrays):
        add_rows(step, pool, &step.listed.pools[index], write, f"pools[{index}]")
    cdef bint is_fixed = step.listed.numbers.source == NULL
    cdef Status status = check_pages(&step.listed.pages, write, &step.culprit) if is_fixed else 0
    if status < 0:
        raise step.failure(status)
    return step
