"""The simulated driver's streams, frees and reports. What needs no `simulator` holds for a real driver too."""

import ctypes
import time
from ctypes import byref, c_int, c_size_t, c_void_p

import pytest
import support
from support.driver import (
    ILLEGAL_ADDRESS,
    INVALID_VALUE,
    LAUNCH_FAILED,
    LEGACY,
    NOT_READY,
    PER_THREAD,
    HostFunction,
    library,
    ok,
    take_violations,
    violation,
)

from accelrt import neuron, testing
from accelrt.testing import _native
from accelrt.testing._native import take_reason


def byte_at(pinned):
    return ctypes.string_at(pinned, 1)[0]


@pytest.mark.parametrize("legacy", [None, LEGACY], ids=["0", "1"])
@pytest.mark.parametrize("other", ["blocking", "per-thread"])
def test_the_legacy_stream_and_a_blocking_one_wait_for_each_other(driver, legacy, other):
    blocking = PER_THREAD if other == "per-thread" else driver.stream(blocking=True)
    x, y, out = driver.memory(), driver.memory(), driver.pinned()
    ok(driver.fill(x, blocking, 7))
    ok(driver.copy(y, x, legacy))
    ok(driver.copy(out, y, blocking))
    ok(driver.cuStreamSynchronize(blocking))
    assert byte_at(out) == 7


def test_a_wait_for_the_legacy_stream_leaves_out_only_non_blocking_ones(driver, simulator):
    x, y = driver.pinned(), driver.pinned()
    ok(driver.fill(x, driver.stream(blocking=True)))
    ok(driver.fill(y, driver.stream()))
    ok(driver.cuStreamSynchronize(LEGACY))
    assert (byte_at(x), byte_at(y)) == (1, 0)


def test_each_thread_has_its_own_default_stream_whose_work_outlasts_it(driver, simulator):
    x = driver.pinned()
    event = driver.on_new_thread(lambda: ok(driver.fill(x, PER_THREAD)) or driver.record(PER_THREAD))
    ok(driver.cuStreamSynchronize(PER_THREAD))
    ok(driver.on_new_thread(lambda: driver.cuStreamSynchronize(PER_THREAD)))
    assert byte_at(x) == 0
    ok(driver.cuEventSynchronize(event))
    assert byte_at(x) == 1


def test_default_streams_go_with_their_thread_and_their_context(driver, simulator):
    def count():
        return _native.table("sim_each_tally")["default stream"]

    before = count()
    context = driver.make(driver.cuCtxCreate_v2, driver.cuCtxDestroy_v2, 0, 0)
    ok(driver.cuStreamQuery(PER_THREAD))
    ok(driver.destroy(context))
    for _ in range(20):
        ok(driver.on_new_thread(lambda: driver.cuStreamQuery(PER_THREAD)))
    deadline = time.monotonic() + 20
    while count() > before:  # join() returns a little before the thread is gone
        assert time.monotonic() < deadline


@pytest.mark.parametrize("wait", ["event", "stream", "context"])
def test_work_outlasts_its_stream(driver, wait):
    x, stream = driver.pinned(), driver.stream()
    ok(driver.fill(x, stream))
    event = driver.record(stream)
    ok(driver.destroy(stream))
    assert support.on_hardware or byte_at(x) == 0
    if wait == "event":
        ok(driver.cuEventSynchronize(event))
    elif wait == "stream":
        ok(driver.wait(other := driver.stream(), event))
        ok(driver.cuStreamSynchronize(other))
    else:
        ok(driver.cuCtxSynchronize())
    assert byte_at(x) == 1


def test_a_long_chain_of_destroyed_streams_keeps_its_order(driver):
    x, event = driver.memory(), driver.event()
    for value in range(3000):
        stream = driver.stream()
        ok(driver.wait(stream, event))
        ok(driver.fill(x, stream, value % 251))
        ok(driver.cuEventRecord(event, stream))
        ok(driver.destroy(stream))
    ok(driver.cuEventSynchronize(event))
    assert driver.read(x) == 2999 % 251


@pytest.mark.parametrize("kind", ["memory", "pinned"])
def test_freeing_what_work_still_uses(driver, simulator, kind):
    x, y, stream = getattr(driver, kind)(), driver.memory(), driver.stream()
    ok(driver.copy(y, x, stream))
    assert driver.cuStreamQuery(stream) == NOT_READY
    with violation(f"{x:#x} is given up, and nothing has waited for cuMemcpyAsync on stream {stream.value:#x}"):
        ok(driver.destroy(x))
    if kind == "memory":
        with violation("not live device memory"):
            assert driver.cuStreamSynchronize(stream) == ILLEGAL_ADDRESS
            assert f"cuMemcpyAsync failed: 64 bytes at {x:#x}" in take_reason("cuda", ILLEGAL_ADDRESS)


def test_a_large_allocation_takes_whole_pages(driver, simulator):
    def available():
        ok(driver.cuMemGetInfo_v2(byref(count := c_size_t()), byref(c_size_t())))
        return count.value

    before = available()
    driver.memory((2 << 20) + 1)
    assert before - available() == 4 << 20


def test_a_host_function_may_not_use_cuda(driver, simulator):
    function, stream = HostFunction(lambda _: driver.cuCtxGetDevice(byref(c_int()))), driver.stream()
    ok(driver.cuLaunchHostFunc(stream, function, None))
    with violation("cuCtxGetDevice: called from a stream's host function"):
        ok(driver.cuStreamSynchronize(stream))


def test_the_log_has_whole_lines_and_counts_the_rest(driver, simulator):
    for handle in [16] * 500 + list(range(32, 16 * 1001, 16)):
        driver.cuStreamQuery(c_void_p(handle))
    found = take_violations()
    assert found[:-1] == [f"cuStreamQuery: {16 * index:#x} is not a live stream" for index in range(1, 101)]
    assert found[-1] == "and 900 more"


def failed_launch(driver):
    x, stream = driver.memory(), driver.stream()
    ok(driver.axpy(driver.kernel(), x, x, 1, stream))
    assert driver.cuStreamSynchronize(stream) == LAUNCH_FAILED
    return stream


def test_a_failed_launch_has_its_reason_once(driver, simulator, monkeypatch):
    monkeypatch.setattr(simulator._kernels, "functions", {})
    monkeypatch.setattr(simulator._kernels, "sources", {})
    ok(driver.cuStreamSynchronize(failed_launch(driver)))
    assert take_reason("nrt", LAUNCH_FAILED) == take_reason("cuda", ILLEGAL_ADDRESS) == ""
    assert driver.on_new_thread(lambda: take_reason("cuda", LAUNCH_FAILED)) == ""
    assert "no host function stands for axpy: see Simulator.register_kernel" in take_reason("cuda", 719)
    assert take_reason("cuda", LAUNCH_FAILED) == ""

    simulator.register_kernel("axpy", support.AXPY_SIGNATURE, lambda *_: 1 / 0)
    failed_launch(driver)
    assert "ZeroDivisionError" in take_reason("cuda", LAUNCH_FAILED)


def test_no_failure_gets_the_reason_of_an_earlier_one(driver, simulator, monkeypatch):
    monkeypatch.setattr(simulator._kernels, "functions", {})
    monkeypatch.setattr(simulator._kernels, "sources", {})
    stream = failed_launch(driver)
    simulator.fail("cuStreamSynchronize", LAUNCH_FAILED)
    assert driver.cuStreamSynchronize(stream) == LAUNCH_FAILED
    assert take_reason("cuda", LAUNCH_FAILED) == ""

    with violation("not live device memory"):
        assert driver.fill(driver.memory(), stream, nbytes=65) == INVALID_VALUE
        assert "65 bytes at" in take_reason("cuda", INVALID_VALUE)
        assert driver.fill(driver.memory(), stream, nbytes=65) == INVALID_VALUE
        assert driver.cuDeviceGetAttribute(byref(c_int()), 9999, 0) == INVALID_VALUE
        assert take_reason("cuda", INVALID_VALUE) == ""


def test_a_failed_execute_has_its_reason(simulator):
    neff = testing.make_neff({}, {})
    neuron.Model(neff).close()  # starts the runtime
    nrt, model, tensors = library("nrt"), c_void_p(), c_void_p()
    ok(nrt.nrt_load(neff, c_size_t(len(neff)), 0, 1, byref(model)))
    ok(nrt.nrt_allocate_tensor_set(byref(tensors)))
    assert nrt.nrt_execute(model, tensors, tensors) == 1004
    nrt.nrt_destroy_tensor_set(byref(tensors))
    ok(nrt.nrt_unload(model))
    assert take_reason("nrt", 1004) == "no host function stands for this NEFF: see Simulator.register_model"
