"""Giving up on a batch, and how long a batch holds its buffers."""

import asyncio
import concurrent.futures
import gc
import os
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from support import filled, sanitized
from support.queues import PAGE, PATIENCE, aligned, busy_device, eventually, names_in, occupied, run_on_host

from accelrt import cufile

pytestmark = pytest.mark.threads


@pytest.mark.parametrize("how", ["cancel", "abort"])
def test_what_has_not_started_is_freed_at_once(engine, path, tmp_path, simulator, how):
    buffers, called = [np.zeros(1 << 20, "uint8") for _ in range(200)], []
    alive = [weakref.ref(buffer) for buffer in buffers]
    with cufile.Queue(2, engine) as queue, occupied(queue, simulator, path):
        futures = [queue.read([(path, buffer, 0)]) for buffer in buffers[:100]]
        futures += [queue.write([(tmp_path / "new", buffer, 0)]) for buffer in buffers[100:]]
        futures[0].add_done_callback(called.append)
        del buffers
        for future in futures:
            getattr(future, how)()
        assert all(future.cancelled() and future.cancel() for future in futures) and called == futures[:1]
        assert all(reference() is None for reference in alive) and queue.stats()["cancelled"] == 200
        assert not concurrent.futures.wait(futures, 0).not_done
    with pytest.raises(CancelledError):
        futures[0].result()
    assert names_in(tmp_path) == [path.name]


def test_the_cancelled_futures_of_a_file_are_freed_at_once(path, simulator):
    with cufile.File(path, backend="cufile") as file, simulator.hold("cuFileRead"):
        running = [file.submit_read(bytearray(1)) for _ in range(64)]
        buffer = np.zeros(1 << 20, "uint8")
        alive, future = weakref.ref(buffer), file.submit_read(buffer)
        del buffer
        assert future.cancel() and alive() is None
    assert [future.result() for future in running] == [1] * 64


@pytest.mark.parametrize("how", ["cancel", "abort"])
def test_a_batch_behind_a_stream_is_given_up_without_waiting(queue, path, simulator, stream, how):
    x, host = filled(4, 0), np.zeros(4, "uint8")
    alive = weakref.ref(host)
    with busy_device(simulator):
        x.fill_async(1, stream)
        future = queue.read([(path, x, 0), (path, host, 0)], after=stream)
        del host
        getattr(future, how)()
        assert future.cancelled() and alive() is None and queue.stats()["waiting"] == 0
    queue.close()
    assert (x.numpy() == 1).all()


def test_what_has_started_is_not_cancelled(engine, path, simulator):
    with cufile.Queue(1, engine) as queue, cufile.File(path, backend="cufile") as file:
        with simulator.hold("cuFileRead"):
            future = queue.read([(file, bytearray(4), 0), (path, bytearray(4), 0)])
            simulator.held(1)
            assert not future.cancel() and future.running()
            with pytest.raises(TimeoutError):
                future.result(0.001)
        assert future.result() == [4, 4]


def test_an_abort_waits_for_what_runs_and_starts_no_more(engine, path, simulator):
    blocks = np.zeros((500, 16), "uint8")
    simulator.fail("cuFileBatchIOSetUp", times=len(blocks))
    with cufile.Queue(2, engine) as queue, cufile.File(path, backend="cufile") as file, ThreadPoolExecutor(2) as pool:
        with simulator.hold("cuFileRead"):
            future = queue.read([(file, block, 0) for block in blocks])
            simulator.held(2)
            aborts = [pool.submit(future.abort) for _ in range(2)]
            assert not concurrent.futures.wait(aborts, 0.1).done and not future.done()
        for abort in aborts:
            abort.result(PATIENCE)
        landed = blocks.any(axis=1).sum()
        assert future.cancelled() and 2 <= landed < len(blocks)
        assert queue.stats().items() >= {"completed": landed, "cancelled": len(blocks) - landed, "in_flight": 0}.items()


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("pieces", [1, 2048])
def test_nothing_lands_after_an_abort(queue, tmp_path, direct, pieces):
    buffer = aligned(pieces, (8 << 20) // pieces)
    (tmp_path / "ones").write_bytes(b"\1" * buffer.size)
    with cufile.File(tmp_path / "ones", direct=direct) as file:
        future = queue.read([(file, row, index * row.size) for index, row in enumerate(buffer)])
        eventually(lambda: future.running() or future.done())
        future.abort()
        assert future.cancelled() or sum(future.result(0)) == buffer.size
        buffer.fill(0)
        queue.close()
    assert not buffer.any()


def test_a_page_can_be_reused_after_asyncio_gives_up(path, simulator):
    page = np.zeros(PAGE, "uint8")

    async def give_up(file):
        with simulator.hold("cuFileRead"):
            future = file.submit_read(page)
            simulator.held(1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(future), 0.001)
        await asyncio.to_thread(future.abort)
        page.fill(0)

    with cufile.File(path, backend="cufile") as file:
        asyncio.run(give_up(file))
    assert cufile.default_queue().stats()["in_flight"] == 0 and simulator.leaks() == {} and not page.any()


def test_closing_waits_for_all_that_was_submitted(engine, path, tmp_path, simulator, stream):
    queue, x = cufile.Queue(1, engine), filled(4, 0)
    with ThreadPoolExecutor(2) as pool:
        with busy_device(simulator):
            x.fill_async(1, stream)
            futures = [queue.write([(tmp_path / str(index), x, 0)]) for index in range(10)]
            closings = [pool.submit(queue.close)]
            assert not concurrent.futures.wait(closings, 0.05).done
        closings[0].result(PATIENCE)
    assert [future.result(0) for future in futures] == [[16]] * 10


def test_a_callback_may_close_its_queue(engine, path, simulator):
    queue, closed = cufile.Queue(1, engine), concurrent.futures.Future()
    with occupied(queue, simulator, path):
        first, second = (queue.read([(path, bytearray(4), 0)]) for _ in range(2))
        first.add_done_callback(lambda _: closed.set_result(queue.close()))
    assert closed.result(PATIENCE) is None and second.result(PATIENCE) == [4]


def test_a_batch_outlives_its_queue_its_file_and_its_future(engine, tmp_path, simulator):
    queue, source = cufile.Queue(1, engine), np.ones(100, "uint8")
    alive = weakref.ref(source)
    with simulator.hold("cuFileWrite"), cufile.File(tmp_path / "file", "w", "cufile") as file:
        queue.write([(file, source, 0), (file, source, 100)])
        simulator.held(1)
        del queue, source
        gc.collect()
        assert alive() is not None
    eventually(lambda: alive() is None)
    assert (tmp_path / "file").read_bytes() == b"\1" * 200


def test_a_finished_future_holds_no_buffer(queue, path, tmp_path):
    for name in (path, tmp_path / "absent"):
        buffer = bytearray(PAGE)
        future = queue.read([(name, buffer, 0)], direct=True)
        future.exception()
        buffer.clear()  # which is refused while anything holds it
        assert future.done()


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_a_queue_gives_back_its_threads_and_descriptors(engine, path, open_descriptors, ending):
    def use():
        queue = cufile.Queue(engine=engine)
        queue.read([(path, aligned(PAGE), 0) for _ in range(100)], direct=True).result()
        if ending == "closed":
            queue.close()

    def threads():
        return len(os.listdir("/proc/self/task"))

    use()
    descriptors, before = open_descriptors(), threads()
    for _ in range(10):
        use()
    eventually(lambda: open_descriptors() <= descriptors and threads() <= before + 2)


@pytest.mark.skipif(sanitized, reason="a sanitizer keeps what is freed")
def test_memory_stays_bounded_however_much_is_submitted(engine, tmp_path):
    code = """
        def peak():
            return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if "VmHWM" in line)
        name, page, unaligned = sys.argv[2], mmap.mmap(-1, 4096), memoryview(bytearray((1 << 20) + 1))[1:]
        with cufile.Queue(8, sys.argv[1]) as queue, cufile.File(name, "w+", direct=True) as file:
            file.truncate(1 << 20)
            def work(rounds):
                queue.read([(file, unaligned, 0)] * 10 * rounds).result()  # each needs a bounce buffer
                for _ in range(rounds):
                    futures = [queue.read([(file, page, 0), (name, page, 0)]) for _ in range(400)]
                    futures += [queue.read([(name + "?", page, 0)]) for _ in range(100)]
                    futures[-1].abort()
                    for future in futures[:-1]:
                        future.exception()
            work(3)
            before = peak()
            work(30)
            print(peak() - before)
    """
    assert int(run_on_host(code, engine, tmp_path / "file").stdout) <= 10
