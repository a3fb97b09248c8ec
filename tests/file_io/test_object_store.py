"""Files work wherever open("wb") does, even with no truncate and with writes only in order."""

import errno

import numpy as np
import pytest
from support.object_store import object_store  # noqa: F401

import accelrt
from accelrt import cuda, cufile


@pytest.fixture
def target(object_store, request):  # noqa: F811
    return object_store / request.node.name


def test_the_mount_is_as_strict_as_it_should_be(target):
    with open(target, "wb", buffering=0) as file:
        file.write(b"abc")
        with pytest.raises(OSError, match="not supported"):
            file.truncate(0)
        file.seek(9)
        with pytest.raises(OSError, match="Invalid"):
            file.write(b"abc")


@pytest.mark.parametrize("mode", ["w", "w+"])
@pytest.mark.parametrize("kind", ["strict", "lenient"])
def test_a_file_is_created_and_replaced(target, kind, mode, open_descriptors):
    path, descriptors = target.with_name(kind + target.name), open_descriptors()
    for content in (b"the first", b"next"):
        with cufile.File(path, mode) as file:
            assert file.size == 0 and file.write(content) == len(content)
        assert path.read_bytes() == content
    assert open_descriptors() == descriptors


def test_a_file_is_emptied_only_once_all_else_has_worked(target, simulator):
    (path := target.with_name("lenient")).write_bytes(b"kept")
    simulator.fail("cuFileHandleRegister")
    with pytest.raises(accelrt.CufileError):
        cufile.File(path, "w", "cufile")
    assert path.read_bytes() == b"kept"


@pytest.mark.parametrize("mode", ["r+", "a+"])
def test_a_mode_that_keeps_a_file_never_replaces_it(target, mode):
    target.write_bytes(b"kept")
    with pytest.raises(PermissionError):
        cufile.File(target, mode)
    assert target.read_bytes() == b"kept"


def test_failures_name_the_file(target):
    file = cufile.File(path := target.with_name("failing"), "w")
    file.write(b"x")
    for attempt in (file.sync, lambda: file.truncate(0), lambda: file.size, file.close):
        with pytest.raises(OSError, match="failing") as caught:
            attempt()
        assert caught.value.filename == str(path) and caught.value.errno in (errno.EIO, errno.EOPNOTSUPP)
    assert file.closed


def in_one_write(path, source):
    with cufile.File(path, "w") as file:
        file.write(source)


def as_a_batch(path, source):
    with cufile.File(path, "w") as file:
        file.write_many(pieces_of(source))


def as_futures(path, source):
    with cufile.File(path, "w") as file:
        for future in [file.submit_write(*piece) for piece in pieces_of(source)]:
            future.result()


def by_a_plan(path, source):
    with cufile.File(path, "w") as file, accelrt.Plan() as plan:
        plan.write(file, source, stride=source.nbytes // 2, buf_stride=source.nbytes // 2)
        plan.run(2)


def by_path(path, source):
    with cufile.Queue() as queue:
        queue.write([(path, *piece) for piece in pieces_of(source)]).result()


def pieces_of(source):
    """Small ones, and then a large one."""
    starts = range(0, 40_001, 1000)
    return [(source[start:end], start) for start, end in zip(starts, [*starts[1:], None], strict=True)]


@pytest.mark.parametrize("write", [in_one_write, as_a_batch, as_futures, by_a_plan, by_path])
@pytest.mark.parametrize("place", [np.array, cuda.to_device])
def test_writes_arrive_in_order(target, random, write, place):
    data = random.integers(256, size=(10 << 20) + 6, dtype="uint8")
    write(target, place(data))
    back = place(np.zeros_like(data))
    with cufile.File(target) as file:
        assert file.read(back) == len(data)
    assert target.read_bytes() == data.tobytes() == (back if place is np.array else back.numpy()).tobytes()
