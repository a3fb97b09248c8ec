"""Pages of pools, in a file for each path."""

import os
from concurrent.futures import CancelledError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.foreign import lag
from support.queues import PATIENCE, PLACES, names_in, occupied, to_host
from support.system_calls import STOPS, descriptors, pose_as

from accelrt import cuda, cufile, neuron

pytestmark = pytest.mark.threads


@pytest.fixture
def pool(random):
    return random.integers(1, 256, (8, 100), "uint8")


@given(
    pools=st.lists(
        st.tuples(st.sampled_from(list(PLACES)), st.sampled_from([1, 100, 4096, 70_000])), min_size=1, max_size=3
    ),
    order=st.permutations(range(12)),
    counts=st.lists(st.integers(0, 3), max_size=4),
    direct=st.booleans(),
)
def test_a_file_holds_its_pages_of_each_pool_in_turn(queue, tmp_path, pools, order, counts, direct):
    random, numbers = np.random.default_rng(0), iter(order)
    values = [random.integers(1, 256, (12, width), "uint8") for _, width in pools]
    pages = [[next(numbers) for _ in range(count)] for count in counts]
    paths = [tmp_path / "new" / str(number % 2) / str(number) for number in range(len(pages))]
    contents = [b"".join(x[row].tobytes() for x in values) for row in pages]
    sources = [PLACES[place](x) for (place, _), x in zip(pools, values, strict=True)]
    assert queue.write_pages(paths, sources, pages, direct=direct).result() == list(map(len, contents))
    assert [path.read_bytes() for path in paths] == contents
    targets = [PLACES[place](0 * x) for (place, _), x in zip(pools, values, strict=True)]
    assert queue.read_pages(paths, targets, pages, direct=direct).result() == list(map(len, contents))
    for target, x in zip(targets, values, strict=True):
        x[list(order[sum(counts) :])] = 0
        assert np.array_equal(to_host(target), x)


@pytest.mark.parametrize(
    "pages", [[3, 1], np.array([3, 1], "int32"), np.array([[3, 4], [1, 0]]), [np.array([3]), [1, 2]]]
)
def test_the_forms_of_pages(queue, tmp_path, pool, pages):
    queue.write_pages(paths := [tmp_path / "a", os.fsencode(tmp_path / "b")], pool, pages, sync=True).result()
    assert [np.fromfile(path, "uint8").tobytes() for path in paths] == [pool[page].tobytes() for page in pages]


@pytest.mark.parametrize("place", ["host", "device"])
def test_pools_that_are_interleaved(queue, tmp_path, random, place):
    values = random.integers(256, size=(6, 2, 50), dtype="uint8")
    whole = PLACES[place](values)
    queue.write_pages([tmp_path / "a"], [whole[:, 0], whole[:, 1]], [[4, 5]]).result()
    assert (tmp_path / "a").read_bytes() == values[4:].swapaxes(0, 1).tobytes()


@pytest.mark.neuron
def test_a_neuron_tensor_is_a_pool(queue, tmp_path, pool):
    target = neuron.Tensor.from_numpy(0 * pool)
    queue.write_pages([tmp_path / "a"], neuron.Tensor.from_numpy(pool), [[1, 2, 7]]).result()
    assert queue.read_pages([tmp_path / "a"], target, [[0, 5, 6]]).result() == [300]
    assert np.array_equal(target.numpy()[[0, 5, 6]], pool[[1, 2, 7]]) and not target.numpy()[1:5].any()


def test_each_path_has_its_own_result(queue, tmp_path, pool):
    (tmp_path / "whole").write_bytes(b"w" * 250)
    (tmp_path / "short").write_bytes(b"s" * 130)
    paths = [tmp_path / name for name in ("whole", "absent", "short")]
    whole, absent, short = queue.read_pages(paths, pool, [[0, 2], [1, 3], [6, 4]]).exception().results
    assert (whole, short, type(absent), absent.filename) == (200, 130, FileNotFoundError, str(paths[1]))
    blocked, written = queue.write_pages([paths[0] / "x" / "y", paths[1]], pool, [0, 0]).exception().results
    assert isinstance(blocked, NotADirectoryError) and written == 100 and paths[1].read_bytes() == b"w" * 100


def test_skipping_what_exists(queue, tmp_path, pool):
    (tmp_path / "old").write_bytes(b"old")
    paths = [tmp_path / "old", tmp_path / "new"]
    assert queue.write_pages(paths, pool, [0, 1], skip_existing=True).result() == [0, 100]
    assert [path.read_bytes() for path in paths] == [b"old", pool[1].tobytes()]
    assert queue.write_pages(paths, pool, [2, 3]).result() == [100, 100]
    assert paths[0].read_bytes() == pool[2].tobytes() and names_in(tmp_path) == ["new", "old"]


def test_one_path_is_not_written_twice(queue, tmp_path, pool):
    with pytest.raises(ValueError, match="a' would be written twice"):
        queue.write_pages([tmp_path / "a"] * 2, pool, [0, 1])
    queue.write_pages([tmp_path / "a"] * 2, {"only": pool}.values(), iter([1, 1]), skip_existing=True).result()
    assert (tmp_path / "a").read_bytes() == pool[1].tobytes()


def test_the_caller_looks_for_no_file_and_makes_no_folder(engine, path, tmp_path, pool, simulator):
    paths = [tmp_path / "late", tmp_path / "a" / "b" / "c"]
    with cufile.Queue(1, engine) as queue, occupied(queue, simulator, path):
        future, cancelled = (queue.write_pages(each, pool, [0, 1], True) for each in (paths, [tmp_path / "x/y"] * 2))
        assert names_in(tmp_path) == [path.name] and cancelled.cancel()
        paths[0].write_bytes(b"late")
    assert future.result() == [0, 100] and names_in(tmp_path) == ["a", path.name, "late"]
    with pytest.raises(CancelledError) as raised:
        cancelled.result()
    assert len(raised.value.results) == 2


def test_the_write_that_was_submitted_last_wins(engine, path, tmp_path, pool, simulator):
    with cufile.Queue(1, engine) as slow, cufile.Queue(engine=engine) as quick:
        with occupied(slow, simulator, path):
            earlier = slow.write_pages([tmp_path / "a", tmp_path / "b"], pool, [0, 1])
            quick.write([(tmp_path / "a", b"later", 0)]).result(PATIENCE)
            quick.write_pages([f"{tmp_path}/{'./' * n}b" for n in range(6)], pool, range(2, 8)).result(PATIENCE)
        assert earlier.result() == [100, 100]
    assert (tmp_path / "a").read_bytes() == b"later" and (tmp_path / "b").read_bytes() == pool[7].tobytes()


@pytest.mark.parametrize("names_it", [False, True])
def test_pages_wait_for_the_work_on_them(queue, tmp_path, stream, names_it):
    pools = [cuda.to_device(np.zeros((4, 8), "uint8")) for _ in range(2)]
    lag(stream)
    pools[1][3].fill_async(7, stream)
    queue.write_pages([tmp_path / "a"], pools, [3], after=stream if names_it else None).result()
    assert (tmp_path / "a").read_bytes() == bytes(8) + b"\7" * 8


@pytest.mark.parametrize(
    ("paths", "pools", "pages", "error", "message"),
    [
        (["a", "b"], 2, [0, 4], IndexError, r"pages\[1\] is 4.*has 4 pages"),
        (["a", "b"], 1, [[0], [1, -1]], IndexError, r"pages\[1\]\[1\] is -1"),
        (
            ["a", "b"],
            1,
            np.array([[0, 1], [2, 1]]),
            ValueError,
            r"pages\[1\]\[1\] is 1: a page would be read into twice",
        ),
        (["a", "b"], 1, [0], ValueError, "2 paths, but pages has 1"),
        (["a"], 0, [0], ValueError, "pools is empty"),
        ("ab", 1, [0, 1], TypeError, "not one path"),
        (["a", ""], 1, [0, 1], ValueError, "empty"),
        ([3], 1, [0], TypeError, "paths must be"),
        (["a"], 1, 0, TypeError, "not one number"),
        (["a"], 1, np.zeros((1, 1, 1), int), ValueError, "one or two dimensions"),
    ],
)
def test_what_is_refused(queue, pool, paths, pools, pages, error, message):
    with pytest.raises(error, match=message):
        queue.read_pages(paths, [pool, pool[:4]][:pools], pages)
    assert queue.stats()["submitted"] == 0


def stop_a_write_at_each_step(stop, lacks):
    pose_as(*lacks)
    pool, before, number, has_step = np.arange(8, dtype="uint8").reshape(4, 2), descriptors(), 0, True

    def write():
        with cufile.Queue(1, "threads") as queue:
            queue.write_pages([f"{number}/old", f"{number}/a/b/new"], pool, [[3, 1], [0, 2]], sync=True).result()

    while has_step:
        os.mkdir(str(number := number + 1))
        np.array([9], "uint8").tofile(f"{number}/old")
        has_step, error = STOPS[stop](number, write)
        old, new = (
            np.fromfile(f"{number}/{name}", "uint8").tolist() if os.path.exists(f"{number}/{name}") else None
            for name in ("old", "a/b/new")
        )
        assert old in ([9], [6, 7, 2, 3]) and new in (None, [0, 1, 4, 5])
        assert error or (old, new) == ([6, 7, 2, 3], [0, 1, 4, 5])
        assert descriptors() == before
    assert number > 10


@pytest.mark.parametrize("lacks", [(), ("no_tmpfile",)])
@pytest.mark.parametrize("stop", ["failed", "killed"])
def test_a_failure_or_a_kill_leaves_each_file_old_or_new(run_with_faults, stop, lacks):
    run_with_faults(stop_a_write_at_each_step, stop, lacks)
