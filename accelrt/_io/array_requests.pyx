"""The requests of one call that gives rows or pages as arrays."""

cimport cython
from libc.stdint cimport int64_t

from accelrt._core.neuron_memory cimport NeuronMemory, use_tensor
from accelrt._core.span cimport READABLE, STRIDED, WRITABLE, Span
from accelrt._core.status cimport SHORT_COUNT, Status, check, refused
from accelrt._io.devices cimport take
from accelrt._io.indexes cimport (
    describe_rows,
    describe_tensor_rows,
    list_pages,
    numbers_from,
    require_one_each,
    short_row_error,
)
from accelrt._io.layouts cimport lay_out_addresses, lay_out_pages, lay_out_rows, outcome_of_path, outcome_of_rows
from accelrt._io.requests cimport io_error
from accelrt._io.state cimport Job


@cython.no_gc_clear
cdef class ArrayRequests(Requests):
    cdef int take_rows(self, object array, Rows* rows, str name) except -1:
        cdef Span span
        if isinstance(array, NeuronMemory):
            describe_tensor_rows(rows, <NeuronMemory>array, name)
            owner = use_tensor(<NeuronMemory>array)
        else:
            owner = take(array, &span, (READABLE if self.noticed.job.write else WRITABLE) | STRIDED, name)
            describe_rows(rows, &span, name)
            self.follow_users(owner, &span)
        self.buffers.append(owner)
        self.device = rows.device if rows.device >= 0 else self.device
        return 0

    cdef int count_touches(self) except -1:
        cdef int64_t index
        for index in range(self.noticed.job.count):
            self.footprint.count += self.noticed.job.requests[index].transfer.tensor != NULL
        return 0


@cython.final
@cython.no_gc_clear
cdef class RowRequests(ArrayRequests):
    """Its one result is the bytes of all the rows."""

    cdef int add_rows(self, FileState* file, object array, object offsets) except -1:
        cdef str name = "x" if self.noticed.job.write else "out"
        cdef int64_t culprit = -1
        cdef Status status
        self.single = True
        self.take_rows(array, &self.rows, name)
        self.offsets = numbers_from(offsets, "offsets")
        self.offsets.owner = None
        if self.offsets.is_nested:
            raise ValueError("offsets must have one dimension")
        require_one_each(self.offsets.length, &self.rows, name)
        with nogil:
            status = lay_out_rows(&self.noticed.job, file, &self.rows, self.offsets.values, &culprit)
        if status < 0:
            raise self.offsets.refusal(status, culprit)
        return self.count_touches()

    cdef list results(self):
        cdef int64_t row = -1
        cdef Status total = outcome_of_rows(&self.noticed.job, &self.rows, &row)
        if total == refused(SHORT_COUNT):
            return [short_row_error(self.first_path, &self.rows, row, self.offsets.values[row])]
        return [total if total >= 0 else io_error(self.first_path, total)]


@cython.final
@cython.no_gc_clear
cdef class PageRequests(ArrayRequests):
    """It has a result for each path."""

    cdef int add_pages(self, object paths, object pools, object pages, bint direct) except -1:
        cdef int64_t index, culprit = -1
        cdef Status status
        self.listed = list_pages(paths, pools, numbers_from(pages, "pages"), direct)
        if self.noticed.job.write and not self.noticed.job.skips_existing:
            self.listed.require_distinct()
        for index, pool in enumerate(self.listed.arrays):
            self.take_rows(pool, &self.listed.pools[index], f"pools[{index}]")
        self.listed.arrays = self.listed.numbers.owner = None
        with nogil:
            status = lay_out_pages(&self.noticed.job, &self.listed.pages, &culprit)
        if status < 0:
            raise self.listed.refusal(status, culprit)
        return self.count_touches()

    cdef int add_addresses(self, object paths, object ends, object table, int device, bint direct) except -1:
        cdef Numbers pages = numbers_from(table, "table"), bounds = numbers_from(ends, "ends")
        cdef int64_t index, start = 0
        cdef Status status
        self.listed, self.device = list_pages(paths, None, bounds, direct), device
        self.listed.pages.numbers, self.listed.pages.ends = pages.values, bounds.values
        for index in range(bounds.length):
            if bounds.is_nested or not start <= bounds.values[index] <= pages.length:
                raise ValueError("ends must rise, and lie within the table")
            start = bounds.values[index]
        if pages.length and pages.ends[pages.length - 1] != 3 * pages.length:
            raise ValueError("the table must have three columns")
        with nogil:
            status = lay_out_addresses(&self.noticed.job, &self.listed.pages, device)
        return <int>check(status)

    cdef list results(self):
        cdef const Job* job = &self.noticed.job
        cdef list results = []
        cdef int64_t index = 0
        cdef Status count
        for path in self.listed.given:
            count = outcome_of_path(job, &index)
            results.append(count if count >= 0 else io_error(path, count))
        return results
