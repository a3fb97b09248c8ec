"""What a queue transfers, what it refuses, and what it reports."""

import asyncio
import concurrent.futures
import errno
import io
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.queues import PAGE, PATIENCE, PLACES, aligned, evict, in_aligned_memory, names_in, to_host

import accelrt
from accelrt import cuda, cufile

pytestmark = pytest.mark.threads


def test_a_queue_describes_itself(engine):
    with cufile.Queue(engine=engine) as usual, cufile.Queue(3, engine) as shallow:
        assert (usual.engine, usual.depth, shallow.depth) == (engine, 64, 3) and usual.engine_reason
        counters = "submitted completed failed cancelled bytes_read bytes_written in_flight most_in_flight waiting"
        assert usual.stats() == dict.fromkeys([*counters.split(), "threads"], 0)


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ValueError, {"depth": 0}),
        (ValueError, {"depth": -1}),
        ((ValueError, OverflowError), {"depth": 2**40}),
        (TypeError, {"depth": 1.5}),
        (ValueError, {"engine": "libaio"}),
        ((TypeError, ValueError), {"engine": 1}),
    ],
)
def test_a_bad_setting_is_named(error, options):
    with pytest.raises(error, match=next(iter(options))):
        cufile.Queue(**options)


def test_the_default_queue_serves_files_and_cannot_be_closed(path):
    with cufile.default_queue() as queue:
        before = queue.stats()
    queue.close()
    with cufile.File(path) as file:
        assert file.submit_read_many([(bytearray(5), 0), (bytearray(6), 0)], priority=1).result() == [5, 6]
    assert cufile.default_queue() is queue and queue.stats()["bytes_read"] == before["bytes_read"] + 11


@pytest.mark.parametrize("direct", [False, True])
def test_one_call_mixes_files_paths_and_places(queue, tmp_path, backend, direct, random):
    blocks = random.integers(256, size=(4, len(PLACES), 2 * PAGE), dtype="uint8")
    names = [tmp_path / str(index) for index in range(4)]

    def requests(files, contents):
        return [
            (file, place(block), index * len(block))
            for file, row in zip(files, contents, strict=True)
            for index, (place, block) in enumerate(zip(PLACES.values(), row, strict=True))
        ]

    with cufile.File(names[0], "w+", backend, direct=direct) as file:
        files = [file, names[1], str(names[2]), os.fsencode(names[3])]
        assert queue.write(iter(requests(files, blocks)), direct=direct).result() == [2 * PAGE] * 16
        back = requests(files, np.zeros_like(blocks))
        assert queue.read(back, direct=direct).result() == [2 * PAGE] * 16
    assert [name.read_bytes() for name in names] == [row.tobytes() for row in blocks]
    assert b"".join(to_host(buffer).tobytes() for _, buffer, _ in back) == blocks.tobytes()


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_reads_around_the_end(queue, path, data, place, direct):
    last_page = len(data) // PAGE * PAGE
    offsets = [last_page - 2 * PAGE, last_page - PAGE, last_page, len(data) - 1, len(data), last_page + PAGE, 2**40]
    buffers = [PLACES[place](np.full(2 * PAGE, 7, "uint8")) for _ in offsets]
    evict(path)
    counts = queue.read([(path, *pair) for pair in zip(buffers, offsets, strict=True)], direct=direct).result()
    for buffer, offset, count in zip(map(to_host, buffers), offsets, counts, strict=True):
        assert buffer[:count].tobytes() == data[offset : offset + 2 * PAGE].tobytes() and (buffer[count:] == 7).all()


def test_a_read_that_is_partly_cached_is_whole(queue, path, data):
    buffer = np.zeros(8 * PAGE, "uint8")
    evict(path)
    with cufile.File(path) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        os.pread(file.fileno(), PAGE, 0)
        assert queue.read([(file, buffer, 5)]).result() == [len(buffer)]
    assert (buffer == data[5 : 5 + len(buffer)]).all()


def test_nothing_to_do(queue, path):
    assert queue.read([]).result() == queue.write([], sync=True).result() == []
    assert queue.read([(path, bytearray(), 0), (path, bytearray(4), 0, 0)]).result() == [0, 0]


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize(("place", "offset"), [("aligned", 0), ("host", 77), ("device", PAGE)])
def test_large_transfers_by_path(queue, tmp_path, place, offset, direct, random):
    data = np.frombuffer(random.bytes((9 << 20) + 123), "uint8")
    back = PLACES[place](np.zeros(12 << 20, "uint8"))
    assert queue.write([(tmp_path / "large", PLACES[place](data), offset)], direct=direct).result() == [len(data)]
    assert queue.read([(tmp_path / "large", back, offset)], direct=direct).result() == [len(data)]
    assert (tmp_path / "large").stat().st_size == offset + len(data)
    assert np.array_equal(to_host(back)[: len(data)], data) and not to_host(back)[len(data) :].any()


@pytest.mark.parametrize("place", ["aligned", "device"])
def test_direct_writes_that_share_blocks_lose_nothing(queue, tmp_path, place, random):
    data = random.integers(1, 256, size=40 * PAGE + 1, dtype="uint8")
    cuts = sorted({0, len(data), *random.integers(len(data), size=40).tolist(), *range(0, len(data), 5 * PAGE)})
    source = PLACES[place](data)
    requests = [(tmp_path / "file", source, cuts[at], size, cuts[at]) for at, size in enumerate(np.diff(cuts))]
    assert sum(queue.write(requests, direct=True).result()) == len(data)
    assert (tmp_path / "file").read_bytes() == data.tobytes()


SLOT = 3 * PAGE
EDGES = st.one_of(st.integers(0, SLOT), st.sampled_from([0, 1, 512, PAGE - 1, PAGE, 2 * PAGE, SLOT]))
# The key is a file and a slot in it, so that the requests of a call never overlap.
BATCHES = st.dictionaries(
    st.tuples(st.integers(0, 3), st.integers(0, 2)), st.tuples(st.sampled_from(list(PLACES)), EDGES, EDGES, EDGES)
)


@settings(max_examples=30)
@given(depth=st.sampled_from([1, 2, 64]), calls=st.lists(st.tuples(st.booleans(), st.booleans(), BATCHES), max_size=5))
def test_any_calls_match_a_model(engine, tmp_path, depth, calls):
    names, models = [tmp_path / str(index) for index in range(4)], [bytearray() for _ in range(4)]
    random = np.random.default_rng(0)
    for name in names:
        name.write_bytes(b"")
    with (
        cufile.Queue(depth, engine) as queue,
        cufile.File(names[0], "r+") as plain,
        cufile.File(names[1], "r+", "posix", direct=True) as unbuffered,
    ):
        files = [plain, unbuffered, *names[2:]]
        for write, direct, batch in calls:
            requests, expected, counts = [], [], []
            for replaced in {index for index, _ in batch if write and index >= 2}:
                models[replaced].clear()
            for (index, slot), (place, start, size, skipped) in batch.items():
                if direct and index == 0:
                    continue
                offset, size, model = slot * SLOT + start, min(size, SLOT - start), models[index]
                values = random.integers(256, size=skipped + size + 5, dtype="uint8")
                requests.append((files[index], PLACES[place](values), offset, size, skipped))
                if write and size:
                    model += bytes(max(offset - len(model), 0))
                    model[offset : offset + size] = values[skipped:-5].tobytes()
                there = np.frombuffer(model[offset : offset + size], "uint8")
                values[skipped : skipped + len(there)] = there
                expected.append(values.tobytes())
                counts.append(len(there))
            submit = partial(queue.write, replace=True) if write else queue.read
            assert submit(requests, direct=direct).result() == counts
            assert [to_host(request[1]).tobytes() for request in requests] == expected
            assert [name.read_bytes() for name in names] == models
        assert queue.stats()["most_in_flight"] <= depth
    assert names_in(tmp_path) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("operation", ["read", "write"])
def test_a_bad_request_is_named_and_none_runs(queue, tmp_path, path, data, operation, open_descriptors):
    buffer, before = np.zeros(16, "uint8"), open_descriptors()
    for error, message, request in [
        (TypeError, "", buffer),
        (TypeError, "", (path, buffer)),
        (TypeError, "", (path, buffer, 0, 1, 0, 0)),
        (TypeError, "file", (3, buffer, 0)),
        (TypeError, "file", (None, buffer, 0)),
        (ValueError, "NUL", (f"{path}\0.txt", buffer, 0)),
        (TypeError, "buf", (path, "text", 0)),
        (ValueError, "C-contiguous", (path, buffer[::2], 0)),
        (ValueError, "offset", (path, buffer, -1)),
        (TypeError, "offset", (path, buffer, 1.0)),
        (OverflowError, "offset", (path, buffer, 2**63 - 2)),
        (ValueError, "size 17", (path, buffer, 0, 17)),
        (ValueError, "buf_offset 17", (path, buffer, 0, None, 17)),
    ]:
        with pytest.raises(error, match=f"request 1: .*{message}"):
            getattr(queue, operation)([(path, buffer, 0), request])
    for error, options in [
        (TypeError, {"priority": 0.5}),
        ((OverflowError, ValueError), {"priority": 2**70}),
        (TypeError, {"after": "soon"}),
    ]:
        with pytest.raises(error, match=next(iter(options))):
            getattr(queue, operation)([(path, buffer, 0)], **options)
    assert queue.stats()["submitted"] == 0 and open_descriptors() == before
    assert not buffer.any() and path.read_bytes() == data.tobytes() and names_in(tmp_path) == [path.name]


def test_a_file_or_buffer_that_cannot_serve_is_refused_at_the_call(queue, path, tmp_path):
    with cufile.File(path) as readable, cufile.File(tmp_path / "new", "w") as writable:
        with pytest.raises(ValueError, match="request 0: buf is read-only"):
            queue.read([(readable, bytes(4), 0)])
        with pytest.raises(io.UnsupportedOperation, match="writing"):
            queue.write([(writable, b"x", 0), (readable, b"x", 0)])
        with pytest.raises(io.UnsupportedOperation, match="reading"):
            queue.read([(writable, bytearray(1), 0)])
    with pytest.raises(accelrt.Closed):
        queue.read([(readable, bytearray(1), 0)])
    queue.close()
    with pytest.raises(accelrt.Closed):
        queue.read([(path, bytearray(1), 0)])
    assert (tmp_path / "new").read_bytes() == b""


def test_a_failed_batch_gives_the_result_of_each_request(queue, path, data, tmp_path):
    buffers = np.zeros((5, 10), "uint8")
    files = [path, tmp_path / "absent", path, tmp_path, path]
    error = queue.read([(file, buffer, len(data) - 8) for file, buffer in zip(files, buffers, strict=True)]).exception()
    assert type(error) is FileNotFoundError and os.fspath(error.filename) == str(tmp_path / "absent")
    assert error.results[::2] == [8] * 3 and (buffers[::2, :8] == data[-8:]).all()
    assert [each.errno for each in error.results[1::2]] == [errno.ENOENT, errno.EISDIR]
    assert os.fspath(error.results[3].filename) == str(tmp_path)
    assert queue.stats().items() >= {"submitted": 5, "completed": 3, "failed": 2, "bytes_read": 24}.items()


def test_one_write_of_five_fails(queue, tmp_path):
    with cufile.File(tmp_path / "file", "w") as file, cufile.File("/dev/full", "w") as full:
        error = queue.write([(full if at == 3 else file, b"x", at) for at in range(5)]).exception()
    assert (error.errno, error.filename) == (errno.ENOSPC, "/dev/full")
    assert [getattr(each, "errno", each) for each in error.results] == [1, 1, 1, errno.ENOSPC, 1]
    assert (tmp_path / "file").read_bytes() == b"xxx\0x"


@pytest.mark.parametrize("form", ["read_many", "write_many", "submit_read_many", "submit_write_many"])
def test_the_batches_of_a_file_give_results_too(path, simulator, form):
    simulator.fail("cuFileBatchIOSetUp", times=99)
    simulator.fail("cuFileRead" if "read" in form else "cuFileWrite", errno.EIO, after=2)
    with cufile.File(path, "r+", "cufile") as file, pytest.raises(OSError, match="data.bin") as caught:
        getattr(file, form)([(bytearray(3), PAGE * at) for at in range(5)]).result()
    assert sorted(getattr(each, "errno", each) for each in caught.value.results) == [3, 3, 3, 3, errno.EIO]


def test_the_counters_add_up(queue, tmp_path):
    blocks = aligned(300, PAGE)
    requests = [(tmp_path / "file", block, index * PAGE) for index, block in enumerate(blocks)]
    queue.write(requests, direct=True).result()
    queue.read(requests[:100], direct=True).result()
    stats = queue.stats()
    assert 1 <= stats.pop("most_in_flight") <= queue.depth and stats.pop("threads") <= queue.depth + 2
    moved = {"submitted": 400, "completed": 400, "bytes_written": 300 * PAGE, "bytes_read": 100 * PAGE}
    assert stats == moved | dict.fromkeys(["failed", "cancelled", "in_flight", "waiting"], 0)


@pytest.mark.parametrize("direct", [False, True], ids=["cached", "direct"])
def test_a_future_is_a_standard_one(queue, path, direct):
    def submit():
        return queue.read([(path, aligned(PAGE), 0)], direct=direct)

    async def gathered():
        return await asyncio.gather(*(asyncio.wrap_future(submit()) for _ in range(20)))

    futures, called = [submit() for _ in range(20)], []
    assert set(concurrent.futures.as_completed(futures, PATIENCE)) == set(futures)
    assert not concurrent.futures.wait([submit(), submit()], PATIENCE).not_done
    assert asyncio.run(gathered()) == [[PAGE]] * 20
    future = futures[0]
    future.add_done_callback(called.append)
    future.abort()
    assert isinstance(future, concurrent.futures.Future) and called == [future] and "finished" in repr(future)
    assert future.done() and not (future.cancel() or future.cancelled() or future.running() or future.exception())


def test_a_callback_may_submit_wait_and_fail(queue, path, simulator, caplog):
    outcome = concurrent.futures.Future()

    def read_more(_):
        outcome.set_result(queue.read([(path, aligned(PAGE), 0)], direct=True).result(PATIENCE))

    with cufile.File(path, backend="cufile") as file, simulator.hold("cuFileRead"):
        future = queue.read([(file, bytearray(1), 0)])
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(read_more)
    assert outcome.result(PATIENCE) == [PAGE] and "ZeroDivisionError" in caplog.text


def test_threads_share_a_queue(engine, tmp_path):
    def round_trips(seed):
        random, name = np.random.default_rng(seed), tmp_path / str(seed)
        for turn in range(20):
            values = random.integers(256, size=(3, PAGE), dtype="uint8")
            source = cuda.to_device(values) if turn % 4 == 0 else in_aligned_memory(values)
            back, options = aligned(3, PAGE), {"priority": turn % 3 - 1, "direct": turn % 2 == 1}
            queue.write([(name, source[row], row * PAGE) for row in range(3)], **options).result()
            queue.read([(name, aligned(PAGE), 0) for _ in range(5)], **options).abort()
            queue.read([(name, back[row], row * PAGE) for row in range(3)], **options).result()
            assert np.array_equal(back, values)

    with cufile.Queue(4, engine) as queue, ThreadPoolExecutor(6) as pool:
        list(pool.map(round_trips, range(6)))
        stats = queue.stats()
    assert stats["submitted"] == stats["completed"] + stats["cancelled"] == 6 * 20 * 11
    assert stats["most_in_flight"] <= 4 and stats["in_flight"] == 0
