"""How bytes travel: merged, through buffers, and past the page cache. Counts and held copies show it, and no clock."""

import os
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import sanitized
from support.queues import PAGE, PATIENCE, PLACES, aligned, eventually, evict, run_on_host, to_host

from accelrt import cuda, cufile, neuron
from accelrt._io.engines.system_calls import is_uncached

pytestmark = pytest.mark.threads
MIB = 1 << 20
counts_calls = pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="the kernel counts no system calls")


def system_calls(kind):
    with open("/proc/self/io") as counts:
        return int(counts.read().partition(kind + ":")[2].split()[0])


def copies(simulator):
    return sum(count for name, count in simulator.calls.items() if name.startswith("cuMemcpy"))


def bytes_from_disk():
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512


@pytest.fixture
def large(tmp_path):
    np.arange(80 * MIB // 8).tofile(tmp_path / "large")
    evict(tmp_path / "large")
    with open(tmp_path / "large", "rb") as file:
        if not all(is_uncached(file.fileno(), place * MIB) for place in (78, 79)):
            pytest.skip("this file system does not say what is cached")
    yield tmp_path / "large"
    (tmp_path / "large").unlink()


@counts_calls
@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("call", ["pages", "paths", "files"])
def test_64_files_of_32_pages_take_about_one_call_and_one_copy_each(tmp_path, random, simulator, call, direct):
    values, pages = random.integers(256, size=(2048, PAGE), dtype="uint8"), random.permutation(2048).reshape(64, 32)
    pool, paths = cuda.to_device(values), [tmp_path / str(number) for number in range(64)]
    files = [cufile.File(path, "w+", "posix", 0) for path in paths] if call == "files" else paths
    requests = [
        (file, pool[page], at * PAGE) for file, row in zip(files, pages, strict=True) for at, page in enumerate(row)
    ]
    with cufile.Queue(engine="threads") as queue:
        for operation, counter in (("write", "syscw"), ("read", "syscr")):
            calls_before, copies_before = system_calls(counter), copies(simulator)
            if call == "pages":
                getattr(queue, f"{operation}_pages")(paths, pool, pages, direct=direct).result()
            else:
                getattr(queue, operation)(requests, direct=direct).result()
            assert system_calls(counter) - calls_before <= 96 and copies(simulator) - copies_before == 64
            assert np.array_equal(pool.numpy(), values)
            pool.fill(0)
    assert [path.read_bytes() for path in paths] == [values[row].tobytes() for row in pages]


@counts_calls
@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("place", ["host", "aligned"])
@pytest.mark.parametrize("in_order", [False, True])
def test_neighbours_on_the_host_are_one_call(tmp_path, random, place, direct, in_order):
    values = random.integers(256, size=(200, PAGE), dtype="uint8")
    rows, order = [PLACES[place](row) for row in values], range(200) if in_order else random.permutation(200)
    with cufile.File(tmp_path / "file", "w+", direct=direct) as file, cufile.Queue(engine="threads") as queue:
        for submit, counter in ((queue.write, "syscw"), (queue.read, "syscr")):
            before = system_calls(counter)
            assert submit([(file, rows[n], n * PAGE) for n in order]).result() == [PAGE] * 200
            assert system_calls(counter) - before <= 25 and np.array_equal(rows, values)
            for row in rows:
                row.fill(0)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("place", ["host", "aligned", "device"])
@pytest.mark.parametrize("size", [1000, PAGE])
def test_merged_reads_keep_their_own_counts_at_the_end_of_the_file(queue, path, data, random, place, direct, size):
    offsets = random.permutation(120) * size
    rows = [PLACES[place](np.zeros(size, "uint8")) for _ in offsets]
    evict(path)
    with cufile.File(path, backend="posix") as file:
        counts = queue.read([(file, *each) for each in zip(rows, offsets, strict=True)], direct=direct).result()
    expected = [data[offset : offset + size].tobytes() for offset in offsets]
    assert counts == list(map(len, expected))
    assert [to_host(row).tobytes() for row in rows] == [each.ljust(size, b"\0") for each in expected]


@pytest.mark.parametrize("depth", [4, 48])
def test_the_disk_reads_on_to_the_depth_while_copies_wait(engine, large, simulator, depth):
    x, before = cuda.empty((depth, MIB // 2), "uint8"), bytes_from_disk()
    with cufile.File(large, backend="posix", direct=True) as file, cufile.Queue(depth, engine) as queue:
        with simulator.hold("cuStreamSynchronize"):
            future = queue.read([(file, row, number * MIB) for number, row in enumerate(x)])
            assert simulator.held(depth) == depth and bytes_from_disk() - before >= x.nbytes
        future.result()
    assert x.numpy().view("int64")[:, 0].tolist() == [number * MIB // 8 for number in range(depth)]


def test_slow_copies_overlap(queue, large, simulator):
    x = cuda.empty(32 * MIB, "uint8")
    simulator.delay("cuStreamSynchronize", 0.2)
    with cufile.File(large, backend="posix") as file:
        assert queue.read([(file, x, 0)]).result() == [x.nbytes] and queue.stats()["most_in_flight"] >= 8
    assert np.array_equal(x.numpy().view("int64"), np.arange(x.nbytes // 8))


def test_the_buffers_keep_within_64_mib(large, simulator):
    x = cuda.empty((40, 2 * MIB - PAGE), "uint8")
    with cufile.File(large, backend="posix") as file, ThreadPoolExecutor(40) as pool:
        with simulator.hold("cuStreamSynchronize"):
            futures = [pool.submit(file.read, row) for row in x]
            assert simulator.held(32) == 32
        assert [future.result() for future in futures] == [x[0].nbytes] * 40
    assert simulator.live["pinned memory"] == 32 and (x.numpy().view("int64")[:, -1] == x[0].nbytes // 8 - 1).all()


@pytest.mark.parametrize("by_path", [False, True])
def test_stores_that_wait_for_the_device_do_not_delay_a_load(queue, path, data, tmp_path, simulator, by_path):
    pages, page = cuda.empty((60, 2 * MIB), "uint8"), cuda.empty(1000, "uint8")
    files = [tmp_path / str(n) if by_path else cufile.File(tmp_path / str(n), "w", "posix") for n in range(60)]
    with cufile.File(path, backend="posix") as file, simulator.hold("cuMemcpyDtoHAsync_v2"):
        stores = [queue.write([(each, row, 0)]) for each, row in zip(files, pages, strict=True)]
        simulator.held(12)
        assert queue.read([(path if by_path else file, page, 0)], priority=1).result(PATIENCE) == [1000]
    assert [store.result() for store in stores] == [[2 * MIB]] * 60 and (page.numpy() == data[:1000]).all()
    for number in range(60):
        (tmp_path / str(number)).unlink()


def test_a_write_does_not_keep_its_files_turn_while_it_copies(queue, tmp_path, simulator):
    x = cuda.to_device(np.ones((3, 4), "uint8"))
    with cufile.File(tmp_path / "file", "w", "posix") as file, simulator.hold("cuMemcpyDtoHAsync_v2"):
        futures = [queue.write([(file, row, 4 * number)]) for number, row in enumerate(x)]
        simulator.held(3)
        assert queue.write([(file, b"apart", 12)]).result(PATIENCE) == [5]
        futures.append(queue.write([(file, b"over", 4)]))
    assert [future.result() for future in futures] == [[4]] * 4
    assert (tmp_path / "file").read_bytes() == b"\1\1\1\1over\1\1\1\1apart"


@pytest.mark.neuron
def test_the_disk_reads_on_while_copies_to_a_neuron_tensor_wait(queue, large, simulator):
    tensor, before = neuron.Tensor.from_numpy(np.zeros(2 * MIB, "int64")), bytes_from_disk()
    with cufile.File(large, direct=True) as file:
        with simulator.hold("nrt_tensor_write"):
            future = queue.read([(file, tensor, 0)])
            eventually(lambda: bytes_from_disk() - before >= 16 * MIB)
        future.result()
    assert np.array_equal(tensor.numpy(), np.arange(2 * MIB))


def test_a_read_does_not_wait_behind_the_writes_to_another_file(queue, path, tmp_path, simulator):
    x = cuda.empty(4, "uint8")
    with cufile.File(tmp_path / "file", "w", "posix") as busy, simulator.hold("cuMemcpyDtoHAsync_v2"):
        writes = [queue.write([(busy, b"%4d" % n if n else x, 0)], priority=1) for n in range(400)]
        with cufile.File(path) as other:
            assert queue.read([(other, bytearray(80_000), 0)]).result(PATIENCE) == [80_000]
        assert not any(write.done() for write in writes)
    assert [write.result() for write in writes] == [[4]] * 400 and (tmp_path / "file").read_bytes() == b" 399"


def is_cached(path, shift=0):
    """Looking at a page brings it in, so a second look needs a `shift`."""
    with open(path, "rb") as file:
        return sum(is_uncached(file.fileno(), (8 * place + 1 + shift) * MIB) for place in range(8)) < 4


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize("offset", [0, 8])
def test_a_large_cold_read_bypasses_the_cache_until_it_is_repeated(large, open_descriptors, place, offset):
    with cufile.File(large, backend="posix") as file:
        for is_repeated in (False, True):
            out = PLACES[place](np.zeros(72 * MIB, "uint8"))
            assert file.read(out, offset) == 72 * MIB and is_cached(large, is_repeated) == is_repeated
            assert np.array_equal(to_host(out).view("int64"), offset // 8 + np.arange(9 * MIB))
        descriptors = open_descriptors()
    assert open_descriptors() == descriptors - 2


def test_cached_keeps_to_the_cache(large):
    with cufile.File(large, cached=True) as file:
        assert file.read(np.empty(80 * MIB, "uint8")) == 80 * MIB and is_cached(large)
    with pytest.raises(ValueError, match="exclude"):
        cufile.File(large, cached=True, direct=True)


def test_a_read_past_the_cache_sees_what_was_just_written_and_ends_with_the_file(queue, large):
    out = np.full(81 * MIB // 8, -1)
    with cufile.File(large, "r+") as file:
        file.write(np.array([-2]), 8 * MIB)
        file.truncate(80 * MIB - 8)
        assert queue.read([(file, out, 0)]).result() == [80 * MIB - 8]
        assert queue.write([(file, aligned(PAGE), 0)], direct=True).result() == [PAGE]
    assert out[MIB] == -2 and np.array_equal(out[MIB + 1 : 10 * MIB - 1], np.arange(MIB + 1, 10 * MIB - 1))
    assert (out[10 * MIB - 1 :] == -1).all()


@pytest.mark.skipif(sanitized, reason="a child may inherit a sanitizer's locks while they are held")
def test_a_forked_child_has_buffers_of_its_own(large):
    code = """
        import numpy as np
        file = cufile.File(sys.argv[1], direct=True)
        def is_right():
            return file.read(out := np.zeros(1 << 20, "int64"), 8) and (out == 1 + np.arange(1 << 20)).all()
        assert is_right()
        if not os.fork():
            os._exit(int(not is_right()))
        print(os.wait()[1], is_right())
    """
    assert run_on_host(code, large).stdout == "0 True\n"


@pytest.mark.parametrize("width", [1000, 2 * PAGE, 300_000])
def test_unaligned_direct_reads_leave_the_cache_alone(large, width):
    offsets, out = (8 * np.arange(8) + 1) * MIB + 8, np.zeros((8, width // 8), "int64")
    with cufile.File(large, direct=True) as file:
        file.read_rows(out, offsets)
    assert not is_cached(large) and np.array_equal(out, offsets[:, None] // 8 + np.arange(width // 8))
