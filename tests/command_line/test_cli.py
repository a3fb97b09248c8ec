import json
import sys

import numpy as np
import pytest
from support import fake_library, run, save_file

from accelrt import testing
from accelrt._core.loader import NAMES
from accelrt.cli import _bench_calls, main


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


@pytest.mark.simulator
def test_bench_calls_uses_the_simulator_only_when_asked():
    env = {"ACCELRT_LIB_CUDA": "/nowhere"}
    without, simulated = (
        json.loads(accelrt("bench", "calls", "--json", *flag, env=env).stdout) for flag in ([], ["--simulator"])
    )
    assert without["device"] is None and "never a device's speed" in simulated["device"]
    assert len(simulated["nanoseconds"]) > len(without["nanoseconds"]) and min(simulated["nanoseconds"].values()) > 0


def test_bench_calls_launches_a_kernel_in_each_way(capsys, simulator, monkeypatch):
    monkeypatch.setattr(_bench_calls, "_CALLS", 2)
    monkeypatch.setattr(_bench_calls, "_LAUNCHES", 3)
    with simulator.record_launches() as launches:
        assert main(["bench", "calls", "--json"]) == 0
    costs = json.loads(capsys.readouterr().out)["nanoseconds"]
    assert {"Kernel.launch, 4 arguments, enqueued", "the same as a bound call", "the same as a graph"} <= set(costs)
    timed = 7 * 3
    assert simulator.calls["cuGraphLaunch"] == timed and len(launches) == 2 * timed + 1  # one is captured


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["bench"],
        ["bench", "io", ".", "--blocks", "0"],
        ["doctor", "--timeout", "nan"],
        ["bench", "io", ".", "--depth", "0"],
        ["bench", "io", ".", "--direct", "--uncached"],
        ["bench", "io", ".", "--mix", "101"],
        ["bench", "io", ".", "--mix", "nan"],
        ["bench", "io", ".", "--mix", "0.5", "--write"],
        ["bench", "io", ".", "--files", "0"],
        ["bench", "io", ".", "--pattern", "strided"],
        ["bench", "copy", "--directions", "sideways"],
        ["bench", "copy", "--pages", "0"],
        ["bench", "copy", "--peers=-1"],
    ],
)
def test_bad_usage_exits_2(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
