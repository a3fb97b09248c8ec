"""Turn a step's status into the exception that it stands for."""

from libc.errno cimport EEXIST
from libc.stdint cimport uint64_t

from accelrt._core.threads cimport atomic_add

import os

from accelrt import errors
from accelrt._core.libraries import LIBRARIES

cdef dict REFUSALS = {
    CLOSED: (errors.Closed, "the object is closed, or one that it depends on is"),
    FORKED: (
        errors.ForkError,
        "the runtime was initialised before this process was forked, and cannot be used in the child; "
        "start workers with the 'spawn' method, or fork before first use",
    ),
    EXITING: (errors.Closed, "the interpreter has exited"),
    LOCK_REENTERED: (errors.Busy, "this thread already holds the object's lock: leave the lock() block first"),
    LOCK_NOT_HELD: (errors.Error, "this thread does not hold the object's lock"),
    CONTEXT_NOT_PUSHED: (errors.Error, "the context is not the one that this thread pushed last"),
    NEGATIVE_ARGUMENT: (ValueError, "a size, offset or dimension is negative"),
    OUT_OF_RANGE: (OverflowError, "a size, offset or dimension is too large"),
    NO_SUCH_DEVICE: (ValueError, "the device does not exist, or is not the stream's"),
    UNKNOWN_MATH: (ValueError, "math must be Math.FP32 or Math.TF32"),
    NULL_POINTER: (ValueError, "a pointer is NULL"),
    OUT_OF_MEMORY: (MemoryError, "out of host memory"),
    CAPTURING: (errors.Busy, "the stream is capturing a graph, so nothing can wait for it: do that outside"),
    RUNNING: (errors.Busy, "it is already running, and runs once at a time: wait for it, or make one for each thread"),
    OUT_OF_BOUNDS: (ValueError, "the offset and size reach past the end of the array"),
    BAD_LEADING_DIMENSION: (ValueError, "a leading dimension is smaller than the row that it holds"),
    BAD_LAUNCH: (ValueError, "grid, block or shared memory is outside the kernel's limits"),
    BAD_LENGTHS: (ValueError, "lengths must be from 1 to the number of steps, and full for a persistent algorithm"),
    NOT_CAPTURED: (errors.Error, "the graph has no finished capture: launch it after its `with` block"),
    MISALIGNED: (ValueError, "an array's address is not aligned: to its elements, or for float8 to 16 bytes"),
    LAUNCH_IN_CAPTURE: (errors.Busy, "a graph cannot be launched on a stream that is capturing another"),
    CAPTURED_EVENT: (
        errors.Error,
        "the event was last recorded in a graph's capture, and marks nothing outside it: "
        "record it again, before or after graph.launch",
    ),
    BAD_REQUEST: (ValueError, "a struct_size is not its struct's size, or a flag or an item size is not allowed"),
    ACROSS_CAPTURES: (
        errors.Busy,
        "the work depends on a stream that is capturing a graph, and cannot join it, since its own stream is the "
        "default one or is in another capture: enqueue it, or bind it, on the capturing stream or on a cuda.Stream",
    ),
    SHORT_COUNT: (EOFError, "the count is not the one that was expected, as after a short read"),
    BAD_CLUSTER: (
        ValueError,
        "cluster must have 1 to 16 blocks, must divide the grid along each axis, "
        "and must be the one that the kernel was compiled for",
    ),
    NEEDS_HOPPER: (errors.Unsupported, "clusters and programmatic launches need compute capability 9.0 or later"),
    NOT_AS_COMPILED: (
        ValueError,
        "the block, the shared memory, the scratch memory or an argument is not what Triton compiled the kernel for",
    ),
    BAD_TENSOR_MAP: (
        ValueError,
        "the tensor or its box is outside the limits of a tensor map: cuda.tensor_map names the limit, given the same",
    ),
    OUT_OVERLAPS: (ValueError, "the matrices of out overlap one another: stride_out is too small"),
    TOO_MANY_ROWS: (ValueError, "the layer is prepared for fewer rows than that"),
    GRAPH_UPDATED: (errors.Busy, "the graph was updated while the plan was running: run the plan again"),
    NO_ALGORITHM: (errors.Unsupported, "cuBLASLt has no algorithm for this layer with that number of rows"),
    BAD_DTYPE: (TypeError, "the operation does not take those dtypes"),
    NOT_TIMED: (ValueError, "both events must be created with timing=True, and on one device"),
    NOT_SUBMITTABLE: (TypeError, "only a Neuron call is submitted: executing any other only enqueues it"),
    ROWS_OVERLAP: (ValueError, "two rows overlap in the file, so one would be lost"),
    NO_SUCH_PAGE: (IndexError, "a page's number is negative, or past the end of one of the pools"),
    PAGE_TWICE: (ValueError, "a page would be read into twice, so one of its contents would be lost"),
    NO_SUCH_VARIABLE: (ValueError, "the module has no variable of that name"),
}

cdef enum:
    KEPT_LIMIT = 64

# Exceptions that a nogil step met on a rare path through Python, by ticket.
cdef dict kept = {}
cdef uint64_t tickets = 0


def status_name(str library, int code):
    """The vendor's name for a status code."""
    from accelrt._core._tables import ENUMS

    for name, value in ENUMS[LIBRARIES[library].status_type].items():
        if value == code:
            return name
    return "an unknown status"


cdef object vendor_error(int slot, int code):
    from accelrt._core._tables import SYMBOLS
    from accelrt._core.loader import loaded

    library, function, _ = SYMBOLS[slot]
    detail = loaded[library]._explain(code) if library in loaded else ""
    if library == "cufile" and code >> 16 > 0:
        detail = f"the driver reported {status_name('cuda', code >> 16)} ({code >> 16})"
        code &= 0xFFFF
    elif library == "cuda" and status_name(library, code) == "CUDA_ERROR_STUB_LIBRARY":
        detail = (
            f"{loaded['cuda'].path} is the toolkit's link stub, not a driver; "
            "take its folder off LD_LIBRARY_PATH, or install the NVIDIA driver"
        )
    elif library == "cuda" and status_name(library, code) == "CUDA_ERROR_STREAM_CAPTURE_UNJOINED":
        detail = "a second stream joined the capture: make the capturing stream wait for it before the capture ends"
    elif library == "nrt" and status_name(library, code) == "NRT_EXEC_COMPLETED_WITH_NUM_ERR":
        return errors.NumericalError(function, code, status_name(library, code), "the run finished and made a NaN")
    return getattr(errors, LIBRARIES[library].error)(function, code, status_name(library, code), detail)


cdef object unsupported(int slot):
    from accelrt._core._tables import SYMBOLS

    library, function, _ = SYMBOLS[slot]
    return errors.Unsupported(f"the {library} library in use has no {function}; another release is needed")


cdef object refusal(int reason):
    if reason in (NOT_READABLE, NOT_WRITABLE):
        from io import UnsupportedOperation

        return UnsupportedOperation(f"the file is not open for {'reading' if reason == NOT_READABLE else 'writing'}")
    if reason == LEAVES_HOLE:
        return FileExistsError(
            EEXIST,
            "writes by path make a new file, and these would leave a hole where the old one has bytes, so it was kept; "
            "pass a cufile.File to change a part of it, or replace=True to drop those bytes",
        )
    if reason == ABORTED:
        from concurrent.futures import CancelledError

        return CancelledError("the transfer was cancelled or aborted")
    error_type, message = REFUSALS[reason]
    return error_type(message)


cdef object exception_for(Status status):
    cdef int64_t kind = (-status) >> 48
    cdef int slot = ((-status) >> 32) & 0xFFFF
    cdef int code = <int><uint32_t>(-status)
    if kind == VENDOR:
        return vendor_error(slot, code)
    if kind == SYSTEM:
        return OSError(code, os.strerror(code))
    if kind == UNSUPPORTED:
        return unsupported(slot)
    if kind == REFUSED:
        return refusal(code)
    if kind == RAISED:
        return kept.pop(code, None) or errors.Error("the step failed, and its exception was raised or dropped earlier")
    return ValueError(f"{status} is not an accelrt status")


cdef Status raise_status(Status status) except -1:
    raise exception_for(status)


cdef Status stash_exception(object error) noexcept:
    cdef int ticket = atomic_add(&tickets, 1) & 0x7FFFFFFF
    kept[ticket] = error
    kept.pop(ticket - KEPT_LIMIT, None)
    return failure(RAISED, 0, ticket)
