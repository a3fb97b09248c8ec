"""What replaces a file: holes, the file's identity, the order of writers, permissions, and dead writers' files."""

import fcntl
import os
import signal
import stat
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import filled
from support.queues import busy_device, names_in
from support.system_calls import killed, pose_as

from accelrt import cufile, safetensors
from accelrt._io.replacement import Replacement

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="gives files to other users")
ACL = "system.posix_acl_access"

WRITERS = {
    "path": lambda path: cufile.default_queue().write([(path, b"new", 0)]).result(),
    "save": lambda path: safetensors.save({}, path),
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def access(path):
    facts = os.stat(path)
    return stat.S_IMODE(facts.st_mode), facts.st_uid, facts.st_gid


@pytest.mark.parametrize(
    "parts", [[(b"xxxx", 4)], [(b"", 12)], [(b"x", 0), (b"x", 11)], [(b"x", 99)], [(b"xx", 0), (b"", 5)]]
)
def test_a_hole_where_the_old_file_has_bytes_is_refused(queue, parts):
    Path("f").write_bytes(b"AAAABBBBCCCC")
    requests = [("f", *part) for part in parts]
    error = queue.write([*requests, ("other", b"x", 4)]).exception()
    assert isinstance(error, FileExistsError) and error.filename == "f" and error.results[-1] == 1
    assert "File" in str(error) and "replace=True" in str(error) and Path("f").read_bytes() == b"AAAABBBBCCCC"
    queue.write(requests, replace=True).result()
    assert set(Path("f").read_bytes()) <= set(b"x\0")


@pytest.mark.parametrize("parts", [[(b"x", 0)], [(b"", 0)], [(b"yy", 2), (b"xx", 0), (b"z", 9)]])
def test_a_new_file_may_be_shorter_or_have_holes_past_the_old_one(queue, parts):
    Path("f").write_bytes(b"AAAA")
    assert queue.write([("f", *part) for part in parts]).result() == [len(part[0]) for part in parts]
    assert b"A" not in Path("f").read_bytes()


@pytest.mark.threads
def test_two_calls_cannot_fill_one_file(queue):
    for number in range(50):
        first, second = (queue.write([(str(number), b"xxxx", offset)]) for offset in (0, 4))
        assert first.result() == [4] and isinstance(second.exception(), FileExistsError)
        assert Path(str(number)).read_bytes() == b"xxxx"


def test_the_old_file_is_judged_when_it_is_replaced(queue, simulator, stream):
    x = filled(1, 0)
    with busy_device(simulator):
        x.fill_async(1, stream)
        Path("private").touch()
        future = queue.write([("grown", b"x", 4), ("private", b"x", 0)], after=stream)
        Path("grown").write_bytes(b"old"), os.chmod("private", 0o600)
    assert isinstance(future.exception(), FileExistsError) and Path("grown").read_bytes() == b"old"
    assert access("private")[0] == 0o600 and Path("private").read_bytes() == b"x"


@pytest.mark.parametrize("exists", [False, True])
def test_a_file_is_known_by_its_identity(queue, exists):
    os.makedirs("d/e"), os.symlink("d/e", "deep"), os.symlink(".", "here"), os.symlink("h", "link")
    if exists:
        Path("h").write_bytes(b"old")
    spellings = ["h", "d/../h", "here/here/h", "link", "deep/../../h", "h"]
    queue.write([*((name, b"x", at) for at, name in enumerate(spellings)), ("deep/../h", b"y", 0)]).result()
    assert (Path("h").read_bytes(), Path("d/h").read_bytes()) == (b"xxxxxx", b"y") and os.path.islink("link")


@pytest.mark.threads
def test_the_later_call_wins(queue):
    os.mkdir("d")
    large, other = bytes(1 << 20), cufile.default_queue()
    for turn in range(40):
        futures = [queue.write([("f", large, 0)]), (other if turn % 2 else queue).write([("d/../f", b"later", 0)])]
        assert [future.result() for future in futures] == [[len(large)], [5]] and Path("f").read_bytes() == b"later"
    assert names_in(".") == ["d", "f"]


@pytest.mark.parametrize("later", ["path", "save", "shards", "failure"])
def test_a_call_that_waits_for_a_stream_is_still_the_earlier(queue, simulator, stream, later):
    name = "model.safetensors"
    x = filled(1, 0)
    with busy_device(simulator):
        x.fill_async(1, stream)
        earlier = queue.write([(name, b"earlier", 0)], after=stream, sync=later == "path")
        if later == "failure":
            queue.write([(name, b"later", 0)], after=stream).abort()
        else:
            safetensors.save({}, ".", None, 1) if later == "shards" else WRITERS[later](name)
    assert earlier.result() == [7]
    assert (os.path.exists(name) and Path(name).read_bytes() == b"earlier") == (later == "failure")


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("text", ["d/absent", "{}/d/absent", "d/second"])
def test_a_link_to_nothing_is_followed_as_open_does(tmp_path, writer, text):
    os.mkdir("d"), os.symlink("absent", "d/second"), os.symlink(text.format(tmp_path), "link")
    WRITERS[writer]("link")
    assert os.path.islink("link") and os.path.samefile("link", "d/absent")


@as_root
@pytest.mark.parametrize("writer", WRITERS)
def test_the_owner_and_the_group_are_kept(writer):
    Path("f").touch(), os.chown("f", 1234, 5678), os.chmod("f", 0o640), os.symlink("f", "link")
    for name in ("f", "link"):
        WRITERS[writer](name)
        assert access(name) == (0o640, 1234, 5678)


def write_as_another_user(writer):
    cases = {"ours": (0o660, 20), "theirs": (0o646, 30), "shut out": (0o606, 30), "read-only": (0o444, 20)}
    WRITERS[writer]("warm"), os.chmod(".", 0o777)
    for name, (mode, group) in cases.items():
        Path(name).touch(), os.chown(name, 99, group), os.chmod(name, mode)
    os.chroot("."), os.chdir("/"), os.setgroups([20]), os.setgid(10), os.setuid(10)
    pose_as("no_tmpfile")
    with pytest.raises(PermissionError):
        WRITERS[writer]("read-only")
    for name in list(cases)[:3]:
        WRITERS[writer](name)
    assert [access(name) for name in cases] == [(0o660, 10, 20), (0o644, 10, 10), (0o600, 10, 10), (0o444, 99, 20)]


@as_root
@pytest.mark.parametrize("writer", WRITERS)
def test_a_group_that_cannot_be_kept_gains_nothing(run_with_faults, writer):
    run_with_faults(write_as_another_user, writer)


@pytest.mark.parametrize("writer", WRITERS)
def test_an_access_list_is_kept_and_none_is_gained(writer):
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # owner, a user, group, mask, others
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    Path("listed").touch(), Path("plain").touch(0o640)
    try:
        os.setxattr("listed", ACL, acl), os.setxattr(".", "system.posix_acl_default", acl)
    except OSError as error:
        pytest.skip(f"needs access lists: {error}")
    WRITERS[writer]("listed"), WRITERS[writer]("plain")
    assert os.getxattr("listed", ACL) == acl and ACL not in os.listxattr("plain") and access("plain")[0] == 0o640


def outlive_a_dead_writer(writer):
    pose_as("no_tmpfile")
    live = Replacement("live")
    (its_name,), step = os.listdir(), 0
    while len(os.listdir()) == 1:
        killed(step := step + 1, lambda: WRITERS[writer]("dead"))
    WRITERS[writer]("next")
    assert names_in(".") == [its_name, "next"]
    live.publish(False)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_dead_writers_file_is_removed_and_a_live_ones_is_not(run_with_faults, writer):
    run_with_faults(outlive_a_dead_writer, writer)


@pytest.mark.parametrize("reader", ["File", "path", "load", "r+"])
def test_a_file_that_another_process_has_a_lease_on(reader):
    safetensors.save({"x": np.ones(1)}, "f")
    code = f"""if True:
        import fcntl, os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [{int(signal.SIGIO)}])
        fcntl.fcntl(os.open("f", os.O_RDWR), {fcntl.F_SETLEASE}, {fcntl.F_WRLCK})
        print("leased", flush=True)
        signal.sigtimedwait([{int(signal.SIGIO)}], 20)
    """
    read = {
        "File": lambda: cufile.File("f").read(bytearray(1)),
        "r+": lambda: cufile.File("f", "r+").read(bytearray(1)),
        "path": lambda: cufile.default_queue().read([("f", bytearray(1), 0)]).result()[0],
        "load": lambda: len(safetensors.load("f")),
    }[reader]
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as server:
        if not server.stdout.readline():
            pytest.skip("needs leases")
        assert read() == 1


def test_a_failure_that_nobody_asks_for_is_logged(queue, tmp_path, caplog):
    assert queue.write([(tmp_path / "absent" / "seen", b"x", 0)]).exception()
    queue.write([(tmp_path / "absent" / "unseen", b"x", 0)])
    queue.close()
    (record,) = caplog.records
    assert record.levelname == "ERROR" and "absent/unseen" in record.getMessage()
