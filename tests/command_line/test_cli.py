import json
import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, fake_library, run, save_file

from accelrt import testing
from accelrt._core.loader import NAMES
from accelrt.cli import main

QUICK = ["--size", "1M", "--blocks", "4K,256KiB", "--threads", "1,2", "--seconds", "0.01"]


def accelrt(*arguments, status=0, **options):
    return run([sys.executable, "-m", "accelrt", *arguments], status=status, **options)


@pytest.fixture
def fakes(tmp_path):
    """An environment in which every library is a harmless fake, but for those that a test describes."""
    version = "long {}({}) {{ {}; return 0; }}".format
    extras = {
        "cuda": version("cuDriverGetVersion", "int *v", "*v = 13000"),
        "cufile": version("cuFileGetVersion", "int *v", "*v = 1150"),
        "cublas": version("cublasGetVersion_v2", "void *h, int *v", "*v = 130100")
        + "long cublasGetCudartVersion(void) { return 13000; }",
        "cublaslt": "long cublasLtGetVersion() { return 130100; } long cublasLtGetCudartVersion() { return 13000; }",
        "cudnn": "long cudnnGetVersion(void) { return 90100; } long cudnnGetCudartVersion(void) { return 13000; }",
        "nvrtc": version("nvrtcVersion", "int *a, int *b", "*a = 13, *b = 0"),
        "nrt": version("nrt_get_version", "long *v", "*v = 2") + "long nrt_init(void) { __builtin_trap(); }",
    }

    def make(**changes):
        sources = {name: "int accelrt_stand_in;" + changes.get(name, extras[name]) for name in NAMES}
        return {
            f"ACCELRT_LIB_{name.upper()}": fake_library(name, tmp_path / f"{name}.so", extra=sources[name])
            for name in NAMES
        }

    return make


def test_doctor_on_this_machine(tmp_path):
    report = json.loads(accelrt("doctor", tmp_path, "--json").stdout)
    assert list(report["libraries"]) == list(NAMES) and report["problems"] == [] and not list(tmp_path.iterdir())
    for facts in report["libraries"].values():
        assert facts["version"] and facts["path"] if facts["status"] == "ok" else facts["attempts"] and facts["fix"]
    assert report["io"]["route"] in ("cufile", "posix") and "GPUDirect" in report["io"]["reason"]


def test_doctor_lists_devices_and_reserves_no_core(fakes):
    cuda = """long cuDriverGetVersion(int *v) { *v = 13000; return 0; }
        long cuDeviceGetCount(int *n) { *n = 1; return 0; }
        long cuDeviceGetName(char *s) { __builtin_strcpy(s, "Fake\\033[2J"); return 0; }
        long cuDeviceGetUuid_v2(long *u) { u[0] = u[1] = -1; return 0; }"""
    output = accelrt("doctor", env=fakes(cuda=cuda) | {"NEURON_INSTANCE_TYPE": "trn2.3xlarge"}).stdout
    assert "GPU 0: Fake\\x1b[2J" in output and "GPU-ffffffff-ffff" in output and "generation TRN2" in output


def test_doctor_survives_and_names_what_is_broken(fakes):
    env = fakes(
        cuda="long cuDriverGetVersion(void) { return 34; }",
        cufile="long cuFileGetVersion(void) { __builtin_trap(); }",
        nrt="long nrt_get_version(void) { int pause(void); return pause(); }",
        nvrtc="long nvrtcVersion(int *a, int *b) { *a = 12, *b = 9; return 0; }",
    )
    report = json.loads(
        accelrt("--json", "doctor", "--timeout", 8, env=env | {"ACCELRT_LIB_CUDNN": __file__}, status=1).stdout
    )
    statuses = {name: facts["status"] for name, facts in report["libraries"].items()}
    assert statuses == dict(
        cuda="stub", cufile="crashed", cublas="ok", cublaslt="ok", cudnn="broken", nvrtc="ok", nrt="hung"
    )
    assert (
        report["libraries"]["cufile"]["path"]
        and "cublas for CUDA 13, cublaslt for CUDA 13, nvrtc for CUDA 12" in report["problems"][-1]
    )


def test_inspect(tmp_path, capsys):
    (tmp_path / "unnamed").write_bytes(testing.make_neff({"x": ((2, 3), "bfloat16")}, {"y": ((1,), "int8")}))
    save_file({"w\n\x1b": np.zeros((4, 256), "float32")}, tmp_path / "model.safetensors")
    assert main(["inspect", str(tmp_path / "unnamed"), "--json"]) == 0
    x = {"name": "x", "kind": "input", "dtype": "bfloat16", "shape": [2, 3], "nbytes": 12, "note": None}
    assert json.loads(capsys.readouterr().out)["tensors"][0] == x
    assert main(["inspect", str(tmp_path)]) == 0
    assert capsys.readouterr().out.splitlines()[2].split() == [
        "w\\n\\x1b",
        "tensor",
        "float32",
        "(4,",
        "256)",
        "4",
        "KiB",
    ]
    assert main(["inspect", __file__, "--json"]) == main(["inspect", str(tmp_path / "gone")]) == 1
    printed = capsys.readouterr()
    assert "not safetensors" in json.loads(printed.out)["error"] and "No such file" in printed.err


def test_bench_io_covers_each_case_and_tidies_up(tmp_path, capsys, simulator):
    assert main(["bench", "io", str(tmp_path / "new"), *QUICK, "--write", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["results"]) == 4 * 2 * 2 * 2 and "simulator" in report["device"] and not list(tmp_path.iterdir())
    for row in report["results"]:
        assert row["bytes_per_second"] > 0 and 0 < row["latency_us"]["p50"] <= row["latency_us"]["p99"]


def bench_io(capsys, *arguments):
    assert main(["bench", "io", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_bench_io_keeps_a_queue_full_on_each_route(tmp_path, capsys, simulator, engine):
    report = bench_io(
        capsys, tmp_path, *QUICK, "--blocks=4K,128K", "--threads=2", "--depth=1,4", "--write", "--engine", engine
    )
    assert report["engine"]["name"] == engine and report["engine"]["reason"] and len(report["results"]) == 4 * 2 * 2 * 2
    for row in report["results"]:
        assert row["engine"] == {1: "blocking", 4: engine}[row["depth"]] and row["latency_samples"] >= 2
        assert row["cache"] == ("direct" if row["route"] == "host-direct" else "cached")
        assert row["requests_per_second"] == pytest.approx(row["bytes_per_second"] / row["block"], abs=1)


@pytest.mark.parametrize("cache", ["direct", "uncached"])
def test_bench_io_meets_the_disk_in_every_pass(tmp_path, capsys, cache):
    if "tmpfs" in run(["stat", "--file-system", "--format=%T", tmp_path]).stdout:
        pytest.skip("needs a temporary folder on a disk")
    options = ["--size=512K", "--blocks=64K,128K", "--threads=1", "--depth=1,8", "--seconds=0.05", "--routes=host"]
    report = bench_io(capsys, tmp_path, *options, f"--{cache}")
    assert report["warnings"] == [] and [row["cache"] for row in report["results"]] == [cache] * 4
    assert min(row["storage_ratio"] for row in report["results"]) >= 0.99


@pytest.mark.parametrize("extend", [os.ftruncate, lambda file, size: os.posix_fallocate(file, 0, size)])
def test_bench_io_warns_of_space_that_was_never_written(tmp_path, capsys, extend):
    with open(tmp_path / "hollow", "wb") as file:
        extend(file.fileno(), 1 << 20)
    arguments = [file.name, *QUICK, "--routes=host-direct"]
    warnings = bench_io(capsys, *arguments)["warnings"]
    assert "sparse" in warnings[0] and "direct reads by the host-direct route may not have met the disk" in warnings[-1]
    assert main(["bench", "io", *arguments]) == 0
    assert capsys.readouterr().out.splitlines()[-len(warnings) :] == [f"warning: {each}" for each in warnings]


@pytest.mark.skipif(not Path("/dev/shm").is_mount(), reason="needs a tmpfs")
def test_bench_io_warns_of_a_file_in_memory(capsys):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        first, second = bench_io(capsys, folder, *QUICK, "--routes=host", "--uncached")["warnings"]
    assert "on tmpfs" in first and second.startswith("uncached reads")


def test_bench_io_refuses_an_engine_that_it_would_not_use(tmp_path, capsys):
    assert main(["bench", "io", str(tmp_path), "--engine=threads"]) == 1 and "--depth" in capsys.readouterr().err


def test_bench_io_never_overwrites(path, data, tmp_path, capsys):
    (tmp_path / "old.png").write_text("mine")
    assert main(["bench", "io", str(path), *QUICK, "--routes", "host"]) == 0
    for more in (["--write"], ["--chart", str(tmp_path / "old.png")]):
        assert main(["bench", "io", str(path), *QUICK, *more]) == 1
    assert capsys.readouterr().err.count("never overwrites") == 2
    assert path.read_bytes() == data.tobytes() and (tmp_path / "old.png").read_text() == "mine"


@pytest.mark.vendor
def test_bench_io_shows_progress_and_draws(tmp_path):
    pytest.importorskip("matplotlib")
    (folder := tmp_path / r"$\nonsense$").mkdir()
    terminal, its_end = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "accelrt",
        "bench",
        "io",
        folder,
        *QUICK,
        "--routes",
        "host",
        "--chart",
        tmp_path / "io.svg",
    ]
    subprocess.run(command, stderr=its_end, stdout=subprocess.DEVNULL, cwd=ROOT, check=True)
    assert b"[" + b"#" * 30 + b"] 4/4" in os.read(terminal, 10_000) and "nonsense$" in (tmp_path / "io.svg").read_text()
    os.close(terminal), os.close(its_end)


@pytest.mark.simulator
def test_bench_calls_uses_the_simulator_only_when_asked():
    env = {"ACCELRT_LIB_CUDA": "/nowhere"}
    without, simulated = (
        json.loads(accelrt("bench", "calls", "--json", *flag, env=env).stdout) for flag in ([], ["--simulator"])
    )
    assert without["device"] is None and "never a device's speed" in simulated["device"]
    assert len(simulated["nanoseconds"]) > len(without["nanoseconds"]) and min(simulated["nanoseconds"].values()) > 0


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["bench"],
        ["bench", "io", ".", "--blocks", "0"],
        ["doctor", "--timeout", "nan"],
        ["bench", "io", ".", "--depth", "0"],
        ["bench", "io", ".", "--direct", "--uncached"],
    ],
)
def test_bad_usage_exits_2(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
