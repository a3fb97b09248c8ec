"""Choose a scheduler's engine, and say why."""

from libc.errno cimport ENOMEM, ENOSYS, EPERM

from accelrt._core.arguments cimport as_count
from accelrt._core.status cimport Status, check, exception_for
from accelrt._io.engines.io_uring cimport io_uring_engine, ring_probe
from accelrt._io.scheduler cimport DEFAULT_DEPTH, DEPTH_LIMIT, open_scheduler
from accelrt._io.state cimport RingEngine

import logging
import os

from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Unsupported

cdef tuple ENGINES = ("auto", "io_uring", "threads")
cdef dict USUAL_CAUSES = {
    EPERM: "a seccomp filter, as Docker's by default, or kernel.io_uring_disabled forbids it",
    ENOSYS: "the kernel is older than 5.6, or a sandbox hides it",
    ENOMEM: "before Linux 5.12 a ring counts against `ulimit -l`, so raise that or lower the depth",
}

cdef Scheduler the_default
cdef str default_reason = None
default_scheduler = &the_default


cdef str obstacle(int depth):
    """Why io_uring cannot be used, or None."""
    cdef Status status
    with nogil:
        status = ring_probe(depth)
    if status == 0:
        return None
    error = exception_for(status)
    return f"io_uring cannot be used ({error.strerror}): {USUAL_CAUSES.get(error.errno, 'the kernel refused a ring')}"


cdef str open_engine(Scheduler* scheduler, object depth, object engine):
    """Returns the reason for the engine."""
    cdef str source = "engine"
    if engine == "auto" and os.environ.get("ACCELRT_IO_ENGINE", "").strip():
        source, engine = "ACCELRT_IO_ENGINE", os.environ["ACCELRT_IO_ENGINE"].strip().lower()
    if engine not in ENGINES:
        raise ValueError(f"{source} must be one of {', '.join(ENGINES)}, not {engine!r}")
    if depth is not None and not 1 <= as_count(depth, "depth") <= DEPTH_LIMIT:
        raise ValueError(f"depth must be from 1 to {DEPTH_LIMIT}, not {depth}")
    cdef int slots = DEFAULT_DEPTH if depth is None else depth
    cdef str problem = obstacle(slots) if engine != "threads" else None
    if problem and engine == "io_uring":
        raise Unsupported(f"{source} is io_uring, but {problem}")
    if problem:
        logging.getLogger("accelrt").info("file I/O runs on threads, since %s", problem)
    cdef const RingEngine* ring = &io_uring_engine if engine != "threads" and not problem else NULL
    cdef Status status
    with nogil:
        status = open_scheduler(scheduler, slots, ring)
    check(status)
    if engine != "auto":
        return f"{source}={engine!r} was asked for"
    return problem or "io_uring works in this process"


cdef str open_default_scheduler():
    global default_reason
    if default_reason is None:
        with setup_lock():
            if default_reason is None:
                default_reason = open_engine(default_scheduler, None, "auto")
    return default_reason
