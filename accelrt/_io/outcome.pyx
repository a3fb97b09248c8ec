"""What a future knows of its job, and the wait for all of them at exit.

Whichever thread first sees the job done settles the future. That runs no line of Python and takes no lock, so an
interrupt comes before it or after it. Waiters and callbacks are Python's code, and so are left to a notifier.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from posix.unistd cimport usleep

from accelrt._core.signals cimport Watch
from accelrt._core.status cimport check, exception_for
from accelrt._core.threads cimport Py_IsFinalizing, atomic_load, atomic_store, pthread_self
from accelrt._io.scheduler cimport abort_job, accept_job, is_inherited, submit_job, wait_job
from accelrt._io.state cimport Job

import atexit
import logging
import os
import sys
import threading
import time
from concurrent.futures import CancelledError, _base

from accelrt.errors import Error, ForkError

include "notifier.pxi"

cdef set unnoticed = set()
cdef list inherited = []  # in a forked child: never to be completed, nor freed
cdef bint exiting = False


cdef class Submitted:
    cdef object result(self):
        """Of the job, which is done: a value, or the exception itself. It changes nothing, and may be called again."""
        raise NotImplementedError

    cdef Status let_go(self) noexcept:
        """Of all that it holds. Calling it again does nothing."""
        return 0

    cdef object closing_error(self, Status status):
        return exception_for(status)

    cdef Status start(self) noexcept:
        return submit_job(&self.noticed.job, False)  # with the GIL, which a notifier would take between two submits

    cdef bint stop(self, bint only_unstarted) noexcept:
        """Start no more of it. Whether that changed anything."""
        with nogil:
            return abort_job(&self.noticed.job, only_unstarted)


cdef bint threads_are_greenlets() except -1:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and monkey.is_module_patched("threading")


cdef int pause() except -1:
    with nogil:
        usleep(50)
    return PyErr_CheckSignals()


cdef bint await_job(Job* job, object timeout) except -1:
    """Whether it is done, within that many seconds."""
    cdef int64_t microseconds = -1 if timeout is None else <int64_t>min(max(timeout, 0) * 1e6, 1e17)
    cdef Watch watch = Watch(0)
    cdef Status status
    if atomic_load(&job.done):
        return True
    if is_inherited(job):
        raise ForkError("the work was submitted before this process was forked, and ends only in the parent")
    if microseconds == 0:
        return False
    if threads_are_greenlets() and not on_notifier():
        end, nap = time.monotonic() + (float("inf") if timeout is None else timeout), 1e-4
        while not await_job(job, 0) and time.monotonic() < end:
            time.sleep(nap := min(2 * nap, 5e-3))
        return await_job(job, 0)
    with nogil:
        status = wait_job(job, microseconds, &watch)
    return check(status) == 1


cdef class Outcome:
    cdef str state(self):
        if self.stage != SETTLED:
            return _base.PENDING
        return _base.CANCELLED_AND_NOTIFIED if self.is_cancelled else _base.FINISHED

    cdef bint wait(self, object timeout) except -1:
        """Whether it has an outcome, within that many seconds."""
        cdef Submitted work
        with cython.critical_section(self):
            work = None if self.stage == SETTLED else self.work
        if work is not None:
            if not await_job(&work.noticed.job, timeout):
                return False
            self.decide(work)
        return True

    cdef int conclude(self, object result) except -1:
        """The first thread to get here lets go of what the job held."""
        cdef Submitted work
        with cython.critical_section(self):
            if self.stage != RUNNING:
                return 0
            work, self.stage, self.releaser = self.work, LETTING_GO, pthread_self()
            self.value, self.error = (None, result) if isinstance(result, BaseException) else (result, None)
        cdef Status closing = work.let_go()
        with cython.critical_section(self):
            self.closing, self.stage = closing, max(self.stage, LET_GO)
        return 0

    cdef int decide(self, Submitted work) except -1:
        """If making an exception is interrupted, nothing has changed, and the next caller starts there again."""
        if self.stage == RUNNING:
            self.conclude(work.result())
        while self.stage == LETTING_GO and self.releaser != pthread_self() and not is_inherited(&work.noticed.job):
            expect_delay()
            pause()
        error = work.closing_error(self.closing) if self.closing < 0 else None
        with cython.critical_section(self):
            if self.stage != SETTLED:
                self.error = self.error or error
                self.is_cancelled, self.stage = isinstance(self.error, CancelledError), SETTLED
        return 0

    cdef int settle(self) except -1:
        """For a notifier, on which a failure cannot be a signal handler's."""
        try:
            self.wait(0)
        except Exception as failure:
            self.conclude(failure)
            self.closing = 0
            self.wait(0)
        return 0

    cdef int tell(self, object waiter) except -1:
        if self.is_cancelled:
            waiter.add_cancelled(self)
        elif self.error is not None:
            waiter.add_exception(self)
        else:
            waiter.add_result(self)
        return 0

    cdef int call_back(self) except -1:
        cdef list callbacks
        with cython.critical_section(self):
            if self.stage != SETTLED or self.cancellers or not self.callbacks:
                return 0
            callbacks, self.callbacks = self.callbacks, None
        expect_delay()
        interruption = None
        for callback in callbacks:
            try:
                call_one(callback, self)
            except BaseException as error:
                interruption = error
        if interruption is not None:
            raise interruption
        return 0

    cdef int stop(self, bint only_unstarted) except -1:
        """As with the base class, the callbacks of what is cancelled have run by the time it returns."""
        cdef Submitted work
        with cython.critical_section(self):
            work, self.cancellers = self.work, self.cancellers + 1
        try:
            if work is not None and (work.stop(only_unstarted) or not only_unstarted):
                self.wait(None)
        finally:
            with cython.critical_section(self):
                self.cancellers -= 1
            self.call_back()
        return 0

    cdef int join(self) except -1:
        """Wait for its callbacks too. A waiter is not waited for, since an interrupt may have left that locked."""
        self.wait(None)
        while not on_notifier() and self in unnoticed and (self.callbacks or not self.telling):
            pause()
        return 0

    @property
    def _state(self):
        """concurrent.futures.wait needs it to stand still while it has `_condition`: see Watcher."""
        with cython.critical_section(self):
            view = self.views.get(pthread_self()) if self.views else None
            return view[-1] if view else self.state()

    @property
    def _result(self):
        return self.value

    @property
    def _exception(self):
        return None if self.is_cancelled else self.error

    @property
    def _condition(self):
        return Watcher(self)

    @property
    def _waiters(self):
        return Watcher(self)

    def done(self):
        """Whether it has finished, or been cancelled."""
        return self.wait(0)

    def cancelled(self):
        """Whether it has been cancelled, or aborted before it finished."""
        return self.stage == SETTLED and self.is_cancelled

    def running(self):
        """Whether some of it has started, and it is not done."""
        cdef Submitted work
        with cython.critical_section(self):
            work = self.work
        return not self.wait(0) and bool(atomic_load(&work.noticed.job.started))

    def result(self, timeout=None):
        """The byte count of the request, or the list of them. A failure has `results`, one for each request."""
        if not self.wait(timeout):
            raise TimeoutError
        if self.error is not None:
            raise self.exception()
        return self.value

    def exception(self, timeout=None):
        """The first request's failure, or None."""
        if not self.wait(timeout):
            raise TimeoutError
        if self.is_cancelled:
            cancellation = CancelledError(*self.error.args)  # a new one, which can keep no frame alive in the future
            cancellation.results = getattr(self.error, "results", None) or [CancelledError(*self.error.args)]
            raise cancellation
        self.is_seen = True
        return self.error

    def add_done_callback(self, fn):
        """Have `fn` called with the future once it is done; or at once, if it is."""
        cdef list callbacks = [fn]
        with cython.critical_section(self):
            if self.stage != SETTLED and self.callbacks is not None:
                self.callbacks.append(fn)
                return
            if self.stage != SETTLED:
                self.callbacks = callbacks
                return
        call_one(fn, self)

    def cancel(self):
        """Cancel it, and let go of its buffers, unless some of it has started."""
        self.stop(True)
        return self.cancelled()

    def abort(self):
        """Start no more of it, and return once nothing touches its buffers. Unless it has finished, it is cancelled."""
        self.stop(False)

    def _abandon(self):
        """abort(), for a clean-up: no signal ends its wait, and a forked child has nothing to wait for."""
        cdef Submitted work
        with cython.critical_section(self):
            work, self.is_seen = self.work, True
        if work is not None and not is_inherited(&work.noticed.job):
            work.stop(False)
            with nogil:
                wait_job(&work.noticed.job, -1, NULL)
            self.wait(0)

    def __del__(self):
        if self.error is not None and not (self.is_seen or self.is_cancelled or Py_IsFinalizing()):
            logging.getLogger("accelrt").error("a future failed, and nobody asked why: %s", str(self.error))


cdef int call_one(object callback, Outcome future) except -1:
    try:
        callback(future)
    except Exception:
        _base.LOGGER.exception("exception calling callback for %r", future)
    return 0


@cython.final
@cython.internal
cdef class Watcher:
    """What wait() and as_completed() take for a future's lock and for its list of waiters.

    A real lock could be left held by an interrupt. So a thread that has this one sees the state as it found it, and
    tells its own waiter if the future was settled meanwhile.
    """

    cdef Outcome future

    def __cinit__(self, Outcome future):
        self.future = future

    def acquire(self):
        cdef dict views = {}
        cdef list view = []
        cdef Outcome future = self.future
        with cython.critical_section(future):
            future.views = future.views or views
            future.views.setdefault(pthread_self(), view).append(future.state())

    def release(self):
        cdef Outcome future = self.future
        with cython.critical_section(future):
            future.views[pthread_self()].pop()

    def __enter__(self):
        self.acquire()

    def __exit__(self, *exception):
        self.release()

    def append(self, waiter):
        cdef list waiters = []
        cdef Outcome future = self.future
        if future._state != _base.PENDING:
            return
        if threads_are_greenlets():
            sys.modules["gevent"].spawn(self.keep_hub_running)
        with cython.critical_section(future):
            if future.stage != SETTLED:
                future.waiters = future.waiters or waiters
                future.waiters.append(waiter)
                return
        future.tell(waiter)

    def remove(self, waiter):
        cdef Outcome future = self.future
        with cython.critical_section(future):
            if future.waiters is not None:
                future.waiters = [other for other in future.waiters if other is not waiter]

    def keep_hub_running(self):
        """gevent knows nothing of native threads, so it would take concurrent.futures.wait() for a deadlock."""
        while self.future in unnoticed:
            time.sleep(1e-3)


cdef void on_noticed(void* owner) noexcept:
    cdef Outcome future = <Outcome>owner
    try:
        future.settle()
        with cython.critical_section(future):
            _work, waiters, future.work, future.waiters = future.work, future.waiters, None, None
        _work = None
        if waiters:
            expect_delay()
            future.telling = True
            for waiter in waiters:
                future.tell(waiter)
            future.telling = False
        future.call_back()
    finally:
        unnoticed.discard(future)


cdef Outcome finished(Outcome future, Submitted work):
    """Settle a new future by a job that is done."""
    future.work = work
    try:
        future.decide(work)
    finally:
        work.let_go()
        future.work = None
    return future


cdef Outcome submit_work(Outcome future, Submitted work, Scheduler* scheduler, str what):
    """Start a job that has been made ready. If this fails, none of it is carried out, and the work has let go."""
    cdef Job* job = &work.noticed.job
    cdef Status status = 0
    accept_job(scheduler, job, False)
    future.work, future.queue = work, <void*>work.queue
    if not exiting:  # after which the interpreter will not wait for it
        job.on_done, work.noticed.handle, work.noticed.owner = notice, on_noticed, <void*>future
        unnoticed.add(future)
        status = start_notifier()
    if (status or work.start()) < 0:
        error = Error(f"the {what} was not submitted: the system refused to start a thread for it")
        future.conclude(error)
        atomic_store(&job.done, True)  # for another thread that is waiting for all jobs
        future.decide(work)
        future.work, future.is_seen = None, True
        unnoticed.discard(future)
        raise error
    if job.on_done == NULL:
        with nogil:
            wait_job(job, -1, NULL)
        return finished(future, work)
    return future


cdef int await_queue(object queue) except -1:
    cdef Outcome future
    for future in list(unnoticed):
        if future.queue == <void*>queue:
            future.join()
    return 0


def await_all():
    """Wait for the jobs that have been submitted so far, and for their futures' callbacks."""
    cdef list futures = list(unnoticed)
    while futures:
        (<Outcome>futures.pop()).join()


def _finish():
    global exiting
    exiting = True
    await_all()
    stop_notifier()


def _forget_parent():
    inherited.extend(unnoticed)
    unnoticed.clear()


os.register_at_fork(after_in_child=_forget_parent)
atexit.register(_finish)
try:
    threading._register_atexit(await_all)  # the only one that a child of multiprocessing runs
except RuntimeError:  # too late for that; and in an atexit handler, for the other as well
    exiting = threading.current_thread() is threading.main_thread()
