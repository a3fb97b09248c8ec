import asyncio
import gc
import time
import weakref

import numpy as np
import pytest
from support import run_python

import accelrt
from accelrt import cuda, cufile

pytestmark = pytest.mark.threads


def test_scattered_blocks_of_any_place(tmp_path, backend, random):
    blocks = random.integers(256, size=(200, 512), dtype="uint8")
    offsets = (random.permutation(200) * 512).tolist()
    on_device, back, host = cuda.to_device(blocks), cuda.empty(blocks.shape, "uint8"), np.zeros_like(blocks)
    with cufile.File(tmp_path / "file", "w+", backend) as file:
        sources = [on_device[index] if index % 50 else blocks[index] for index in range(200)]
        assert file.write_many(zip(sources, offsets, strict=True)) == [512] * 200
        assert file.read_many([(back, offset, 512, index * 512) for index, offset in enumerate(offsets)]) == [512] * 200
        assert file.read_many(list(zip(host, offsets, strict=True))) == [512] * 200
        assert (back.numpy() == blocks).all() and (host == blocks).all()
        assert file.read_many([(back[0], file.size - 5), (back[1], file.size), (host[0, :0], 0)]) == [5, 0, 0]
        assert file.read_many([]) == []
        with pytest.raises(TypeError, match="request 1"):
            file.read_many([(host, 0), host])


@pytest.mark.parametrize("broken", [None, "cuFileBatchIOSetUp", "cuFileBatchIOSubmit"])
def test_the_batch_api_is_used_where_it_serves(path, data, simulator, broken):
    x = cuda.empty((10, 100), "uint8")
    if broken:
        simulator.fail(broken, times=99)
    with cufile.File(path) as file:
        file.read_many([(x[index], index * 100) for index in range(10)])
    assert (x.numpy().ravel() == data[:1000]).all()
    assert simulator.calls.get("cuFileRead", 0) == (10 if broken else 0)


def test_it_raises_only_once_all_have_settled(path, data, simulator):
    blocks = np.zeros((30, 100), "uint8")
    simulator.fail("cuFileBatchIOSetUp", times=99)
    simulator.fail("cuFileRead", after=3)
    with cufile.File(path, backend="cufile") as file, pytest.raises(accelrt.CufileError):
        file.read_many([(block, index * 100) for index, block in enumerate(blocks)])
    assert (blocks == data[:3000].reshape(30, 100)).all(axis=1).sum() == 29


def test_futures_work_with_asyncio(tmp_path, backend, data):
    async def round_trip(file, x):
        assert await asyncio.wrap_future(file.submit_write(cuda.to_device(data[:50]), 0)) == 50
        assert await asyncio.wrap_future(file.submit_write_many([(data[50:100], 50)])) == [50]
        futures = file.submit_read(x[:30], 0), file.submit_read_many([(x[30:], 30)])
        return await asyncio.gather(*map(asyncio.wrap_future, futures))

    x = cuda.empty(100, "uint8")
    with cufile.File(tmp_path / "file", "w+", backend) as file:
        assert asyncio.run(round_trip(file, x)) == [30, [70]]
    assert (x.numpy() == data[:100]).all()


def test_a_future_holds_its_buffer_and_its_file(path, simulator):
    host = np.empty(1000, "uint8")
    alive = weakref.ref(host)
    with simulator.hold("cuFileRead"):
        with cufile.File(path, backend="cufile") as file:
            futures = file.submit_read(host), file.submit_read(cuda.empty(1000, "uint8"))
            simulator.held(2)
        del host, file
        gc.collect()
        assert alive() is not None and simulator.live["device memory"] == 1
    assert [future.result() for future in futures] == [1000, 1000]
    assert alive() is None and simulator.leaks() == {}


def test_a_failure_arrives_in_the_future(path, simulator):
    simulator.fail("cuFileRead", 5022)
    with cufile.File(path, backend="cufile") as file:
        assert file.submit_read(bytearray(4)).exception().code == 5022


def test_what_a_transfers_thread_is_about_to_drop_is_no_leak(path, simulator):
    with cufile.File(path, backend="cufile") as file, simulator.hold("cuFileRead"):
        future = file.submit_read(cuda.empty(1000, "uint8"))
        future.add_done_callback(lambda _, held=cuda.empty(1): time.sleep(0.5))  # noqa: B008
        simulator.held(1)
    assert future.result() == 1000
    del future
    assert simulator.leaks() == {}


def test_a_submitted_write_outlives_the_program(tmp_path):
    run_python(f"cufile.File('{tmp_path}/file', 'w').submit_write(bytes(30 << 20))", devices=False)
    assert (tmp_path / "file").stat().st_size == 30 << 20


def test_the_pool_starts_late_and_fits_the_cpus(path):
    code = f"""
        def threads(): return len(os.listdir("/proc/self/task"))
        threading.Thread().start()  # a sanitizer starts a thread of its own beside the first
        time.sleep(0.1)
        before, file = threads(), cufile.File("{path}")
        file.read(bytearray(1 << 20))
        small = threads() - before
        file.read(bytearray(8 << 20))
        print(small, threads() - before, cufile.thread_count())
    """
    assert run_python(code, devices=False, env={"ACCELRT_IO_THREADS": 3}).stdout == "0 2 3\n"
    one_cpu = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(cufile.thread_count())"
    assert run_python(one_cpu, devices=False).stdout == "1\n"


def test_neighbours_are_one_read_where_cufile_copies_through_the_host(path, data, simulator):
    cufile.driver_close()
    simulator.pose_as_cufile(direct=False)
    pages = cuda.empty((1024, 128), "uint8")
    with cufile.File(path, backend="cufile", device=0) as file:
        counts = file.read_many([(pages[page], page * 128) for page in range(768)])
        assert simulator.calls["cuFileRead"] < 768 / 8 and "cuFileBatchIOSubmit" not in simulator.calls
        counts += file.read_many([(pages[page], page * 128) for page in range(768, 1024)])
    assert counts == [min(max(len(data) - page * 128, 0), 128) for page in range(1024)]
    assert (pages.numpy().ravel()[: len(data)] == data).all()
