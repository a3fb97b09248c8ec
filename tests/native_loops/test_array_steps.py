"""Rows and pages, in plans and in capi."""

import ctypes
import errno
import os

import numpy as np
import pytest
from support import capi_calls as capi
from support.foreign import lag

import accelrt
from accelrt import cuda, cufile, neuron

HOST, WRITE, REPLACE, SKIP_EXISTING, SHORT_COUNT = -1, 1, 8, 16, 29


def test_a_plan_takes_a_batch_of_offsets_for_each_iteration(path, data, random, tmp_path):
    offsets, batch, plan = random.integers(90_000, size=(3, 40)), cuda.empty((40, 16), "uint8"), accelrt.Plan()
    with cufile.File(path) as file, cufile.File(tmp_path / "out", "w") as other:
        plan.read_rows(file, batch, offsets)
        plan.write_rows(other, batch, range(0, 640, 16), stride=640)
        assert plan.run(3) == 3
        with pytest.raises(ValueError, match="only for 3 iterations"):
            plan.run(1, 3)
    assert (tmp_path / "out").read_bytes() == data[offsets[..., None] + np.arange(16)].tobytes()


def test_a_plan_reads_an_array_of_offsets_at_each_run(path, data):
    offsets, out, plan = np.full(2, -1, "int32"), np.zeros((2, 4), "uint8"), accelrt.Plan()
    with cufile.File(path) as file:
        plan.read_rows(file, out, offsets)
        with pytest.raises(ValueError, match=r"offsets\[0\] is -1.*step 0"):
            plan.run()
        offsets[:] = 9, 2
        assert plan.run() == 1 and out.tobytes() == data[9:13].tobytes() + data[2:6].tobytes()
        offsets[1] = len(data) - 3
        with pytest.raises(EOFError, match="row 1"):
            plan.run()
        with pytest.raises(ValueError, match="2 rows"):
            plan.read_rows(file, out, [0])
        with pytest.raises(ValueError, match="2 rows"):
            plan.read_rows(file, out, [[0, 1], [0]])
        with pytest.raises(ValueError, match="negative"):
            plan.read_rows(file, out, [0, -1])
        with pytest.raises(OSError, match="writing"):
            plan.write_rows(file, out, offsets)


def test_a_plan_stores_and_loads_pages_after_its_own_work(queue, tmp_path, stream):
    pool, back, plan = cuda.to_device(np.zeros((4, 8), "uint8")), np.zeros((4, 8), "uint8"), accelrt.Plan()
    paths, pages = [tmp_path / "new" / "a"], np.array([2])
    plan.fill(pool[2], 7, stream)
    plan.write_pages(queue, paths, pool, [2], skip_existing=True)
    plan.read_pages(queue, paths, back, pages)
    lag(stream)
    plan.run()
    pages[0] = 0
    assert plan.run() == 1 and back[:, 0].tolist() == [7, 0, 7, 0]
    paths[0].write_bytes(b"short")
    with pytest.raises(EOFError, match="a' ends before the pages.*step 2"):
        plan.run()
    pages[0] = 4
    with pytest.raises(IndexError, match=r"pages\[0\] is 4"):
        plan.run()
    with pytest.raises(IndexError):
        plan.read_pages(queue, paths, back, [4])
    queue.close()
    with pytest.raises(accelrt.Closed):
        plan.run()


@pytest.mark.neuron
def test_a_plan_moves_rows_and_pages_of_a_neuron_tensor(queue, path, data, tmp_path):
    tensor, plan = neuron.Tensor.from_numpy(np.zeros((2, 4), "uint8")), accelrt.Plan()
    with cufile.File(path) as file:
        plan.read_rows(file, tensor, [4, 0])
        plan.write_pages(queue, [tmp_path / "out"], tensor, [[1, 0]])
        plan.run()
        tensor.close()
        with pytest.raises(accelrt.Closed):
            plan.run()
    assert (tmp_path / "out").read_bytes() == data[:8].tobytes()


def test_capi_rows(path, data):
    x, out, offsets = cuda.empty((40, 8), "uint8"), np.zeros((40, 8), "uint8"), np.arange(40) * 100
    with cufile.File(path, "r+") as file:
        handle, shifted = capi.file_from(file), offsets + 50
        assert capi.file_read_rows(handle, x.ptr, 8, offsets.ctypes.data, 40, 0) == 320
        assert capi.file_write_rows(handle, x.ptr, 8, shifted.ctypes.data, 40, 0) == 320
        assert capi.file_read_rows(handle, out.ctypes.data, 8, shifted.ctypes.data, 40, HOST) == 320
        assert np.array_equal(out, data[offsets[:, None] + np.arange(8)])
        offsets[5] = len(data) - 1
        status = capi.file_read_rows(handle, out.ctypes.data, 8, offsets.ctypes.data, 40, HOST)
        assert capi.status_code(status) == SHORT_COUNT
        for ptr, width, places, count in [(x.ptr, 8, None, 1), (None, 8, 1, 1), (x.ptr, -1, 1, 1), (x.ptr, 8, 1, -1)]:
            status = capi.file_read_rows(handle, ptr, width, places and offsets.ctypes.data, count, 0)
            with pytest.raises(ValueError):
                capi.check(status)


def submit_pages(queue, paths, pool, numbers, flags, pitch=0, struct_size=64):
    """Each field of the two structs takes eight bytes."""
    names, results = (ctypes.c_char_p * len(paths))(*map(os.fsencode, paths)), np.zeros(len(paths), "int64")
    numbers, batch = np.array(numbers), ctypes.c_void_p()
    pools = np.array([48, pool.ptr, len(pool), pool[0].nbytes, pitch, 0])
    pages = [struct_size, ctypes.addressof(names), len(paths), pools.ctypes.data, 1, numbers.ctypes.data]
    pages = np.array([*pages, numbers.shape[1], results.ctypes.data])
    status = capi.queue_submit_pages(capi.queue_from(queue), pages.ctypes.data, flags, 0, ctypes.byref(batch))
    del names, numbers, pools, pages
    return status or capi.batch_wait(batch), results.tolist()


def test_capi_pages(queue, tmp_path, random, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = random.integers(256, size=(4, 2, 10), dtype="uint8")
    whole, back = cuda.to_device(values), cuda.to_device(np.zeros((4, 10), "uint8"))
    assert submit_pages(queue, ["a/b"], whole[:, 1], [[3, 0]], WRITE, 20) == (0, [20])
    assert submit_pages(queue, ["a/b", "c"], back, [[0], [1]], WRITE | SKIP_EXISTING) == (0, [0, 10])
    status, (absent, count) = submit_pages(queue, ["absent", "a/b"], back, [[0, 3], [1, 2]], 0)
    assert (status, count, capi.status_code(absent)) == (absent, 20, errno.ENOENT)
    assert np.array_equal(back.numpy()[1:3], values[[3, 0], 1])
    with pytest.raises(IndexError):
        capi.check(submit_pages(queue, ["c"], back, [[4]], 0)[0])
    for flags, options in [(SKIP_EXISTING, {}), (WRITE | REPLACE, {}), (0, {"struct_size": 8}), (0, {"pitch": 9})]:
        with pytest.raises(ValueError):
            capi.check(submit_pages(queue, ["c"], back, [[0]], flags, **options)[0])
