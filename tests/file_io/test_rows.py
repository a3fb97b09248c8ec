"""Rows at offsets that are given as an array."""

import array
import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import sanitized
from support.foreign import lag
from support.queues import PLACES, evict, run_on_host, to_host

import accelrt
from accelrt import cuda, cufile, neuron

pytestmark = pytest.mark.threads


def rows_of(data, offsets, width):
    return data[np.add.outer(np.asarray(offsets, "int64"), np.arange(width))]


def mappings_of(path):
    with open("/proc/self/maps") as maps:
        return sum(str(path) in line for line in maps)


@pytest.mark.parametrize("place", ["host", "aligned", "device"])
@given(
    count=st.sampled_from([0, 1, 5, 40, 2500]),
    width=st.sampled_from([0, 1, 24, 512, 4096, 9000]),
    order=st.sampled_from(["scattered", "adjacent", "shuffled"]),
    direct=st.booleans(),
    is_cold=st.booleans(),
)
def test_rows_are_what_numpy_indexes(path, data, place, count, width, order, direct, is_cold):
    random, count = np.random.default_rng(count), min(count, 40 if width > 512 or direct else count)
    offsets = np.arange(count) * width % (len(data) - width)
    offsets = {"scattered": random.integers(len(data) - width + 1, size=count), "adjacent": offsets}.get(
        order, random.permutation(offsets)
    )
    out = PLACES[place](np.zeros((count, width), "uint8"))
    if is_cold:
        evict(path)
    with cufile.File(path, direct=direct) as file:
        assert file.read_rows(out, offsets) == count * width
    assert np.array_equal(to_host(out), rows_of(data, offsets, width))


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("place", ["host", "aligned", "device"])
@pytest.mark.parametrize(("width", "pitch"), [(7, 7), (100, 130), (4096, 4096), (4096, 8192)])
def test_written_rows_land_at_their_offsets_and_nowhere_else(tmp_path, random, backend, place, direct, width, pitch):
    expected, x = random.integers(256, size=(300, pitch), dtype="uint8"), random.integers(256, size=(290, width))
    expected.tofile(tmp_path / "file")
    numbers = random.permutation(300)[:290]
    expected[numbers, :width] = x
    with cufile.File(tmp_path / "file", "r+", backend, direct=direct) as file:
        assert file.write_rows(PLACES[place](x.astype("uint8")), numbers * pitch) == 290 * width
        out = PLACES[place](np.zeros((290, width), "uint8"))
        assert file.submit_read_rows(out, numbers * pitch).result() == 290 * width
    assert (tmp_path / "file").read_bytes() == expected.tobytes() and np.array_equal(to_host(out), x)


@pytest.mark.parametrize("place", ["host", "device"])
def test_the_rows_may_lie_apart_in_memory(path, data, place):
    whole, offsets = PLACES[place](np.zeros((100, 3, 16), "uint8")), np.arange(100) * 16
    with cufile.File(path) as file:
        file.read_rows(whole[:, 1], offsets)
        with pytest.raises(ValueError, match=r"each out\[i\] must be C-contiguous"):
            file.read_rows(whole[:, :, 1], offsets)
    assert np.array_equal(to_host(whole)[:, 1], rows_of(data, offsets, 16)) and not to_host(whole)[:, ::2].any()


@pytest.mark.parametrize(
    "offsets",
    [
        [8, np.int16(0), 100],
        (8, 0, 100),
        array.array("I", [8, 0, 100]),
        np.array([100, 1, 0, 1, 8])[::-2],
        *(np.array([8, 0, 100], dtype) for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint64")),
    ],
)
def test_any_integers_serve_as_offsets(path, data, offsets):
    with cufile.File(path) as file:
        assert file.read_rows(out := np.zeros((3, 2), "float32"), offsets) == 24
    assert np.array_equal(out.view("uint8"), rows_of(data, [8, 0, 100], 8))


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ([0, 8], ValueError, "3 rows, but there are 2 offsets"),
        ([0, -8, 16], ValueError, r"offsets\[1\] is -8"),
        (np.array([0, 8, 2**63 - 1]), OverflowError, r"offsets\[2\]"),
        (np.array([0, 8, 2**63], "uint64"), OverflowError, f"is {2**63}"),
        ([0, 8, 2**64], OverflowError, "offsets"),
        ([16, 0, 9], ValueError, r"offsets\[0\] is 16: two rows overlap"),
        ([0, 8, 0], ValueError, r"offsets\[2\] is 0: two rows overlap"),
        (np.array([0.0, 8, 16]), TypeError, "integers.*float64"),
        (np.array([0, 8, 16], ">i8"), TypeError, "byte order"),
        (np.ones(3, bool), TypeError, "bool"),
        ([True, False, True], TypeError, "bool"),
        ([0, 8.0, 16], TypeError, "offsets"),
        (np.zeros((3, 1), int), ValueError, "one dimension"),
        (None, TypeError, "offsets must be an array"),
    ],
)
def test_bad_offsets_are_named_and_nothing_is_written(path, data, offsets, error, message):
    with cufile.File(path, "r+") as file:
        for write in (file.write_rows, file.submit_write_rows):
            with pytest.raises(error, match=message):
                write(np.ones(3), offsets)
    assert path.read_bytes() == data.tobytes()


def test_other_refusals(path):
    with cufile.File(path) as file:
        with pytest.raises(ValueError, match="host memory"):
            file.read_rows(np.ones(1), cuda.to_device(np.zeros(1, int)))
        with pytest.raises(ValueError, match="at least one dimension"):
            file.read_rows(np.array(1), [0])
        with pytest.raises(ValueError, match="read-only"):
            file.read_rows(b"ab", [0, 1])
        with pytest.raises(ValueError, match="must rise"):
            file.read_rows(np.ones(2)[::-1], [0, 1])
        with pytest.raises(OSError, match="writing"):
            file.write_rows(np.ones(1), [0])


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize("size", [0, 50_000, 99_990], ids=["emptied", "halved", "within its last page"])
def test_a_row_of_a_file_that_was_truncated_raises(path, count, place, size):
    offsets, out = np.zeros(count, int), PLACES[place](np.zeros((count, 20), "uint8"))
    offsets[-2] = 99_980
    with cufile.File(path) as file:
        file.read_rows(out, offsets)
        os.truncate(path, size)
        row = count - 2 if size else 0
        with pytest.raises(EOFError, match=f"data.bin' ends before the end of row {row},"):
            file.read_rows(out, offsets)
        assert isinstance(file.submit_read_rows(out, offsets).exception(), EOFError)


def test_one_mapping_is_kept_follows_the_file_and_goes_with_it(path, data):
    out, offsets = np.zeros((64, 8), "uint8"), np.arange(64) * 100
    with cufile.File(path, "r+") as file, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: file.read_rows(out.copy(), offsets), range(20))) == {512}
        assert mappings_of(path) == 1
        for start in range(0, 20 * len(data), len(data)):
            file.write(~data, start)
            file.read_rows(out, start + offsets)
            assert np.array_equal(out, rows_of(~data, offsets, 8))
        assert mappings_of(path) <= 6
    assert mappings_of(path) == 0


def test_a_file_that_cannot_be_mapped():
    with cufile.File("/dev/zero") as file:
        assert file.read_rows(out := np.ones((100, 8), "uint8"), np.arange(100) * 64) == 800 and not out.any()


def test_narrow_rows_reach_a_device_in_a_few_copies(path, data, random, simulator):
    out, offsets = cuda.empty((2000, 64), "uint8"), random.integers(100_000 - 64, size=2000)
    with cufile.File(path, backend="posix") as file:
        file.read_rows(out, offsets)
    assert sum(count for name, count in simulator.calls.items() if name.startswith("cuMemcpy")) == 2
    assert np.array_equal(out.numpy(), rows_of(data, offsets, 64))


def test_rows_wait_for_the_work_on_them_and_the_offsets_are_copied(tmp_path, stream):
    x, offsets = cuda.to_device(np.zeros((50, 2, 4), "uint8")), np.arange(50) * 4
    with cufile.File(tmp_path / "file", "w") as file:
        lag(stream)
        x[49].fill_async(7, stream)
        future = file.submit_write_rows(x[:, 1], offsets)
        offsets.fill(0)
        assert future.result() == 200
    assert (tmp_path / "file").read_bytes() == bytes(196) + b"\7" * 4


@pytest.mark.neuron
@pytest.mark.parametrize("count", [3, 200])
def test_rows_of_a_neuron_tensor(path, data, random, tmp_path, count):
    tensor, offsets = neuron.Tensor.from_numpy(np.zeros((count, 32), "uint8")), random.integers(9000, size=count)
    with cufile.File(path) as file, cufile.File(tmp_path / "out", "w") as other:
        reading = file.submit_read_rows(tensor, offsets)
        assert other.write_rows(tensor, np.arange(count)[::-1] * 32) == reading.result() == count * 32
    assert (tmp_path / "out").read_bytes() == rows_of(data, offsets[::-1], 32).tobytes()


@pytest.mark.skipif(sanitized, reason="a child may inherit a sanitizer's locks while they are held")
def test_a_forked_child_reads_rows(path):
    code = """
        import numpy as np
        file, out, offsets = cufile.File(sys.argv[1]), np.zeros((5000, 8), "uint8"), np.arange(5000) * 16
        file.read_rows(out, offsets)
        if not os.fork():
            file.read_rows(again := np.zeros_like(out), offsets)
            os._exit(int((again != out).any()))
        print(os.wait()[1])
    """
    assert run_on_host(code, path).stdout == "0\n"


@pytest.mark.parametrize("direct", [False, True])
def test_a_pickled_file_is_the_same_file(path, data, monkeypatch, direct):
    monkeypatch.chdir(path.parent)
    with cufile.File(path.name, backend="posix", direct=direct) as file:
        monkeypatch.chdir("/")
        path.rename(path.with_name("renamed"))
        path.write_bytes(b"another")
        with pickle.loads(pickle.dumps(file)) as other, copy.deepcopy(file) as third:
            assert (other.mode, other.backend, third.size) == ("r", "posix", len(data))
            assert other.read(out := bytearray(9), 1) == 9 and out == data[1:10].tobytes()


def test_a_new_file_that_has_the_old_ones_inode_is_not_taken_for_it(path):
    with cufile.File(path) as file:
        pickled = pickle.dumps(file)
    path.unlink()
    path.write_bytes(b"another")
    with pytest.raises(OSError, match="replaced"):
        pickle.loads(pickled)


def test_what_is_not_pickled(path):
    with cufile.File(path) as file:
        pickled = pickle.dumps(file)
        path.unlink()
        path.write_bytes(b"another")
        with pytest.raises(OSError, match="replaced after it was pickled"):
            pickle.loads(pickled)
        with pytest.raises(OSError, match="removed or replaced"):
            pickle.dumps(file)
    with pytest.raises(accelrt.Closed):
        pickle.dumps(file)
    for mode in ("r+", "w", "w+", "a+"):
        with cufile.File(path, mode) as file, pytest.raises(TypeError, match="open as 'r'"):
            pickle.dumps(file)
