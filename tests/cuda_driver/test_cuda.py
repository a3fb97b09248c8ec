import ctypes
import logging
import re
from types import SimpleNamespace

import numpy as np
import pytest
from support import axpy_kernel, filled, run_python

import accelrt
from accelrt import cuda


def test_a_device_describes_itself():
    device = cuda.Device(0)
    assert cuda.state() is cuda.State.LOADED
    assert re.fullmatch(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", device.uuid)
    assert cuda.device_uuid(0) == device.uuid and device.name and device.total_memory > 2**30
    assert device.compute_capability >= (5, 0)
    assert (
        device.attribute("warp_size") == device.attribute(10) == device.attribute("CU_DEVICE_ATTRIBUTE_WARP_SIZE") == 32
    )
    with pytest.raises(ValueError, match="attribute"):
        device.attribute("colour")


@pytest.mark.parametrize(
    ("ordinal", "error"), [(99, ValueError), (-1, ValueError), ("0", TypeError), (2**70, OverflowError)]
)
def test_a_bad_ordinal(ordinal, error, caplog):
    for make in (cuda.Device, cuda.Stream, cuda.Event, cuda.get_context):
        with pytest.raises(error, match="device"):
            make(ordinal)
    assert cuda.device_uuid(ordinal) is None
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


@pytest.mark.simulator
def test_what_is_logged():
    start = "import logging; logging.basicConfig(level='DEBUG', format='%(name)s %(levelname)s %(message)s')\n"
    first_context = run_python(start + "cuda.get_context(0); cuda.Stream(0)").stderr
    assert first_context == "accelrt INFO device 0: accelrt simulated GPU, 16384 MiB\n"
    no_driver = run_python(start + "cuda.device_uuid()", devices=False, env={"ACCELRT_LIB_CUDA": "/nowhere"}).stderr
    assert no_driver.startswith("accelrt WARNING")
    no_device = run_python(start + "testing.start(devices=0); cuda.device_uuid()", devices=False).stderr
    assert no_device.startswith("accelrt DEBUG") and "CUDA_ERROR_NO_DEVICE" in no_device


@pytest.mark.simulator
@pytest.mark.threads
def test_racing_threads_get_one_init_and_one_context():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        simulator.delay("cuInit", 0.05), simulator.delay("cuDevicePrimaryCtxRetain", 0.05)
        contexts = set(ThreadPoolExecutor(8).map(cuda.get_context, [0] * 8))
        print(len(contexts), simulator.calls["cuInit"], simulator.calls["cuDevicePrimaryCtxRetain"])
    """
    assert run_python(code).stdout == "1 1 1\n"


def test_contexts_push_and_pop():
    primary = cuda.get_context(0)
    private = cuda.Context(0, cuda.ContextFlags.SCHED_YIELD)
    assert primary.primary and not private.primary and primary.handle != private.handle
    with primary, private:
        assert filled(3, 7).numpy().tolist() == [7] * 3  # in the primary context, whatever is current
        with pytest.raises(accelrt.Error, match="pushed last"):
            primary.pop()
    assert min(primary.api_version, private.api_version) >= 3020
    primary.close()  # it is shared, so it stays
    private.close()
    assert primary.api_version
    with pytest.raises(accelrt.Closed):
        private.push()
    with pytest.raises(ValueError, match="flags"):
        cuda.Context(0, 1 << 20)


def test_work_is_deferred_until_it_is_awaited(simulator, stream):
    host = np.zeros(4, "float32")
    cuda.copy_async(host, filled(4, 5), stream)
    assert not stream.query() and not host.any()
    stream.synchronize()
    assert stream.query() and host.tolist() == [5] * 4
    assert simulator.context_depth == 0 and "device memory" not in simulator.live


def test_events_order_streams_and_time_them(stream):
    other, x, y = cuda.Stream(), cuda.empty(1000), cuda.empty(1000)
    start, end = cuda.Event(timing=True).record(stream), cuda.Event(timing=True)
    x.fill_async(3, stream)
    other.wait(end.record(stream))
    cuda.copy_async(y, x, other)
    assert (y.numpy() == 3).all()
    assert end.milliseconds_since(start) >= 0 and end.query()
    with pytest.raises(ValueError, match="timing"):
        stream.record().milliseconds_since(start)


def test_another_librarys_stream_is_borrowed(stream):
    class Protocol:
        __cuda_stream__ = stream.__cuda_stream__

    for source in (Protocol(), stream.handle, stream):
        with cuda.Stream.wrap(source) as borrowed:
            assert (borrowed.handle, borrowed.device) == (stream.handle, 0)
    stream.synchronize()  # closing the borrower left it alone
    cuda.Stream.wrap(0, device=0).synchronize()
    with pytest.raises(TypeError, match="stream"):
        cuda.Stream.wrap("default")


def test_enqueueing_on_another_librarys_stream_does_not_wait(simulator):
    driver, handle, kernel, x = ctypes.CDLL(accelrt.load("cuda").path), ctypes.c_void_p(), axpy_kernel(), filled(4, 1)
    with cuda.get_context(0):
        driver.cuStreamCreate(ctypes.byref(handle), 1)
    simulator.reset()
    for _ in range(3):
        kernel.launch(SimpleNamespace(cuda_stream=handle.value), 1, 4, 1, x, x, 4)
    assert "cuStreamSynchronize" not in simulator.calls and (x.numpy() == 8).all()
    del kernel, x
    simulator.leaks()
    driver.cuStreamDestroy_v2(handle)


def test_use_after_close(stream):
    event, x = cuda.Event(), cuda.empty(4)
    part = x[1:]
    for thing in (stream, event, x, stream, event, x):
        thing.close()
    for use in (
        stream.synchronize,
        stream.query,
        event.query,
        x.numpy,
        lambda: x[0],
        lambda: part.fill_async(0, stream),
    ):
        with pytest.raises(accelrt.Closed):
            use()
    part.fill(2)
    assert part.numpy().tolist() == [2, 2, 2]


def test_the_wrong_device_is_refused(stream, second_device):
    far = cuda.to_device(np.arange(4.0), second_device)
    with pytest.raises(ValueError, match="device"):
        far.fill_async(0, stream)
    with pytest.raises(ValueError, match="source must be on device 0"):
        cuda.copy_async(np.empty(4), far, stream)
    with pytest.raises(ValueError, match="device"):
        cuda.Event(second_device).record(stream)
    assert cuda.to_device(far, 0).numpy().tolist() == [0, 1, 2, 3]


def test_running_out_of_memory_is_survivable():
    with pytest.raises(accelrt.CudaError) as caught:
        cuda.empty(1 << 50, "uint8")
    assert (caught.value.function, caught.value.code, caught.value.name) == (
        "cuMemAlloc_v2",
        2,
        "CUDA_ERROR_OUT_OF_MEMORY",
    )
    assert filled(1, 1).numpy() == 1


@pytest.mark.simulator
def test_the_host_cannot_touch_simulated_device_memory():
    done = run_python("import ctypes; x = cuda.empty(4); ctypes.c_char.from_address(x.ptr).value", status=None)
    assert done.returncode == -11 or "SEGV" in done.stderr
