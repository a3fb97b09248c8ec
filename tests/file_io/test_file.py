import errno
import io
import mmap
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fake_library, filled, run_python, sanitized

import accelrt
from accelrt import cuda, cufile

PLACES = {"host": lambda x: x, "device": cuda.to_device}


def to_host(buffer):
    return buffer if isinstance(buffer, np.ndarray) else buffer.numpy()


@pytest.fixture(params=PLACES)
def place(request):
    return PLACES[request.param]


def test_reads_around_the_end(path, data, backend, place):
    buffer = place(np.zeros(100, "uint8"))
    with cufile.File(path, backend=backend) as file:
        assert file.read(buffer, 7) == 100 and (to_host(buffer) == data[7:107]).all()
        assert file.read(buffer, file.size - 3) == 3
        assert to_host(buffer).tolist() == [*data[-3:], *data[10:107]]
        assert file.read(buffer, file.size + 1) == file.read(buffer, 0, size=0) == file.read(buffer[:0], 0) == 0


EDGES = st.one_of(st.integers(0, 20_000), st.sampled_from([0, 4095, 4096, 8192, 12_288]))


@pytest.mark.parametrize("direct", [False, True])
@given(steps=st.lists(st.tuples(st.booleans(), st.sampled_from(list(PLACES)), EDGES, EDGES, EDGES), max_size=8))
def test_any_reads_and_writes_match_a_model(tmp_path, backend, direct, steps):
    model, random = bytearray(), np.random.default_rng(0)
    with cufile.File(tmp_path / "file", "w+", backend, direct=direct) as file:
        for write, place, offset, size, skipped in steps:
            expected = random.integers(256, size=skipped + size + 5, dtype="uint8")
            buffer = PLACES[place](expected.copy())
            count = (file.write if write else file.read)(buffer, offset, size=size, buf_offset=skipped)
            if write and size:
                model += bytes(max(offset - len(model), 0))
                model[offset : offset + size] = expected[skipped:-5].tobytes()
            there = np.frombuffer(model[offset : offset + size], "uint8")
            expected[skipped : skipped + len(there)] = there
            assert count == len(there) and (to_host(buffer) == expected).all() and file.size == len(model)
    assert (tmp_path / "file").read_bytes() == model


@pytest.mark.threads
@pytest.mark.parametrize("direct", [False, True])
def test_large_transfers_are_shared_and_whole(tmp_path, backend, place, direct, random):
    data = random.integers(256, size=(37 << 20) + 123, dtype="uint8")
    back = place(np.zeros(len(data) + (9 << 20), "uint8"))
    with cufile.File(tmp_path / "file", "w+", backend, direct=direct) as file:
        assert file.write(place(data), 77) == len(data)
        assert file.read(back, 78) == len(data) - 1
    assert (to_host(back)[: len(data) - 1] == data[1:]).all() and not to_host(back)[len(data) - 1 :].any()


@pytest.mark.threads
@pytest.mark.parametrize("threads", [1, 3, 16])
def test_shared_reads_end_wherever_the_file_does(tmp_path, threads):
    code = """
    random = np.random.default_rng(0)
    data = random.integers(1, 256, (9 << 20) + 5, "uint8")
    data.tofile(sys.argv[1])
    with cufile.File(sys.argv[1]) as file:
        for _ in range(30):
            offset, size = random.integers((0, 4), (20, 40)) * (512 << 10) + random.choice([0, 1, 4095], 2)
            buffer, there = np.zeros(size + 1, "uint8"), data[offset : offset + size]
            assert file.read(buffer, offset, size=size) == len(there)
            assert np.array_equal(buffer[: len(there)], there) and not buffer[len(there) :].any()
    """
    run_python(code, tmp_path / "file", devices=False, env={"ACCELRT_IO_THREADS": threads})


def test_a_short_direct_read_leaves_the_rest_of_an_aligned_buffer(path, data):
    buffer = np.frombuffer(mmap.mmap(-1, 1 << 20), "uint8")
    buffer.fill(7)
    with cufile.File(path, direct=True) as file:
        assert file.read(buffer) == len(data)
    assert (buffer[: len(data)] == data).all() and (buffer[len(data) :] == 7).all()


def test_offsets_past_4_gib(tmp_path, backend, place, data):
    back = place(np.zeros_like(data))
    with cufile.File(tmp_path / "sparse", "w+", backend) as file:
        file.write(place(data), 2**32 + 5)
        assert file.read(back, 2**32 + 5) == len(data) and file.size == 2**32 + 5 + len(data)
    assert (to_host(back) == data).all()


@pytest.mark.skipif(sanitized, reason="too slow under a sanitizer")
def test_one_read_over_2_gib(tmp_path):
    buffer = np.empty(2**31 + 10, "uint8")
    buffer[-20:] = 9
    with cufile.File(tmp_path / "sparse", "w+") as file:
        file.write(b"end", len(buffer) - 3)
        assert file.read(buffer) == len(buffer)
    assert buffer[-20:].tobytes() == bytes(17) + b"end"


def test_modes(path, data, tmp_path):
    with cufile.File(path, "a+") as file:
        assert file.write(b"xy", 1) == 2 and file.size == len(data) and os.fstat(file.fileno()).st_size == len(data)
        file.truncate(4)
        file.sync()
    assert path.read_bytes() == bytes([data[0], *b"xy", data[3]])
    with cufile.File(os.fsencode(path), "rb") as file:
        for write in (lambda: file.write(b"x"), lambda: file.truncate(0)):
            with pytest.raises(io.UnsupportedOperation, match="writing"):
                write()
    with cufile.File(path, "w") as file, pytest.raises(io.UnsupportedOperation, match="reading"):
        file.read(bytearray(1))
    assert path.read_bytes() == b""
    for use in (lambda: file.write(b"x"), file.fileno, file.sync, lambda: file.size, lambda: file.route):
        with pytest.raises(accelrt.Closed):
            use()


def test_a_failed_open_names_the_cause_and_loses_nothing(path, data, tmp_path, open_descriptors):
    os.mkfifo(tmp_path / "pipe")
    before = open_descriptors()
    for error, message, arguments in [
        (FileNotFoundError, "gone", (tmp_path / "gone", "r+")),
        (IsADirectoryError, tmp_path.name, (tmp_path,)),
        (OSError, "pipe has no offsets", (tmp_path / "pipe",)),
        (ValueError, "mode", (path, "x")),
        (ValueError, "backend", (path, "w", "gds")),
        (ValueError, "device", (path, "w", "auto", 99)),
    ]:
        with pytest.raises(error, match=message):
            cufile.File(*arguments)
    assert path.read_bytes() == data.tobytes() and open_descriptors() == before


def test_bad_destinations_are_left_unchanged(path, backend):
    frozen, whole, immutable = np.zeros(8, "uint8"), np.zeros(16, "uint8"), bytes(8)
    frozen.flags.writeable = False
    with cufile.File(path, backend=backend) as file:
        for read in (file.read, file.submit_read, lambda buf: file.read_many([(whole, 0), (buf, 0)])):
            for buffer in (immutable, frozen, whole[::2], memoryview(whole)[::2]):
                with pytest.raises(ValueError, match=r"buf (is read-only|must be C-contiguous)"):
                    read(buffer)
        for error, message, options in [
            (ValueError, "offset", {"offset": -1}),
            (TypeError, "offset", {"offset": 1.0}),
            (OverflowError, "offset", {"offset": 2**63 - 2}),
            (ValueError, "size 17", {"size": 17}),
            (ValueError, "buf_offset 17", {"buf_offset": 17}),
            (TypeError, "stream", {"stream": "0"}),
        ]:
            with pytest.raises(error, match=message):
                file.read(whole, **options)
    assert not (frozen.any() or whole.any() or any(immutable))


def test_transfers_wait_for_enqueued_work(tmp_path, backend, stream):
    x, seen = filled(1000, 0), cuda.empty(1000)
    with cufile.File(tmp_path / "file", "w+", backend) as file:
        for value, (write, read) in enumerate(
            [
                (file.write, file.read),
                (lambda x: file.write_many([(x, 0)]), lambda x: file.read_many([(x, 0)])),
                (lambda x: file.submit_write(x).result(), lambda x: file.submit_read(x).result()),
            ],
            1,
        ):
            x.fill_async(value, stream)
            write(x)
            x.fill_async(-1, stream)
            cuda.copy_async(seen, x, stream)
            read(x)
            assert (seen.numpy() == -1).all() and (x.numpy() == value).all()


def test_a_full_disk_is_an_error(place):
    with cufile.File("/dev/full", "w") as file, pytest.raises(OSError, match="/dev/full") as caught:
        file.write(place(np.zeros(10, "uint8")))
    assert caught.value.errno == errno.ENOSPC


def test_the_size_limit_is_never_a_short_success(tmp_path, backend):
    code = """
        import errno, resource
        file = cufile.File(sys.argv[1], "w", sys.argv[2], device=0)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        for host in (np.zeros(6000, "uint8"), np.zeros(5 << 20, "uint8")):
            for buffer in (host, cuda.to_device(host)):
                for write in (file.write, lambda x: file.write_many([(x[:10], 0), (x, 10)])):
                    with pytest.raises(OSError) as caught:
                        write(buffer)
                    print(errno.errorcode[caught.value.errno])
    """
    assert run_python(code, tmp_path / "file", backend).stdout.split() == ["EFBIG"] * 8


@pytest.mark.parametrize("function", ["cuFileRead", "cuFileWrite"])
def test_each_form_of_cufile_failure(path, simulator, function):
    with cufile.File(path, "r+", "cufile") as file:
        transfer = file.read if function == "cuFileRead" else file.write
        for code in (5022, -5022):
            simulator.fail(function, code)
            with pytest.raises(accelrt.CufileError) as caught:
                transfer(bytearray(8))
            assert (caught.value.function, caught.value.code, caught.value.name) == (
                function,
                5022,
                "CU_FILE_INVALID_VALUE",
            )
        simulator.fail(function, errno.EIO)
        with pytest.raises(OSError, match=r"Input/output error.*data\.bin"):
            transfer(bytearray(8))


def test_error_names():
    named = [code for code in range(5001, 5051) if cufile.error_name(code).startswith("CU_FILE_")]
    assert set(range(5001, 5051)) - set(named) == {5021, 5032}
    assert cufile.error_name(-5016) == "CU_FILE_INVALID_MAPPING_SIZE"


def test_short_counts_from_cufile_are_continued(path, data, simulator, place):
    simulator.limit_transfers(999)
    buffer = place(np.zeros_like(data))
    with cufile.File(path, backend="cufile") as file:
        assert file.read(buffer) == len(data)
        assert file.read_many([(buffer[:5000], 0), (buffer[5000:], 5000)]) == [5000, len(data) - 5000]
    assert (to_host(buffer) == data).all()


def test_routes_say_why(path, data, simulator):
    with cufile.File(path) as file:
        file.read(bytearray(4))
        assert simulator.calls == {}  # host memory needs no vendor at all
        assert file.route == "cufile" and "not active" in file.route_reason
    simulator.fail("cuFileHandleRegister", 5027, times=2)
    x = cuda.empty(len(data), "uint8")
    with cufile.File(path) as file:
        for _ in range(3):
            file.read(x)
        assert file.route == "posix" and "CU_FILE_HANDLE_NOT_REGISTERED" in file.route_reason
    assert (x.numpy() == data).all() and simulator.calls["cuMemHostAlloc"] == 1
    with pytest.raises(accelrt.CufileError):
        cufile.File(path, "w", "cufile")
    assert path.stat().st_size == len(data)


def test_registered_buffers_are_used_by_their_base(path, data, simulator):
    x = cuda.empty(1000, "uint8")
    with cufile.File(path, backend="cufile") as file, cufile.register(x) as registration:
        assert registration.active and registration.reason is None
        assert file.read(x[100:], 5) == 900 and (x.numpy()[100:] == data[5:905]).all()
        with pytest.raises(accelrt.CufileError, match="ALREADY_REGISTERED"):
            cufile.register(x)
        cufile.driver_close()
        assert simulator.live["cuFile driver"] == simulator.live["cuFile buffer"] == 1  # both are still in use
    assert not registration.active and simulator.live == {"device memory": 1}


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ("os.access = lambda path, mode: path != '/proc/modules'", "/proc/modules"),
        ("os.access = lambda path, mode: path != '/run/udev'", "udev"),
        ("os.access = lambda *_: True; os.uname = lambda: os.uname_result(['5.15-microsoft-WSL2'] * 5)", "WSL"),
    ],
)
def test_machines_where_cufile_cannot_run(machine, reason, path, tmp_path):
    spins = fake_library("cufile", tmp_path / "lib.so", extra="long cuFileDriverOpen(void) { for (;;); }")
    code = f"""
        testing.start(["cuda"])
        {machine}
        file, x = cufile.File("{path}"), cuda.empty(10, "uint8")
        with cufile.register(x) as registration:
            assert file.read(x) == 10 and not registration.active and "{reason}" in registration.reason
        with pytest.raises(accelrt.Unsupported, match="{reason}"):
            cufile.File("{path}", backend="cufile")
        print(file.route, file.route_reason)
    """
    output = run_python(code, devices=False, env={"ACCELRT_LIB_CUFILE": spins}).stdout
    assert output.startswith("posix") and reason in output


@pytest.mark.simulator
@pytest.mark.parametrize(("settings", "logs"), [('// "dir": "/x",', False), ('"dir": ".", // mine', True)])
def test_opening_the_driver_spares_stdin_and_the_folder(tmp_path, settings, logs):
    rude = """int accelrt_stand_in, close(int), creat(const char *, int); char *getenv(const char *);
        long cuFileDriverOpen(void) {
            if (!getenv("CUFILE_LOGFILE_PATH")) creat("cufile.log", 0600);
            return close(0);
        }"""
    (tmp_path / "cufile.json").write_text(f'{{"logging": {{\n{settings}\n"level": "ERROR"}}}}')
    env = {"ACCELRT_LIB_CUFILE": fake_library("cufile", tmp_path / "lib.so", extra=rude)}
    env["CUFILE_ENV_PATH_JSON"] = tmp_path / "cufile.json"
    code = "cufile.driver_open(); print(input(), 'CUFILE_LOGFILE_PATH' in os.environ)"
    assert run_python(code, devices=False, env=env, cwd=tmp_path, input="typed\n").stdout == "typed False\n"
    assert (tmp_path / "cufile.log").exists() == logs


def test_the_kernel_module_is_recognised(tmp_path, monkeypatch):
    monkeypatch.setattr("accelrt.cufile._host._MODULES", tmp_path / "modules")
    assert not cufile.nvidia_fs_loaded()
    for line, loaded in [("nvidia 1 2 nvidia_fs,", False), ("nvidia_fs 2 0", True), ("nvidia-fs 2 0", True)]:
        (tmp_path / "modules").write_text(f"ext4 1 1\n{line}\n")
        assert cufile.nvidia_fs_loaded() == loaded
