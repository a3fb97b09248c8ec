"""The simulated driver's captures and graphs. What needs no `simulator` holds for a real driver too."""

import threading
from contextlib import nullcontext
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from functools import partial

import pytest
import support
from support.driver import (
    ACTIVE,
    CAPTURED_EVENT,
    GLOBAL,
    IMPLICIT,
    INVALID,
    INVALIDATED,
    ISOLATION,
    LEGACY,
    MERGE,
    NOT_CAPTURING,
    PER_THREAD,
    RELAXED,
    THREAD_LOCAL,
    UNJOINED,
    UNMATCHED,
    UNSUPPORTED,
    WRONG_THREAD,
    HostFunction,
    library,
    ok,
    violation,
)

FORBIDDEN = "not allowed during a capture"


def finished_event(driver):
    ok(driver.cuEventSynchronize(event := driver.record(driver.stream())))
    return event


def making(driver, create, destroy, *arguments):
    def call():
        status = create(byref(made := c_void_p()), *arguments)
        if not status:
            driver.owned.append((made, destroy))
        return status

    return call


# Each prepares a call, outside the capture.
UNSAFE_CALLS = {
    "cuMemAlloc": lambda d: making(d, d.cuMemAlloc_v2, d.cuMemFree_v2, c_size_t(64)),
    "cuMemHostAlloc": lambda d: making(d, d.cuMemHostAlloc, d.cuMemFreeHost, c_size_t(64), 0),
    "cuMemFree": lambda d: partial(d.destroy, d.memory()),
    "cuMemFreeHost": lambda d: partial(d.destroy, d.pinned()),
    "cuModuleUnload": lambda d: partial(d.destroy, d.module()),
    "cuStreamSynchronize": lambda d: partial(d.cuStreamSynchronize, d.stream()),
    "cuStreamQuery": lambda d: partial(d.cuStreamQuery, d.stream()),
    "cuEventSynchronize": lambda d: partial(d.cuEventSynchronize, finished_event(d)),
    "cuEventQuery": lambda d: partial(d.cuEventQuery, finished_event(d)),
}


@pytest.mark.parametrize("name", UNSAFE_CALLS)
@pytest.mark.parametrize(
    ("capture_mode", "thread", "thread_mode", "allowed"),
    [
        (GLOBAL, "same", GLOBAL, False),
        (GLOBAL, "same", THREAD_LOCAL, False),
        (GLOBAL, "same", RELAXED, True),
        (GLOBAL, "other", GLOBAL, False),
        (GLOBAL, "other", THREAD_LOCAL, True),
        (GLOBAL, "other", RELAXED, True),
        (THREAD_LOCAL, "same", GLOBAL, False),
        (THREAD_LOCAL, "other", GLOBAL, True),
        (RELAXED, "same", GLOBAL, True),
    ],
)
def test_unsafe_calls(driver, name, capture_mode, thread, thread_mode, allowed):
    call = partial(driver.in_mode, thread_mode, UNSAFE_CALLS[name](driver))
    stream = driver.begin(driver.stream(), capture_mode)
    with nullcontext() if allowed else violation(FORBIDDEN):
        status = call() if thread == "same" else driver.on_new_thread(call)
    assert (status, driver.end(stream)) == ((0, 0) if allowed else (UNSUPPORTED, INVALIDATED))


def test_a_module_may_be_loaded_in_any_capture(driver):
    stream = driver.begin(driver.stream(), GLOBAL)
    ok(making(driver, driver.cuModuleLoadData, driver.cuModuleUnload, support.AXPY_PTX.encode())())
    ok(driver.end(stream))


def test_the_relaxed_mode_excuses_destroying_a_cudnn_handle(driver):
    destroy = partial(driver.destroy, driver.dnn())
    stream = driver.begin(driver.stream(), GLOBAL)
    ok(driver.in_mode(RELAXED, destroy))
    ok(driver.end(stream))


@pytest.mark.parametrize("name", ["cuCtxSynchronize", "blas"])
def test_a_wait_for_the_device_breaks_even_a_relaxed_capture(driver, name):
    call = driver.cuCtxSynchronize if name == "cuCtxSynchronize" else partial(driver.destroy, driver.blas())
    stream = driver.begin(driver.stream())
    with violation("waits for the whole device"):
        driver.on_new_thread(partial(driver.in_mode, RELAXED, call))
    assert driver.end(stream) == INVALIDATED


def test_only_a_relaxed_capture_may_end_on_another_thread(driver):
    stream = driver.stream()
    ok(driver.on_new_thread(partial(driver.end, driver.begin(stream))))
    with violation("another thread began"):
        assert driver.on_new_thread(partial(driver.end, driver.begin(stream, THREAD_LOCAL))) == WRONG_THREAD
    assert driver.capture_status(stream) == NOT_CAPTURING


def test_what_a_capturing_stream_refuses(driver):
    stream, x = driver.stream(), driver.memory()
    launch = partial(driver.cuGraphLaunch, driver.executable(driver.begin(stream)))
    for call in (driver.cuStreamSynchronize, driver.cuStreamQuery, launch):
        with violation(FORBIDDEN):
            assert call(driver.begin(stream)) == UNSUPPORTED
        assert driver.capture_status(stream) == INVALID
        assert driver.fill(x, stream) == driver.end(stream) == INVALIDATED


@pytest.mark.parametrize("use", [0, 1, 2], ids=["query", "synchronize", "time"])
def test_the_host_cannot_use_a_captured_event(driver, use):
    stream, before = driver.stream(), finished_event(driver)
    call = (
        driver.cuEventQuery,
        driver.cuEventSynchronize,
        partial(driver.cuEventElapsedTime, byref(c_float()), before),
    )
    event = driver.record(driver.begin(stream))
    with violation("the event was recorded in it"):
        assert call[use](event) == CAPTURED_EVENT
    assert driver.end(stream) == INVALIDATED

    ok(driver.cuEventRecord(event, driver.begin(stream)))
    ok(driver.end(stream))
    with violation("last recorded in a capture"):
        assert call[use](event) and driver.wait(stream, event)

    ok(driver.cuEventRecord(event, stream))
    ok(driver.cuStreamSynchronize(stream))
    ok(call[use](event))


def test_an_event_from_before_the_capture_is_usable_only_outside(driver):
    stream, other, x = driver.stream(), driver.stream(), driver.memory()
    ok(driver.fill(x, stream, 5))
    event = driver.record(stream)
    ok(driver.fill(x, driver.begin(stream), 6))
    ok(driver.wait(other, event))
    ok(driver.cuEventSynchronize(event))
    ok(driver.wait(stream, driver.event()))
    assert (driver.read(x), driver.capture_status(other), driver.capture_status(stream)) == (5, NOT_CAPTURING, ACTIVE)

    ok(driver.fill(x, other))
    with violation("recorded outside"):
        assert driver.wait(stream, driver.record(other)) == ISOLATION
    assert driver.end(stream) == INVALIDATED


def test_captures_do_not_merge_and_end_where_they_began(driver):
    first, second = driver.begin(driver.stream()), driver.begin(driver.stream())
    with violation("another capture"):
        assert driver.wait(first, driver.record(second)) == MERGE
    assert driver.end(first) == driver.end(second) == INVALIDATED

    driver.follow(second, driver.begin(first))
    with violation("another stream began"):
        assert driver.end(second) == UNMATCHED
    assert driver.end(first) == INVALIDATED


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        ("b<a", 0),
        ("a b<a a", 0),
        ("b<a b", UNJOINED),
        ("b<a b a<b", 0),
        ("b<a b a<b b", UNJOINED),
        ("b<a b a<b b<a", 0),
        ("b<a b c<b", UNJOINED),
        ("b<a b c<b c a<c", 0),
        ("b<a b c<b a<c", 0),
        ("b<a b c<b c a<b", UNJOINED),
        ("b<a c<a b c a<c c<b", UNJOINED),
    ],
)
def test_joins(driver, steps, status):
    """A letter is work on that stream, and x<y makes x wait for y."""
    streams, memory = {name: driver.stream() for name in "abc"}, driver.memory()
    driver.begin(streams["a"])
    for step in steps.split():
        if len(step) == 1:
            ok(driver.fill(memory, streams[step]))
        else:
            driver.follow(streams[step[0]], streams[step[2]])
    assert driver.end(streams["a"]) == status
    assert [driver.capture_status(stream) for stream in streams.values()] == [NOT_CAPTURING] * 3


def test_a_stream_that_was_joined_back_may_be_destroyed(driver):
    origin, side, x = driver.stream(), driver.stream(), driver.memory()
    ok(driver.fill(x, driver.follow(side, driver.begin(origin))))
    driver.follow(origin, side)
    ok(driver.destroy(side))
    ok(driver.cuGraphLaunch(driver.executable(origin), origin))
    ok(driver.cuStreamSynchronize(origin))
    assert driver.read(x) == 1


def test_destroying_the_origin_ends_the_capture(driver, simulator):
    origin, side = driver.stream(), driver.stream()
    driver.follow(side, driver.begin(origin, GLOBAL))
    with violation("destroyed before its capture has ended"):
        ok(driver.destroy(origin))
    ok(driver.cuStreamSynchronize(side))


@pytest.mark.parametrize("kind", ["blocking", "per-thread"])
def test_the_legacy_stream_beside_a_capture(driver, kind):
    x, blocking = driver.memory(), PER_THREAD if kind == "per-thread" else driver.stream(blocking=True)
    assert driver.cuStreamBeginCapture_v2(LEGACY, RELAXED) == UNSUPPORTED
    apart = driver.begin(driver.stream())
    ok(driver.fill(x, LEGACY))
    ok(driver.end(apart))

    ok(driver.fill(x, driver.begin(blocking)))
    assert driver.cuStreamIsCapturing(LEGACY, byref(c_int())) == IMPLICIT
    ok(driver.end(blocking))
    for use in (partial(driver.fill, x), partial(driver.cuEventRecord, driver.event()), driver.cuStreamSynchronize):
        driver.begin(blocking)
        with violation("the legacy stream would wait"):
            assert use(LEGACY) == IMPLICIT
        assert driver.end(blocking) == INVALIDATED


def capture_info(driver, stream):
    status, number, graph = c_int(), c_uint64(), c_void_p()
    ok(driver.cuStreamGetCaptureInfo_v2(stream, byref(status), byref(number), byref(graph), None, None))
    assert status.value == ACTIVE
    return number.value, graph


def test_each_capture_has_a_number_of_its_own(driver):
    origin, side, numbers = driver.stream(), driver.stream(), {0}
    for _ in range(3):
        number, _ = capture_info(driver, driver.begin(origin))
        assert number not in numbers and capture_info(driver, driver.follow(side, origin))[0] == number
        numbers.add(number)
        ok(driver.end(origin))


def test_a_user_object_lasts_until_the_last_launch_has_ended(driver):
    stream, x, held, destroyed = driver.stream(), driver.memory(), c_void_p(), threading.Event()
    destructor = HostFunction(lambda _: destroyed.set())
    ok(driver.fill(x, driver.begin(stream)))
    ok(driver.cuUserObjectCreate(byref(held), None, destructor, 2, 1))
    ok(driver.cuGraphRetainUserObject(capture_info(driver, stream)[1], held, 1, 1))
    ok(driver.cuUserObjectRelease(held, 1))
    executable = driver.executable(stream)
    ok(driver.cuGraphLaunch(executable, stream))
    assert not destroyed.is_set()
    ok(driver.destroy(executable))
    assert support.on_hardware or not destroyed.is_set()
    ok(driver.cuStreamSynchronize(stream))
    assert destroyed.wait(20)


def test_making_a_library_handle_is_unsafe(driver, simulator):
    for create in (library("cublas").cublasCreate_v2, library("cudnn").cudnnCreate):
        stream = driver.begin(driver.stream(), GLOBAL)
        with violation(FORBIDDEN):
            assert create(byref(c_void_p()))
        assert driver.end(stream) == INVALIDATED
