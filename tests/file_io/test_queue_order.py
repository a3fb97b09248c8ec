"""What a request waits for: its turn, a free place, a stream or an event."""

import itertools

import numpy as np
import pytest
from support import filled, foreign
from support.foreign import lag
from support.queues import PAGE, PATIENCE, aligned, busy_device, occupied

import accelrt
from accelrt import cuda, cufile

pytestmark = pytest.mark.threads


def floats_in(path):
    return set(np.fromfile(path, "float32").tolist())


@pytest.mark.parametrize("direct", [False, True])
def test_the_higher_priority_goes_first_and_then_the_earlier(engine, path, tmp_path, simulator, direct):
    priorities = [0, 5, -3, 0, 5, 2**20, 0, -3]
    turns = range(len(priorities))
    (tmp_path / "labels").write_bytes(b"".join(bytes([turn]) * PAGE for turn in turns))
    # Each two batches read their own labels into one page, which keeps that of the later.
    pages = {pair: aligned(PAGE) for pair in itertools.combinations(turns, 2)}
    with cufile.Queue(1, engine) as queue, occupied(queue, simulator, path):
        for turn in turns:
            requests = [(tmp_path / "labels", page, turn * PAGE) for pair, page in pages.items() if turn in pair]
            queue.read(requests, priority=priorities[turn], direct=direct)
    later = [page[0] for page in pages.values()]
    assert sorted(turns, key=later.count) == sorted(turns, key=lambda turn: -priorities[turn])


@pytest.mark.parametrize(("priority", "goes_first"), [(0, True), (1, True), (-1, False)])
def test_a_small_read_overtakes_a_bulk_write_unless_told_not_to(
    engine, path, tmp_path, simulator, priority, goes_first
):
    bulk, seen = np.ones(8 << 20, "uint8"), bytearray(b"?")
    with cufile.File(tmp_path / "file", "w+") as file:
        file.write(b"\0")
        with cufile.Queue(1, engine) as queue, occupied(queue, simulator, path):
            queue.write([(file, bulk, 0)])
            queue.read([(file, seen, 0)], priority=priority)
    assert seen == (b"\0" if goes_first else b"\1")


def test_a_small_read_overtakes_a_bulk_transfer_that_has_begun(engine, tmp_path, simulator):
    bulk, seen = np.ones(40 << 20, "uint8"), bytearray(1)
    with cufile.File(tmp_path / "file", "w", "cufile") as file, cufile.Queue(1, engine) as queue:
        with simulator.hold("cuFileWrite"):
            writing = queue.write([(file, bulk, 0)])
            simulator.held(1)
            reading = queue.read([(tmp_path / "file", seen, len(bulk) - 1)])
        assert reading.result() == [0] and writing.result() == [len(bulk)]


@pytest.mark.parametrize("depth", [1, 5, 40])
def test_the_depth_is_reached_and_never_passed(engine, path, simulator, depth):
    with cufile.Queue(depth, engine) as queue:
        with occupied(queue, simulator, path):
            futures = [
                queue.read([(path, aligned(PAGE), 0)], direct=direct, priority=9) for direct in (False, True) * 9
            ]
            assert queue.stats()["in_flight"] == depth and not any(future.done() for future in futures)
        assert [future.result() for future in futures] == [[PAGE]] * 18
        assert queue.stats()["most_in_flight"] == depth


def test_one_full_queue_does_not_hold_up_another(engine, queue, path, simulator):
    with cufile.Queue(2, engine) as full, occupied(full, simulator, path):
        assert queue.read([(path, aligned(PAGE), 0)], direct=True).result(PATIENCE) == [PAGE]


AFTER = {
    "the buffer's own stream": lambda stream: None,
    "a stream": lambda stream: stream,
    "a stream's handle": lambda stream: stream.handle,
    "an event": lambda stream: stream.record(),
}


@pytest.mark.parametrize("after", AFTER)
def test_transfers_come_after_enqueued_work(queue, tmp_path, stream, after):
    x, seen = filled(1000, 0), cuda.empty(1000)
    lag(stream)
    x.fill_async(1, stream)
    queue.write([(tmp_path / "x", x, 0)], after=AFTER[after](stream)).result()
    lag(stream)
    x.fill_async(2, stream)
    cuda.copy_async(seen, x, stream)
    queue.read([(tmp_path / "x", x, 0)], after=AFTER[after](stream)).result()
    assert floats_in(tmp_path / "x") == {1} and (seen.numpy() == 2).all() and (x.numpy() == 1).all()


def test_after_another_librarys_stream_into_its_memory(queue, tmp_path):
    theirs, owner = foreign.Stream(), filled(1000, 0)
    foreign.fill(theirs.handle, owner.ptr, 1000, 3)
    future = queue.write([(tmp_path / "x", cuda.from_address(owner.ptr, 4000, "uint8"), 0)], after=theirs)
    assert future.result() == [4000] and floats_in(tmp_path / "x") == {3}


def test_host_memory_waits_too(queue, tmp_path, stream):
    pinned = cuda.empty_pinned(1000)
    plain = np.from_dlpack(pinned)
    lag(stream)
    cuda.copy_async(pinned, filled(1000, 4), stream)
    queue.write([(tmp_path / "x", plain, 0)], after=stream.record()).result()
    assert floats_in(tmp_path / "x") == {4}


@pytest.mark.parametrize("form", ["submit_write", "submit_write_many"])
def test_the_futures_of_a_file_take_after(tmp_path, form):
    theirs, x = foreign.Stream(), filled(1000, 0)
    foreign.fill(theirs.handle, x.ptr, 1000, 5)
    with cufile.File(tmp_path / "x", "w") as file:
        getattr(file, form)([(x, 0)] if "many" in form else x, after=cuda.Event().record(theirs), priority=2).result()
    assert floats_in(tmp_path / "x") == {5}


@pytest.mark.parametrize("then", ["recorded again", "closed"])
def test_an_event_is_taken_as_it_stands(queue, tmp_path, simulator, then):
    theirs, idle, x, event = foreign.Stream(), cuda.Stream(), filled(1000, 0), cuda.Event()
    earlier = filled(1, 0)
    with busy_device(simulator):
        earlier.fill_async(1, idle)
        queue.write([(tmp_path / "earlier", earlier, 0)])
        foreign.fill(theirs.handle, x.ptr, 1000, 6)
        future = queue.write([(tmp_path / "x", x, 0)], after=event.record(theirs))
        event.close() if then == "closed" else event.record(idle)
    assert future.result() == [4000] and floats_in(tmp_path / "x") == {6}


def test_an_event_that_was_never_recorded_holds_nothing_up(queue, path):
    assert queue.read([(path, bytearray(4), 0)], after=cuda.Event()).result(PATIENCE) == [4]


def test_a_closed_event_or_a_capture_is_refused_at_the_call(queue, path, stream):
    x, event = filled(1, 0), cuda.Event()
    event.close()
    with pytest.raises(accelrt.Closed):
        queue.read([(path, x, 0)], after=event)
    with stream.capture() as graph:
        x.fill_async(1, stream)
        with pytest.raises(accelrt.Busy, match="captur"):
            queue.read([(path, x, 0)], after=stream)
    graph.launch(stream)
    assert x.numpy() == 1 and queue.stats()["submitted"] == 0


@pytest.mark.parametrize("after", AFTER)
def test_batches_behind_a_stream_occupy_nothing(engine, path, tmp_path, simulator, stream, after):
    x = filled((100, 4), 0)
    with cufile.Queue(2, engine) as queue:
        with busy_device(simulator):
            x.fill_async(1, stream)
            waiting = [
                queue.write([(tmp_path / str(row), x[row], 0)], after=AFTER[after](stream)) for row in range(100)
            ]
            for direct in (False, True):
                assert queue.read([(path, aligned(PAGE), 0)], direct=direct).result(PATIENCE) == [PAGE]
            stats = queue.stats()
            assert (stats["waiting"], stats["in_flight"]) == (100, 0) and stats["threads"] < 10
            assert not any(future.done() for future in waiting)
        assert [future.result() for future in waiting] == [[16]] * 100 and queue.stats()["waiting"] == 0


def test_a_files_futures_behind_a_stream_hold_up_no_other(path, simulator, stream):
    x = filled((40, 4), 0)
    with cufile.File(path, "r+") as file, cufile.File(path, direct=True) as direct:
        with busy_device(simulator):
            x.fill_async(1, stream)
            waiting = [file.submit_write(x[row], 16 * row) for row in range(40)]
            assert direct.submit_read(aligned(PAGE), PAGE).result(PATIENCE) == PAGE
        assert [future.result() for future in waiting] == [16] * 40


def test_a_failed_wait_fails_the_batch_and_writes_nothing(queue, tmp_path, simulator, stream):
    x = filled(4, 0)
    x.fill_async(1, stream)
    simulator.fail("cuEventQuery", 700)
    error = queue.write([(tmp_path / "x", x, 0), (tmp_path / "y", b"y", 0)], after=stream).exception()
    assert [each.code for each in error.results] == [700, 700] and not list(tmp_path.iterdir())


@pytest.mark.parametrize("after", ["its event", "its stream", "its current stream"])
def test_after_torch(queue, torch, tmp_path, after):
    pool, ones, side = torch.zeros(4, 256).cuda(), torch.ones(4, 256).pin_memory(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        lag(side.cuda_stream)
        pool.copy_(ones, non_blocking=True)
        if after == "its current stream":
            future = queue.write([(tmp_path / "page", pool[2], 0)])
    if after == "its event":
        event = side.record_event()
        future = queue.write([(tmp_path / "page", pool[2], 0)], after=event)
        event.record(torch.cuda.default_stream())
    elif after == "its stream":
        future = queue.write([(tmp_path / "page", pool[2], 0)], after=side)
    assert future.result() == [1024] and floats_in(tmp_path / "page") == {1}


def test_a_torch_event_is_never_awaited_by_the_caller(queue, torch, simulator, tmp_path):
    pool, ones = torch.zeros(256).cuda(), torch.ones(256).pin_memory()
    pages = cuda.from_address(pool.data_ptr(), (4, 256), "uint8", owner=pool)
    pool.copy_(ones, non_blocking=True)
    event = torch.cuda.current_stream().record_event()
    with busy_device(simulator):
        future = queue.write([(tmp_path / "page", pages[1], 0)], after=event)
        del event
        assert not future.done()
    assert future.result() == [256] and floats_in(tmp_path / "page") == {1}


def test_a_torch_event_that_was_never_recorded_holds_nothing_up(queue, torch, path):
    assert queue.read([(path, bytearray(4), 0)], after=torch.cuda.Event()).result(PATIENCE) == [4]
