"""A file takes cuFile only where that is proven to be direct."""

import ctypes
import itertools
import os

import pytest
from support.driver import library

import accelrt
from accelrt import cuda, cufile
from accelrt.cufile import _host

pytestmark = pytest.mark.simulator
RELEASES_WITH_STATISTICS = [(1, 15), (1, 18), (1, 19), (1, 20)]


def round_trip(file, data):
    x = cuda.empty(len(data), "uint8")
    return file.read(x) == len(data) and (x.numpy() == data).all()


@pytest.mark.parametrize("version", RELEASES_WITH_STATISTICS)
def test_a_direct_route_is_taken(path, data, simulator, version):
    simulator.pose_as_cufile(version)
    with cufile.File(path) as file:
        assert round_trip(file, data) and file.route == "cufile" and "went by nvidia-fs" in file.route_reason


@pytest.mark.parametrize("version", RELEASES_WITH_STATISTICS)
def test_compatibility_mode_is_avoided_unless_it_is_forced(path, data, simulator, version):
    simulator.pose_as_cufile(version, direct=False)
    with cufile.File(path) as file:
        assert round_trip(file, data) and file.route == "posix" and "went through the host" in file.route_reason
        assert "cuFile handle" not in simulator.live and "cuFileRead" not in simulator.calls
    with cufile.File(path, backend="cufile") as file:
        assert round_trip(file, data) and file.route == "cufile" and "copies through the host" in file.route_reason


def test_a_release_with_no_statistics_needs_compatibility_mode_turned_off(path, simulator):
    simulator.pose_as_cufile((1, 14))
    with cufile.File(path) as file, cufile.File(path, backend="cufile") as forced:
        assert file.route == "posix" and "allow_compat_mode" in file.route_reason
        assert "may be copying" in forced.route_reason
    simulator.pose_as_cufile((1, 14), allow_compat_mode=False)
    with cufile.File(path) as file:
        assert file.route == "cufile" and "compatibility mode turned off" in file.route_reason
    assert not any("Stats" in name for name in simulator.calls)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize(("mode", "size", "hole"), [("r", 0, 0), ("r", 100, 0), ("r", 0, 1 << 20), ("w", 9000, 0)])
def test_a_file_with_nothing_to_read_is_judged_by_a_nameless_one(tmp_path, simulator, direct, mode, size, hole):
    simulator.pose_as_cufile(direct=direct)
    (path := tmp_path / "file").write_bytes(b"x" * size)
    os.truncate(path, size + hole)
    before = tmp_path.stat().st_mtime_ns, path.stat().st_mtime_ns
    with cufile.File(path, mode, device=0) as file:
        assert file.route == ("cufile" if direct else "posix") and "a test read" in file.route_reason
    assert os.listdir(tmp_path) == ["file"] and tmp_path.stat().st_mtime_ns == before[0]
    assert mode == "w" or path.stat().st_mtime_ns == before[1]


def test_with_nothing_to_test_there_is_no_proof(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    with cufile.File(folder / "file", "w") as file:
        (folder / "file").unlink(), folder.rmdir()
        assert file.route == "posix" and "no block to test" in file.route_reason


@pytest.mark.parametrize("direct", [False, True])
def test_a_file_system_is_tested_once(tmp_path, data, simulator, direct):
    simulator.pose_as_cufile(direct=direct)
    for name in "abc":
        data.tofile(tmp_path / name)
        cufile.File(tmp_path / name, device=0).close()
    assert simulator.calls["cuFileTestRead"] == 1 and simulator.calls["cuFileHandleRegister"] == (3 if direct else 1)
    assert "cuMemFree_v2" not in simulator.calls  # which would wait for every stream


def test_a_route_is_found_for_any_device_during_a_capture(path):
    cufile.driver_open()
    with cuda.Stream(1) as stream, stream.capture(), cufile.File(path, device=1) as file:
        assert file.route == "cufile"


@pytest.mark.parametrize("level", [0, 1, 3])
def test_another_users_statistics_are_kept(path, simulator, level):
    theirs, found, counts = library("cufile"), ctypes.c_int(), (ctypes.c_uint64 * 1024)()
    with cufile.File(path, backend="cufile", device=0) as file:
        theirs.cuFileSetStatsLevel(1), theirs.cuFileStatsStart()
        for _ in range(5):
            file.read(bytearray(1))
    cufile.driver_close()
    theirs.cuFileSetStatsLevel(level)
    try:
        assert cufile.File(path).route == "cufile"
        theirs.cuFileGetStatsLevel(ctypes.byref(found))
        theirs.cuFileSetStatsLevel(3), theirs.cuFileGetStatsL3(counts)
        assert (found.value, counts[0]) == (level, 5 + 1)
    finally:
        theirs.cuFileStatsStop()


@pytest.mark.parametrize("mode", ["r", "w+"])
def test_each_call_of_the_test_fails_in_turn(path, data, simulator, open_descriptors, mode):
    cuda.get_context(0)
    descriptors, routes, level = open_descriptors(), set(), ctypes.c_int()
    for survived in itertools.count():
        data.tofile(path) if mode == "r" else path.write_bytes(b"")
        simulator.fail(after=survived)
        try:
            with cufile.File(path, mode, device=0) as file:
                routes.add(file.route)
                assert file.route == "cufile" or simulator.failed
        except accelrt.VendorError as error:
            assert [error.function] == simulator.failed
        failed, violations = simulator.failed, simulator.violations
        simulator.reset()
        library("cufile").cuFileGetStatsLevel(ctypes.byref(level))
        left = simulator.leaks(), violations, simulator.context_depth, open_descriptors(), level.value
        assert left == ({}, [], 0, descriptors, 0), failed
        if not failed:
            break
    assert routes == {"cufile", "posix"}


@pytest.mark.parametrize(
    ("modules", "settings", "variable", "possible"),
    [
        ("nvidia 1 0", '"use_pci_p2pdma" : false, // "use_pci_p2pdma": true', "false", False),
        ("nvidia_fs 1 0", "", "false", True),
        ("", '"use_pci_p2pdma": false, "nvme": {"use_pci_p2pdma":\n true}', "false", True),
        ("", "", "true", True),
    ],
)
def test_machines_that_plainly_have_no_direct_path(tmp_path, monkeypatch, modules, settings, variable, possible):
    (tmp_path / "modules").write_text(modules)
    (tmp_path / "cufile.json").write_text(settings)
    monkeypatch.setattr(_host, "_MODULES", tmp_path / "modules")
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(["x86_64"] * 5))
    monkeypatch.setenv("CUFILE_ENV_PATH_JSON", str(tmp_path / "cufile.json"))
    monkeypatch.setenv("CUFILE_USE_PCIP2PDMA", variable)
    assert (_host.lack_of_direct_path() is None) == possible
