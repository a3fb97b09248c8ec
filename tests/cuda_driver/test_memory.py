"""The driver's pool, pinning, priorities and the memory that is free."""

import gc
import mmap
import weakref

import numpy as np
import pytest
from support import Interface, Method, axpy_kernel, filled, foreign
from support.foreign import lag, on_another_thread

import accelrt
from accelrt import cuda, cufile


def test_pool_memory_comes_and_goes_in_stream_order_with_no_wait(stream, simulator):
    out = cuda.empty((3, 4))
    simulator.reset()
    for row in range(3):
        x = cuda.empty(4, stream=stream)
        x.fill_async(row, stream)
        cuda.copy_async(out[row], x, stream)
        del x
        assert simulator.live["device memory"] == 1
    assert simulator.calls["cuMemAllocAsync"] == simulator.calls["cuMemFreeAsync"] == 3
    assert not [name for name in simulator.calls if "Synchronize" in name or name == "cuMemFree_v2"]
    assert out.numpy()[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("way", ["itself", "its interface", "its address", "an export"])
def test_pool_memory_outlasts_work_on_another_stream(stream, way):
    other, out, x = cuda.Stream(), cuda.empty(4), cuda.empty(4, stream=stream)
    x.fill_async(1, stream)
    other.wait(stream)
    lag(other)
    ways = {"itself": lambda x: x, "its interface": Interface, "an export": Method}
    cuda.copy_async(out, ways.get(way, lambda x: cuda.from_address(x.ptr, 4, "float32"))(x), other)
    del x
    cuda.empty(4, stream=stream).fill_async(2, stream)
    assert (out.numpy() == 1).all()


@pytest.mark.parametrize("kind", ["ours", "theirs", "legacy", "per thread"])
def test_pool_memory_on_any_stream_is_awaited_and_may_outlive_it(kind):
    stream = {"ours": cuda.Stream, "theirs": foreign.Stream, "legacy": lambda: 1, "per thread": lambda: 2}[kind]()
    arrays = [cuda.empty(4, stream=stream) for _ in range(3)]
    arrays[0].fill(3)
    on_another_thread(arrays.pop().close)
    if kind == "ours":
        stream.close()
    del stream
    assert (arrays[0].numpy() == 3).all()


def test_the_pool_and_a_capture(stream):
    out, dropped = cuda.empty(4), cuda.empty(4, stream=stream)
    with stream.capture() as graph:
        x = cuda.empty(4, stream=stream)
        x.fill_async(5, stream)
        cuda.copy_async(out, x, stream)
        del x, dropped
    for _ in range(2):
        graph.launch(stream)
    assert (out.numpy() == 5).all()


def test_the_pool_beside_another_librarys_capture(stream):
    with foreign.Stream().capture():
        cuda.empty(4, stream=stream).fill_async(1, stream)
    assert cuda.empty(0, stream=stream).size == 0


def test_pool_memory_is_on_the_streams_device(second_device):
    stream = cuda.Stream(second_device)
    assert cuda.empty(4, stream=stream).device == cuda.empty(4, device=second_device, stream=1).device == second_device
    with pytest.raises(ValueError, match="the stream is on device 1"):
        cuda.empty(4, device=0, stream=stream)


def test_using_pool_memory_out_of_order_is_a_race(stream, simulator):
    other, x = cuda.Stream(), cuda.empty(4, stream=stream)
    x.fill_async(1, other)
    assert "cuMemAllocAsync" in simulator.violations[0]
    simulator.reset()


def test_free_memory_follows_allocations(simulator):
    device = cuda.Device(0)
    before, x = device.free_memory, cuda.empty(8 << 20, "uint8")
    assert before - device.free_memory == x.nbytes and before <= device.total_memory


def test_priorities():
    assert (cuda.Stream().priority, cuda.Stream(priority=-1).priority) == (0, -1)
    for error, priority in [(ValueError, 1), (ValueError, -100), (TypeError, 0.5)]:
        with pytest.raises(error, match="priority must be"):
            cuda.Stream(priority=priority)


def test_a_pinned_array_serves_kernels_and_is_awaited_before_it_is_unlocked(stream):
    kernel, x, host = axpy_kernel(), filled(4, 1), np.zeros(4, "float32")
    with cuda.pin(host) as pin:
        lag(stream)
        kernel.launch(stream, 1, 4, 2, x, host, 4)
    assert pin.closed and (host == 2).all()
    with pytest.raises(ValueError, match="in host memory"):
        kernel.launch(stream, 1, 4, 2, x, host, 4)


def test_a_pin_keeps_its_array_even_while_a_capture_puts_off_its_end(stream, simulator):
    host = np.zeros(4)
    pin, alive = cuda.pin(host), weakref.ref(host)
    with stream.capture():
        del host, pin
        gc.collect()
        assert alive() is not None and simulator.live["registered host memory"] == 1
    assert alive() is None and "registered host memory" not in simulator.live


def test_what_can_be_pinned(path):
    host = np.zeros(1 << 16, "uint8")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped, cuda.pin(mapped):
        assert cuda.to_device(mapped).numpy().tobytes() == path.read_bytes()
    with cuda.pin(host[20000:40000]), cuda.pin(host[:0]):
        for message, array in [
            ("already", host[20000:]),
            ("already", host),
            ("already", cuda.empty_pinned(4)),
            ("host memory", cuda.empty(4)),
            ("contiguous", host[::2]),
        ]:
            with pytest.raises(ValueError, match=message):
                cuda.pin(array)
    with pytest.raises(accelrt.Closed), cuda.pin(host) as pin:
        pin.close()
        pin.__enter__()


@pytest.mark.parametrize("part", [np.s_[:5000], np.s_[5000:], np.s_[3000:7001]], ids=["start", "end", "middle"])
@pytest.mark.parametrize("how", ["copy", "copy_async", "copy_many_async", "rows"])
def test_an_array_that_is_partly_pinned_is_copied_whole(stream, random, part, how):
    host = random.random(10_000, "float32")
    expected, x, spare = host.copy(), cuda.empty((100, 200))[:, :100], cuda.empty(4)
    x = x if how == "rows" else cuda.empty(x.shape)

    def copy(target, source):
        if how == "copy_many_async":
            cuda.copy_many_async([(spare, np.zeros(4, "float32")), (target, source)], stream)
        else:
            cuda.copy_async(target, source, stream) if how == "copy_async" else cuda.copy(target, source)
        stream.synchronize()

    with cuda.pin(host[part]):
        copy(x, host)
        host[:] = 0
        copy(host, x)
    assert (host == expected).all()


def test_a_kernel_refuses_an_array_that_is_partly_pinned(stream):
    host = np.ones(10_000, "float32")
    with cuda.pin(host[:5000]), pytest.raises(ValueError, match="argument 2 .*only partly pinned"):
        axpy_kernel().launch(stream, 10, 1000, 1, host, cuda.empty(host.shape), host.size)


def test_a_device_that_has_its_own_address_for_pinned_memory(stream, simulator):
    simulator.pose_as_device(can_use_host_pointer=False)
    host, x = np.ones((2, 4), "float32"), filled((2, 4), 0)
    with cuda.pin(host):
        cuda.copy_many_async([(x[0], host[1]), (x[1], host[0])], stream)
        axpy_kernel().launch(stream, 1, 4, 2, x[0], host[1], 4)
        stream.synchronize()
    assert host[:, 0].tolist() == [1, 3]


def test_files_reach_the_pools_memory_by_each_route(stream, backend, path, data, tmp_path):
    x = cuda.empty(data.size, "uint8", stream=stream)
    with cufile.File(path, "r", backend) as file, cufile.File(tmp_path / "copy", "w", backend) as copy:
        assert file.read(x) == copy.write(x) == data.size
        x.fill_async(0, stream)
        with cufile.register(x):
            assert file.submit_read(x).result() == data.size
    assert (x.numpy() == data).all() and (tmp_path / "copy").read_bytes() == data.tobytes()
