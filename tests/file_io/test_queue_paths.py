"""Files that a queue opens by their paths. One that is written appears whole, or not at all."""

import errno
import os
import stat

import numpy as np
import pytest
from support.queues import PAGE, PATIENCE, aligned, eventually, names_in, occupied, run_on_host

import accelrt
from accelrt import cuda, cufile

pytestmark = pytest.mark.threads


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder"


@pytest.mark.parametrize("sync", [False, True])
def test_the_requests_of_a_call_make_one_new_file(queue, folder, sync):
    (folder / "a").write_bytes(b"the old and longer contents")
    requests = [(folder / "a", b"end", 5), (folder / "b", b"b", 0), (str(folder / "a"), b"go", 0)]
    with open(folder / "a", "rb") as reader:
        assert queue.write([*requests, (folder / "empty", b"", 0)], sync=sync, replace=True).result() == [3, 1, 2, 0]
        assert reader.read() == b"the old and longer contents"
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {"a": b"go\0\0\0end", "b": b"b", "empty": b""}


def test_spellings_of_one_path_make_one_file(queue, folder, monkeypatch):
    monkeypatch.chdir(folder)
    spellings = [folder / "a", "a", b"a", "./a", f"{folder}//a"]
    queue.write([(name, b"x", offset) for offset, name in enumerate(spellings)]).result()
    assert (folder / "a").read_bytes() == b"xxxxx"


def test_a_new_file_has_the_usual_permissions(queue, folder):
    (folder / "usual").write_bytes(b"")
    queue.write([(folder / "new", b"x", 0)]).result()
    assert (folder / "new").stat().st_mode == (folder / "usual").stat().st_mode


def test_a_private_file_stays_private(queue, folder):
    (folder / "secret").touch(0o600)
    queue.write([(folder / "secret", b"x", 0)]).result()
    assert stat.S_IMODE((folder / "secret").stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["x" * 255, "página 1\n", os.fsdecode(b"\xff\xfe")], ids=["long", "odd", "not UTF-8"])
def test_any_name_serves_new_or_replaced(queue, folder, name):
    back = bytearray(3)
    for contents in (b"old", b"new"):
        queue.write([(folder / name, contents, 0)]).result()
    assert queue.read([(folder / name, back, 0)]).result() == [3] and back == b"new" and names_in(folder) == [name]


def test_a_file_appears_only_when_it_is_complete(queue, folder, simulator):
    (folder / "old").write_bytes(b"old")
    slow = cuda.to_device(np.frombuffer(b"end", "uint8"))
    with simulator.hold("cuMemcpyDtoHAsync_v2"):
        future = queue.write([(folder / name, *part) for name in ("old", "new") for part in ((b"go", 0), (slow, 2))])
        simulator.held(1)
        assert (folder / "old").read_bytes() == b"old" and not (folder / "new").exists()
    assert future.result() == [2, 3, 2, 3] and [file.read_bytes() for file in folder.iterdir()] == [b"goend"] * 2


def test_a_failure_spoils_only_its_own_file(queue, folder, simulator):
    (folder / "kept").write_bytes(b"old")
    x = cuda.empty(3, "uint8")
    simulator.fail("cuMemcpyDtoHAsync_v2", times=2)
    spoilt = [(folder / name, *part) for name in ("kept", "absent") for part in ((b"go", 0), (x, 2))]
    error = queue.write([*spoilt, (folder / "good", b"good", 0)]).exception()
    assert isinstance(error, accelrt.CudaError) and error.results[4] == 4
    assert all(isinstance(each, Exception) for each in error.results[:4]), "a count for bytes that are in no file"
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {"kept": b"old", "good": b"good"}


def test_an_abort_leaves_nothing_behind(engine, folder, simulator, open_descriptors):
    (folder / "kept").write_bytes(b"old")
    x = cuda.empty(3, "uint8")
    with cufile.Queue(1, engine) as queue:
        queue.write([(folder / "kept", b"old", 0)]).result()
        before = open_descriptors()
        simulator.delay("cuStreamSynchronize", 0.05)
        future = queue.write([(folder / name, x, 3 * at) for at in range(20_000) for name in ("kept", "absent")])
        eventually(lambda: simulator.calls.get("cuStreamSynchronize", 0) >= 2)
        future.abort()
        assert future.cancelled() and names_in(folder) == ["kept"] and open_descriptors() == before
    assert (folder / "kept").read_bytes() == b"old"


def test_a_link_is_followed_and_kept(queue, folder, path):
    (folder / "link").symlink_to(path)
    queue.write([(folder / "link", b"new", 0)]).result()
    assert (folder / "link").is_symlink() and path.read_bytes() == b"new"


def test_only_a_regular_file_is_replaced(queue, folder):
    os.mkfifo(folder / "pipe")
    (folder / "inner").mkdir()
    (folder / "link to the pipe").symlink_to("pipe")
    kinds = {file: file.lstat().st_mode for file in folder.iterdir()}
    for submit in (queue.write, queue.read):
        error = submit([(file, bytearray(1), 0) for file in kinds]).exception(PATIENCE)
        assert [os.fspath(each.filename) for each in error.results] == list(map(str, kinds))
    assert {file: file.lstat().st_mode for file in folder.iterdir()} == kinds


def test_a_path_that_leads_nowhere_is_named(queue, folder, path):
    causes = {
        folder / "absent" / "x": errno.ENOENT,
        path / "x": errno.ENOTDIR,
        folder / ("x" * 256): errno.ENAMETOOLONG,
    }
    for submit in (queue.write, queue.read):
        error = submit([(name, bytearray(1), 0) for name in causes]).exception()
        assert [(os.fspath(each.filename), each.errno) for each in error.results] == [
            (str(name), cause) for name, cause in causes.items()
        ]
    assert names_in(folder) == []


def test_a_relative_path_is_resolved_at_the_call(engine, path, data, folder, simulator, monkeypatch):
    back = aligned(PAGE)
    monkeypatch.chdir(path.parent)
    with cufile.Queue(1, engine) as queue, occupied(queue, simulator, path):
        futures = queue.write([("written", b"x", 0)]), queue.read([(path.name, back, 0)])
        monkeypatch.chdir(folder)
    assert [future.result() for future in futures] == [[1], [PAGE]] and (back == data[:PAGE]).all()
    assert (path.parent / "written").read_bytes() == b"x" and names_in(folder) == []


def test_a_reader_sees_one_whole_version_or_another(queue, folder):
    versions = [bytes([value]) * 8 * PAGE for value in range(20)]
    queue.write([(folder / "a", versions[0], 0)]).result()
    writes = [queue.write([(folder / "a", each, at, PAGE) for at in range(0, len(each), PAGE)]) for each in versions]
    while not all(future.done() for future in writes):
        assert (folder / "a").read_bytes() in versions
    assert [future.result() for future in writes] == [[PAGE] * 8] * 20 and names_in(folder) == ["a"]


def test_a_write_past_the_size_limit_leaves_nothing_behind(engine, folder):
    code = """
        import errno, resource
        os.chdir(sys.argv[2])
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
        with cufile.Queue(engine=sys.argv[1]) as queue:
            for direct in (False, True):
                for size in (12288, 5 << 20):
                    requests = [("large", mmap.mmap(-1, size), 0), ("small", b"x", 0)]
                    error = queue.write(requests, direct=direct).exception()
                    print(errno.errorcode[error.errno], os.path.basename(error.filename), *os.listdir())
    """
    assert run_on_host(code, engine, folder).stdout.splitlines() == ["EFBIG large small"] * 4


def test_ten_thousand_paths_need_no_more_descriptors_than_the_depth(engine, folder):
    code = """
        import resource
        import numpy as np
        os.chdir(sys.argv[2])
        values, back = np.arange(20_000).reshape(-1, 2, 1), np.zeros((10_000, 2, 1), int)
        def requests(array):  # the two of each file are far apart
            return [(str(index), row[half], 8 * half) for half in (0, 1) for index, row in enumerate(array)]
        with cufile.Queue(8, sys.argv[1]) as queue:
            queue.write([("0", b"", 0)]).result()
            limit = len(os.listdir("/proc/self/fd")) + queue.depth + 2
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
            assert queue.write(requests(values)).result() == queue.read(requests(back)).result() == [8] * 20_000
            futures = [queue.read([(str(index), bytearray(8), 0)], priority=index) for index in range(1000)]
            assert all(future.result() == [8] for future in futures)
        print(np.array_equal(back, values), len(os.listdir()))
    """
    assert run_on_host(code, engine, folder).stdout == "True 10000\n"
