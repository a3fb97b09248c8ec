"""NVIDIA's real cuFile on the simulated driver, where it is in compatibility mode, at each release that users meet."""

import os
import textwrap

import pytest
from support import ROOT, compile_library, run_python, sanitized
from support.wheels import wheel_library

pytestmark = [pytest.mark.simulator, pytest.mark.skipif(sanitized, reason="it is not instrumented")]

# Each environment has one release: CUDA 12's last, PyTorch's pin, or the newest.
RELEASES = [
    pytest.param("cuda12", marks=pytest.mark.cuda12),
    pytest.param("torch", marks=pytest.mark.torch),
    pytest.param("newest", marks=pytest.mark.vendor),
]

ON_THE_SIMULATED_DRIVER = """
simulator = testing.start(["cuda"])
cufile.driver_open()
if cufile.version() < (1, 16):  # as it opens, it frees memory of its own with no context current
    simulator.reset()
random = np.random.default_rng(0)
"""


@pytest.fixture(params=RELEASES)
def with_real_cufile(tmp_path):
    wheel_library("cufile")
    preload = compile_library(
        (ROOT / "tests/support/usual_machine.c").read_text(), tmp_path / "usual_machine.so", "-ldl"
    )
    (folder := tmp_path / "work").mkdir()

    def last_line(code, **environment):
        environment["LD_PRELOAD"] = preload
        output = run_python(code, devices=False, env=environment, cwd=folder, input="typed\n").stdout
        assert os.listdir(folder) == ["file"]  # and no log
        return output.splitlines()[-1]

    return last_line


@pytest.fixture
def on_a_device(with_real_cufile):
    def run(code, **environment):
        ending = "print(accelrt.load('cufile').simulated, simulator.violations)"
        assert with_real_cufile(ON_THE_SIMULATED_DRIVER + textwrap.dedent(code) + ending, **environment) == "False []"

    return run


def test_host_bytes_with_no_driver(with_real_cufile):
    code = """
        data = np.random.default_rng(0).integers(256, size=(5 << 20) + 3, dtype="uint8")
        back = np.zeros_like(data)
        if cufile.version() < (1, 16):
            with pytest.raises(accelrt.CufileError, match="NVFS_SETUP_ERROR"):
                cufile.File("refused", "w+", "cufile")
        with cufile.File("file", "w+", "auto" if cufile.version() < (1, 16) else "cufile") as file:
            assert file.write(data, 1) == len(data) and file.read(back, 2) == len(data) - 1
            assert (back[:-1] == data[1:]).all() and file.read(back, file.size) == 0
            assert "is active" not in file.route_reason
        print(accelrt.load("cufile").simulated, input())
    """
    assert with_real_cufile(code) == "False typed"


def test_single_transfers(on_a_device):
    on_a_device("""
        data = random.integers(256, size=(1000, 5001), dtype="uint8")
        for direct in (False, True):
            x, back, host = cuda.to_device(data), cuda.empty(data.shape, "uint8"), np.zeros_like(data)
            with cufile.File("file", "w+", "cufile", device=0, direct=direct) as file:
                assert file.write(x, 3) == file.read(back, 3) == data.nbytes and (back.numpy() == data).all()
                assert file.read(host, 3) == data.nbytes and (host == data).all()
                back.fill(0)
                with cufile.register(back) as registration:
                    assert registration.active and file.read(back[7], 3) == 5001 and (back.numpy()[7] == data[0]).all()
    """)


def test_many_transfers(on_a_device):
    on_a_device("""
        data = random.integers(256, size=(1000, 5001), dtype="uint8")
        for direct in (False, True):
            x, back = cuda.to_device(data), cuda.empty(data.shape, "uint8")
            with cufile.File("file", "w+", "cufile", device=0, direct=direct) as file:
                file.write(x, 3)
                with cufile.register(back):
                    rows = [(back[row], 3 + row * 5001) for row in range(200)]
                    assert file.read_many([*rows, (back[200], file.size - 1)]) == [5001] * 200 + [1]
                assert (back.numpy()[:200] == data[:200]).all()
                assert file.write_many([(x[row], 5001 * (9 - row)) for row in range(10)]) == [5001] * 10
            assert (np.fromfile("file", "uint8", 50010).reshape(10, -1) == data[9::-1]).all()
    """)


def test_thousands_of_reads_into_unregistered_memory_do_not_deadlock(on_a_device):
    code = """
        data = random.integers(256, size=(2048, 32 << 10), dtype="uint8")
        data.tofile("file")
        pages = cuda.empty(data.shape, "uint8")
        with cufile.File("file", backend="cufile") as file:
            assert file.read_many([(pages[row], row << 15) for row in range(2048)]) == [32 << 10] * 2048
        assert (pages.numpy() == data).all()
    """
    on_a_device(code, ACCELRT_IO_THREADS=8)


def test_writes_that_share_a_block_lose_no_byte(on_a_device):
    code = """
        data = random.integers(1, 256, size=(300, 101), dtype="uint8")
        x = cuda.to_device(data)
        for direct in (False, True):
            with cufile.File("file", "w+", "cufile", direct=direct) as file:
                file.write_many([(x[row], row * 101) for row in random.permutation(300).tolist()])
            assert (np.fromfile("file", "uint8") == data.ravel()).all()
    """
    on_a_device(code, ACCELRT_IO_THREADS=8)


def test_futures(on_a_device):
    on_a_device("""
        data = random.integers(256, size=(64, 8192), dtype="uint8")
        x, back, stream = cuda.to_device(data), cuda.empty(data.shape, "uint8"), cuda.Stream()
        with cufile.File("file", "w+", "cufile") as file:
            writes = [file.submit_write(x[row], row * 8192) for row in range(64)]
            assert [write.result() for write in writes] == [8192] * 64
            back.fill_async(0, stream)
            reads = file.submit_read(back[0]), file.submit_read_many([(back[row], row * 8192) for row in range(1, 64)])
            assert [read.result() for read in reads] == [8192, [8192] * 63] and (back.numpy() == data).all()
    """)


def test_compatibility_mode_is_seen_and_avoided(on_a_device):
    on_a_device("""
        data = random.integers(256, size=9000, dtype="uint8")
        grounds = "no statistics" if cufile.version() < (1, 15) else "went through the host"
        for mode, direct in (("w", False), ("r", False), ("r", True), ("w", True)):
            with cufile.File("file", mode, device=0, direct=direct) as file:
                assert file.route == "posix" and grounds in file.route_reason, file.route_reason
                if mode == "w":
                    file.write(cuda.to_device(data))
            with cufile.File("file", "r", "cufile", direct=direct) as file:
                assert file.route == "cufile" and "through the host" in file.route_reason, file.route_reason
            assert (np.fromfile("file", "uint8") == data).all()
    """)


def test_another_users_statistics_are_kept(on_a_device):
    on_a_device("""
        import ctypes
        library = ctypes.CDLL(accelrt.load("cufile").path)
        def reads_and_level():
            level, counts = ctypes.c_int(), (ctypes.c_uint64 * 1024)()
            library.cuFileGetStatsLevel(ctypes.byref(level)), library.cuFileGetStatsL1(counts)
            return counts[0], level.value
        np.ones(9000, "uint8").tofile("file")
        with cufile.File("file", backend="cufile", device=0, direct=True) as file:
            if cufile.version() >= (1, 15):
                assert reads_and_level() == (0, 0)
                library.cuFileSetStatsLevel(1), library.cuFileStatsStart()
                for _ in range(10):
                    file.read(cuda.empty(4096, "uint8"))
                before, _ = reads_and_level()
                assert "went through the host" in cufile.File("file").route_reason
                assert reads_and_level() == (before + before // 10, 1)
    """)


def test_the_driver_stays_shut_where_there_is_no_direct_path(with_real_cufile):
    code = """
        import ctypes
        testing.start(["cuda"])
        reason = cufile.File("file", "w", device=0).route_reason
        opened = ctypes.CDLL(accelrt.load("cufile").path).cuFileUseCount() > 0
        print(opened == (cufile._host.lack_of_direct_path() is None) == ("nvidia-fs module" not in reason))
    """
    assert with_real_cufile(code) == with_real_cufile(code, CUFILE_USE_PCIP2PDMA="true") == "True"


def test_the_simulator_replaces_it_only_while_it_is_unused(with_real_cufile):
    code = """
        if cufile.version() >= (1, 16):  # older ones cannot be used without a driver
            with cufile.File("file", "w", "cufile"), pytest.raises(accelrt.Error, match="cufile library .* loaded"):
                testing.start()
            cufile.driver_close()
        testing.start()
        with cufile.File("file", "w", "cufile", device=0) as file:
            print(file.write(cuda.empty(2)), accelrt.load("cufile").simulated)
    """
    assert with_real_cufile(code) == "8 True"
