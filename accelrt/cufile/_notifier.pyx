"""The one thread that takes the GIL for finished jobs, to complete their futures; and the wait for them at exit.

It is a native thread, so it can start in a signal handler, late in a shutdown, or under gevent.
"""

from libc.stdint cimport int64_t
from posix.unistd cimport usleep

from accelrt._core.signals cimport Watch
from accelrt._core.status cimport Status, check
from accelrt._core.threads cimport (
    atomic_load,
    pthread_atfork,
    pthread_cond_init,
    pthread_cond_signal,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_join,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
    pthread_self,
    pthread_t,
)
from accelrt._core.workers cimport start_thread
from accelrt.cufile._scheduler cimport is_inherited, wait_job

import atexit
import os
import threading

from accelrt.errors import Error, ForkError


cdef extern from "Python.h":
    int PyErr_CheckSignals() except -1

cdef pthread_mutex_t mutex  # its holder never needs the GIL
cdef pthread_cond_t posted
cdef Noticed* first
cdef Noticed* last
cdef pthread_t thread
cdef bint started, stopping
cdef bint exiting = False

unnoticed = set()
cdef list inherited = []  # in a forked child: never to be completed, nor freed


cdef void reset() noexcept nogil:
    global first, last, started, stopping
    pthread_mutex_init(&mutex, NULL)
    pthread_cond_init(&posted, NULL)
    first = last = NULL
    started = stopping = False


cdef void notice(Job* job) noexcept nogil:
    global first, last
    cdef Noticed* noticed = <Noticed*>job
    noticed.later = NULL
    pthread_mutex_lock(&mutex)
    if first == NULL:
        first = noticed
        pthread_cond_signal(&posted)
    else:
        last.later = noticed
    last = noticed
    pthread_mutex_unlock(&mutex)


cdef Noticed* next_notices() noexcept nogil:
    """NULL when the thread is to stop."""
    global first
    cdef Noticed* notices
    pthread_mutex_lock(&mutex)
    while first == NULL and not stopping:
        pthread_cond_wait(&posted, &mutex)
    notices, first = first, NULL
    pthread_mutex_unlock(&mutex)
    return notices


cdef bint is_started() noexcept nogil:
    pthread_mutex_lock(&mutex)
    cdef bint answer = started
    pthread_mutex_unlock(&mutex)
    return answer


cdef bint on_notifier() noexcept nogil:
    return is_started() and thread == pthread_self()


cdef void complete(object owner) noexcept:
    try:
        owner.complete()
    finally:
        unnoticed.discard(owner)


cdef void* serve(void* unused) noexcept with gil:
    cdef Noticed* notices
    cdef PyObject* owner
    while on_notifier():  # not so in the child of a callback that forks
        with nogil:
            notices = next_notices()
        if notices == NULL:
            break
        while notices != NULL:
            owner, notices = notices.owner, notices.later
            complete(<object>owner)
    return NULL


cdef object no_thread(str what):
    return Error(f"the {what} was not submitted: the system refused to start a thread for it")


cdef bint await_job(Job* job, object timeout, str what) except -1:
    """Whether it is done, within that many seconds."""
    cdef int64_t microseconds = -1 if timeout is None else <int64_t>min(max(timeout, 0) * 1e6, 1e17)
    cdef Watch watch = Watch(0)
    cdef Status status
    if atomic_load(&job.done):
        return True
    if is_inherited(job):
        raise ForkError(f"the {what} was submitted before this process was forked, and ends only in the parent")
    if microseconds == 0:
        return False
    with nogil:
        status = wait_job(job, microseconds, &watch)
    return check(status) == 1


cdef bint start_notifier() except -1:
    """False once the interpreter has waited for the last time, after which a caller must wait for its own job."""
    global started
    cdef Status status = 0
    if exiting:
        return False
    if not is_started():
        with nogil:
            pthread_mutex_lock(&mutex)
            if not started:
                status = start_thread(&thread, serve, NULL, 0)
                started = status == 0
            pthread_mutex_unlock(&mutex)
        if status < 0:
            raise no_thread("work")
    return True


def await_all():
    """Wait for the jobs that have been submitted so far, and for their futures' callbacks."""
    cdef list owners = list(unnoticed)
    while owners:
        owner = owners.pop()
        owner.wait(None)
        while owner in unnoticed and not on_notifier():
            with nogil:
                usleep(100)
            PyErr_CheckSignals()


def _finish():
    global exiting, stopping, started
    exiting = True
    while unnoticed:
        await_all()
    if is_started():
        with nogil:
            pthread_mutex_lock(&mutex)
            stopping = True
            pthread_cond_signal(&posted)
            pthread_mutex_unlock(&mutex)
            pthread_join(thread, NULL)
        started = False


def _forget_parent():
    inherited.extend(unnoticed)
    unnoticed.clear()


reset()
pthread_atfork(NULL, NULL, reset)
os.register_at_fork(after_in_child=_forget_parent)
atexit.register(_finish)
try:
    threading._register_atexit(await_all)  # the only one that a child of multiprocessing runs
except RuntimeError:  # too late for that; and in an atexit handler, for the other as well
    exiting = threading.current_thread() is threading.main_thread()
