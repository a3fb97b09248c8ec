"""A plan: its steps, and the care that a run takes before and after its native loop."""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport uintptr_t

from accelrt._core.arguments cimport as_count
from accelrt._core.resource cimport HOST_RUNTIME, enter, is_open, leave, pass_gate
from accelrt._core.signals cimport Watch
from accelrt._core.status cimport CLOSED, check, refused, stash_exception
from accelrt._core.threads cimport atomic_load, atomic_store
from accelrt._io.file cimport File
from accelrt._io.queue cimport Queue
from accelrt.cublas._blas cimport Blas
from accelrt.cublas._linear cimport Linear
from accelrt.cuda._array cimport Array
from accelrt.cuda._call cimport Call
from accelrt.cuda._event cimport Event
from accelrt.cuda._graph cimport Graph, graph_updates
from accelrt.cuda._kernel cimport Kernel
from accelrt.cuda._stream cimport as_stream
from accelrt.cudnn._conv cimport Conv2d
from accelrt.cudnn._pool cimport Pool2d
from accelrt.cudnn._rnn cimport Rnn

from accelrt.errors import VendorError
import accelrt._core.precision  # inspect.signature finds a default only by its whole name

include "steps.pxi"
include "compute_steps.pxi"
include "order_steps.pxi"
include "transfer_steps.pxi"
include "array_steps.pxi"
include "lanes.pxi"
include "claims.pxi"


cdef inline bint is_arranged(PlanState* plan) noexcept nogil:
    return plan.arranged and not (plan.has_graphs and plan.graph_updates != atomic_load(&graph_updates))


cdef Status arrange_late(PyObject* plan) noexcept nogil:
    with gil:
        try:
            return (<Plan>plan).arrange()
        except BaseException as error:
            return stash_exception(error)


cdef Status plan_run(PlanState* plan, int64_t times, int64_t start) noexcept nogil:
    """The bare loop, for C callers: it looks for no signals and orders nothing outside the plan."""
    cdef Status status = enter_claimed(&plan.resource, &plan.claimant)
    if status < 0:
        return status
    if not is_arranged(plan):
        status = arrange_late(plan.owner)
    if status == 0:
        status = run_loop(&plan.loop, times, start, NULL)
    return leave_claimed(&plan.resource, &plan.claimant, status)


cdef object located(object error, Step step, int64_t iteration):
    where = f"in step {step.number} ({step.label}) of the plan, at iteration {iteration}"
    error.step, error.iteration = step.number, iteration
    if isinstance(error, VendorError):
        error.detail = f"{error.detail}, {where}" if error.detail else where
    elif isinstance(error, OSError) and error.strerror:
        error.strerror = f"{error.strerror}, {where}"
    elif isinstance(error, Exception) and len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}, {where}",)
    else:
        error.add_note(where)
    return error


@cython.final
cdef class Plan(Handle):
    """Plan()\n--\n
    Steps that are checked as they are added, and then run any number of times with the GIL released throughout.

    It holds all that they use. Offsets, sizes and strides are in bytes: iteration i uses offset + i * stride.
    A step that blocks first waits for the plan's enqueued work on the same memory.
    """

    def __init__(self):
        self.begin(&self.state.resource, HOST_RUNTIME, NULL, NULL)
        self.state.owner = <PyObject*>self
        self.own((Arrangement(),))

    cdef int release(self) except -1:
        cdef Status status
        with nogil:
            status = leave_claimed(&self.state.resource, &self.state.claimant, 0)
        return <int>check(status)

    cdef int add(self, Step step) except -1:
        check(enter_claimed(&self.state.resource, &self.state.claimant))
        try:
            steps = self.arrangement().steps
            step.number, self.state.arranged = len(steps), False
            steps.append(step)
        finally:
            self.release()
        return 0

    @cython.boundscheck(False)
    cdef Arrangement arrangement(self):
        cdef tuple holdings
        with cython.critical_section(self):
            holdings = self.holdings
        if holdings is None:
            check(refused(CLOSED))
        return <Arrangement>holdings[0]

    cdef int arrange(self) except -1:
        """The caller has claimed the plan, and entered it."""
        cdef Arrangement made = Arrangement()
        cdef Loop* loop = &self.state.loop
        cdef Step step
        made.steps, self.state.arranged = self.arrangement().steps, False
        self.state.graph_updates = atomic_load(&graph_updates)
        self.state.has_graphs = any([step.follow_updates() for step in made.steps])
        made.guarded, made.lanes = with_guards(made.steps), lanes_of(made.steps)
        made.claimants = list({<uintptr_t>step.claim: step for step in made.guarded if step.claim != NULL}.values())
        made.waiting = [step for step in made.guarded if step.needs_waiting()]
        self.own((made,))
        loop.steps, loop.step_count = PySequence_Fast_ITEMS(made.guarded), len(made.guarded)
        loop.claimants, loop.claimant_count = PySequence_Fast_ITEMS(made.claimants), len(made.claimants)
        self.state.arranged = True
        return 0

    def read(self, File file, buf, offset=0, stride=0, *, size=None, buf_offset=0, buf_stride=0):
        """Add file.read. A short read ends the run. With `buf_stride`, `size` is that stride by default."""
        self.add(file_step(file, buf, offset, stride, size, buf_offset, buf_stride, False))

    def write(self, File file, buf, offset=0, stride=0, *, size=None, buf_offset=0, buf_stride=0):
        """Add file.write."""
        self.add(file_step(file, buf, offset, stride, size, buf_offset, buf_stride, True))

    def read_rows(self, File file, out, offsets, stride=0):
        """Add file.read_rows. Iteration i adds i * stride to each offset. If they have two axes, it takes row i."""
        self.add(rows_step(file, out, offsets, stride, False))

    def write_rows(self, File file, x, offsets, stride=0):
        """Add file.write_rows."""
        self.add(rows_step(file, x, offsets, stride, True))

    def read_pages(self, Queue queue, paths, pools, pages, *, priority=0, bint direct=False):
        """Add queue.read_pages, and a wait for it. A file that is too short raises EOFError."""
        self.add(pages_step(queue, paths, pools, pages, priority, direct, False))

    def write_pages(
        self, Queue queue, paths, pools, pages, bint skip_existing=False,
        *, priority=0, bint direct=False, bint sync=False
    ):
        """Add queue.write_pages, and a wait for it."""
        cdef PagesStep step = pages_step(queue, paths, pools, pages, priority, direct, True)
        if not skip_existing:
            step.listed.require_distinct()
        step.options.skips_existing, step.options.sync = skip_existing, sync
        self.add(step)

    def copy(
        self, target, source, stream=None,
        *, size=None, target_offset=0, target_stride=0, source_offset=0, source_stride=0,
    ):
        """Add a copy between CUDA and host arrays, enqueued if there is a `stream`; or to or from a Neuron tensor.

        With offsets or strides it copies `size` bytes: by default, as many as both sides have for one iteration.
        """
        self.add(
            copy_step(target, source, stream, size, (target_offset, target_stride), (source_offset, source_stride))
        )

    def copy_async(self, target, source, stream):
        """Add cuda.copy_async. For offsets and strides, give `copy` a stream."""
        self.add(copy_step(target, source, as_stream(stream, 0), None, (0, 0), (0, 0)))

    def fill(self, Array x, value, stream):
        """Add x.fill_async."""
        self.add(fill_step(x, value, stream))

    def linear(self, Linear layer, x, out, residual=None):
        """Add layer.run."""
        self.add(call_step(layer.bind(x, out, residual)))

    def gemm(
        self, Blas blas, a, b, out, *, double alpha=1.0, double beta=0.0, bint transpose_a=False,
        bint transpose_b=False, math=accelrt._core.precision.Math.FP32,
    ):
        """Add blas.gemm."""
        call = blas.bind(a, b, out, alpha=alpha, beta=beta, transpose_a=transpose_a, transpose_b=transpose_b, math=math)
        self.add(call_step(call))

    def conv2d(self, Conv2d conv, x, out, residual=None):
        """Add conv.run."""
        self.add(call_step(conv.bind(x, out, residual)))

    def pool2d(self, Pool2d pool, x, out):
        """Add pool.run."""
        self.add(call_step(pool.bind(x, out)))

    def rnn(self, Rnn rnn, x, out, lengths=None, state=None, state_out=None):
        """Add rnn.run."""
        self.add(call_step(rnn.bind(x, out, lengths, state, state_out)))

    def launch(
        self, work, stream, /, *arguments, shared_memory=0, cluster=None, cooperative=False, programmatic=False
    ):
        """Add kernel.launch, as launch(kernel, stream, grid, block, ...), or graph.launch, as launch(graph, stream)."""
        if type(work) is Graph and not (arguments or shared_memory or cluster or cooperative or programmatic):
            self.add(graph_step(work, as_stream(stream, (<Graph>work).state.device)))
        elif type(work) is Kernel and len(arguments) >= 2:
            options = {"cluster": cluster, "cooperative": cooperative, "programmatic": programmatic}
            self.add(call_step(work.bind(stream, *arguments, shared_memory=shared_memory, **options)))
        else:
            raise TypeError("launch takes (kernel, stream, grid, block, *arguments) or (graph, stream)")

    def execute(self, call):
        """Add call.execute, for what any bind() has given. While the plan runs, a Neuron call is its alone."""
        if type(call) not in (Call, NeuronCall):
            raise TypeError(f"call must be what a bind() gives, not {type(call).__name__}")
        self.add(call_step(call) if type(call) is Call else neuron_step(call))

    def record(self, Event event, stream):
        """Add event.record."""
        self.add(record_step(event, as_stream(stream, event.device)))

    def wait(self, stream, Event event):
        """Add stream.wait, which orders the stream and does not block."""
        self.add(wait_step(as_stream(stream, event.device), event))

    def synchronize(self, awaited):
        """Add a blocking wait for a stream or an event."""
        self.add(synchronize_step(awaited))

    cdef Status run_claimed(self, int64_t times, int64_t start) except -1:
        cdef Loop* loop = &self.state.loop
        cdef Watch watch = Watch(0)
        cdef Step step
        cdef Lane lane
        cdef Status status
        if not is_arranged(&self.state):
            check(enter(&self.state.resource))
            try:
                self.arrange()
            finally:
                with nogil:
                    leave(&self.state.resource, 0)
        cdef Arrangement arrangement = self.arrangement()
        arrangement.require_in_place()
        for step in arrangement.waiting:
            step.before_run()
        for lane in arrangement.lanes:
            if lane.bundle.is_foreign:
                lane.order_foreign(True)
        with nogil:
            status = run_loop(loop, times, start, &watch)
        self.stopped_step = (<Step>loop.last_step).number + 1 if status >= 0 and loop.last_step != NULL else 0
        try:
            if status < 0 and loop.last_step != NULL:
                step = <Step>loop.last_step
                raise located(step.failure(status), step, loop.last_iteration)
            return check(status)
        finally:
            end_run(arrangement)

    def run(self, times=1, start=0):
        """Run iterations `start` to `start + times - 1`, and return how many were whole.

        The end of a file stops it early and sets `tail_bytes`. A failure is raised as the method would raise
        it, with `step` and `iteration` attributes. Enqueued work may still be running on return.
        """
        cdef int64_t count = as_count(times, "times"), first = as_count(start, "start")
        if not is_open(&self.state.resource):
            check(refused(CLOSED))
        check(pass_gate(self.state.resource.gate) or claim(&self.state.resource, &self.state.claimant, False))
        try:
            return self.run_claimed(count, first)
        finally:
            atomic_store(&self.state.claimant, 0)

    @property
    def stopped_at(self):
        """If the last run reached the end of a file, the number of that step, from 0; otherwise None."""
        return self.stopped_step - 1 if self.stopped_step else None

    @property
    def tail_bytes(self):
        """How many bytes the short read brought, if one ended the last run; otherwise 0."""
        return self.state.loop.tail_bytes

    def __len__(self):
        return len(self.arrangement().steps)
