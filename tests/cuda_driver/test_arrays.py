import array
import gc
import mmap

import ml_dtypes
import numpy as np
import pytest
from support import Interface, Method, filled
from support.dlpack_producer import Producer

from accelrt import cuda, cufile

DTYPES = ["bool", "int8", "uint16", "int32", "int64", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 2, 3)])
def test_round_trip_and_fill(shape, dtype, random):
    host = random.integers(2, size=shape).astype(dtype)
    x = cuda.to_device(np.asarray(host))
    assert (x.shape, x.dtype, x.nbytes, x.device) == (shape, host.dtype, host.nbytes, 0)
    assert x.numpy().tobytes() == host.tobytes()
    x.fill(3)
    assert x.numpy().tobytes() == np.full(shape, 3, dtype).tobytes()


def test_slices_and_views_share_memory():
    host = np.arange(24, dtype="int32").reshape(6, 4)
    x = cuda.to_device(host)
    for index in (2, -1, slice(1, 4), slice(4, 99), slice(5, 2)):
        np.testing.assert_array_equal(x[index].numpy(), host[index])
    np.testing.assert_array_equal(x.reshape(-1, 8).view("int16").numpy(), host.reshape(-1, 8).view("int16"))
    x[1].fill(-1)
    assert (x.numpy()[1] == -1).all()
    for error, mistake in [
        (IndexError, lambda: x[6]),
        (ValueError, lambda: x[::-2]),
        (TypeError, lambda: x[1, 2.0]),
        (ValueError, lambda: x.reshape(5, -1)),
        (ValueError, lambda: x[0][1:].view("int64")),
        (TypeError, lambda: x.fill("1")),
        (OverflowError, lambda: x.fill(2**40)),
        (TypeError, lambda: cuda.empty(1, "object")),
        (ValueError, lambda: cuda.empty((2, -1))),
        (OverflowError, lambda: cuda.empty((2**40, 2**40))),
    ]:
        with pytest.raises(error):
            mistake()


def test_pinned_arrays_are_host_memory(stream):
    pinned = cuda.empty_pinned((2, 3))
    cuda.copy_async(pinned, filled((2, 3), 4), stream)
    view = np.asarray(pinned)  # waits for the copy
    assert pinned.device is None and (view == 4).all()
    pinned.close()
    gc.collect()
    assert view.sum() == 24


def test_every_host_protocol_comes_in():
    mapped = mmap.mmap(-1, 8)
    mapped.write(bytes(range(8)))
    expected = bytes(range(8))
    sources = [expected, bytearray(expected), memoryview(expected), array.array("H", expected), mapped]
    for source in (*sources, Method(np.arange(8, dtype="uint8"))):
        assert cuda.to_device(source).numpy().tobytes() == expected
    np.testing.assert_array_equal(cuda.to_device(np.eye(3)[:, ::2]).numpy(), np.eye(3)[:, ::2])


def test_copies_refuse_what_does_not_fit():
    x = cuda.empty((2, 3))
    for error, message, target, source in [
        (TypeError, "float64", x, np.zeros((2, 3))),
        (ValueError, "shape", x, np.zeros((3, 2), "float32")),
        (ValueError, "read-only", bytes(24), x),
        (ValueError, "contiguous", np.zeros((2, 6), "float32")[:, ::2], x),
        (ValueError, "both in host", bytearray(4), bytes(4)),
        (ValueError, "overlaps", x.reshape(6)[1:], x.reshape(6)[:5]),
        (TypeError, "objects", x, np.array([None] * 3)),
        (TypeError, "source must be an array", x, "text"),
    ]:
        with pytest.raises(error, match=message):
            cuda.copy(target, source)


@pytest.fixture(params=["interface", "method"])
def foreign(request):
    """Makes another library's array of ours, whose current stream is the given one."""
    return lambda x, stream: Method(x) if request.param == "method" else Interface(x, stream=stream.handle)


def test_the_producers_stream_is_honoured(foreign, stream, tmp_path):
    x, y, ours = filled(64, 0), cuda.empty(64), cuda.Stream()
    x.fill_async(1, stream)
    cuda.copy_async(y, foreign(x, stream), ours)
    assert (y.numpy() == 1).all()
    x.fill_async(2, stream)
    assert (cuda.view(foreign(x, stream)).numpy() == 2).all()
    x.fill_async(3, stream)
    with cufile.File(tmp_path / "x", "w") as file:
        file.write(foreign(x, stream))
    assert (np.fromfile(tmp_path / "x", "float32") == 3).all()


def test_exports_keep_the_memory(stream):
    x = filled((2, 2), 1)
    x.fill_async(6, stream)
    interface = x.__cuda_array_interface__
    assert interface == {
        **{"version": 3, "data": (x.ptr, False), "shape": (2, 2), "strides": None},
        **{"typestr": "<f4", "stream": stream.handle},
    }
    view = cuda.view(Method(x))
    del x
    assert view.ptr == interface["data"][0] and (view.numpy() == 6).all()
    pinned = cuda.empty_pinned(3, "int16")
    pinned.fill(9)
    assert np.from_dlpack(pinned).tolist() == [9, 9, 9]


def test_read_only_foreign_memory_is_not_written():
    x = filled(4, 1)
    for source in (Interface(x, data=(x.ptr, True)), Producer(x.ptr, (4,), flags=1)):
        with pytest.raises(ValueError, match="read-only"):
            cuda.view(source).fill(0)
    assert (x.numpy() == 1).all()


def test_torch_tensors_come_and_go(torch):
    tensor = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
    x = cuda.to_device(tensor)
    back = torch.empty_like(tensor)
    cuda.copy(back, x)
    assert x.dtype == ml_dtypes.bfloat16 and torch.equal(back, tensor)
    with pytest.raises(ValueError, match="contiguous"):
        cuda.copy(back.T, x)
    for shared in (cuda.empty(4, torch.int32), cuda.empty_pinned(4, torch.int32)):
        torch.from_dlpack(shared).copy_(torch.full((4,), 5, dtype=torch.int32))
        assert shared.numpy(stream=0).tolist() == [5] * 4
