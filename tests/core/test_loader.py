import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import compile_library, fake_library, run, run_python, symbols

import accelrt
from accelrt import cublas, cudnn, nvrtc
from accelrt._core.loader import NAMES

STAND_IN = "int accelrt_stand_in;"
# Hides every copy but those that a test makes.
NO_WHEELS = """
import cuda.pathfinder as pathfinder, site
from accelrt import cuda
from accelrt._core.libraries import LIBRARIES
sys.path[:] = [entry for entry in sys.path if "site-packages" not in entry]
site.getsitepackages = list
for entry in LIBRARIES.values():
    entry.folders = ()
"""
pytestmark = pytest.mark.simulator


def test_importing_does_nothing():
    code = """
import os, sys, accelrt
assert accelrt.neff.inspect and not hasattr(accelrt, "nonsense")
from accelrt import Plan, cublas, cublaslt, cuda, cudnn, cufile, neff, neuron, nvrtc, safetensors, testing
assert not {"numpy", "cuda.pathfinder"} & sys.modules.keys()
assert not accelrt._core.loader.loaded and "testing/lib" not in open("/proc/self/maps").read()
assert len(os.listdir("/proc/self/task")) == 1
"""
    assert run([sys.executable, "-c", code]).stderr == ""


@pytest.mark.parametrize("name", NAMES)
def test_each_missing_symbol_is_named(name, tmp_path):
    required = symbols(name, required_only=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda lost: fake_library(name, tmp_path / lost, without=[lost], extra=STAND_IN), required))
    fake_library(name, tmp_path / "whole", extra=STAND_IN, required_only=True)
    code = """
        folder, name, *required = sys.argv[1:]
        for lost in required:
            os.environ[f"ACCELRT_LIB_{name.upper()}"] = f"{folder}/{lost}"
            with pytest.raises(accelrt.LibraryUnavailable) as caught:
                accelrt.load(name, retry=True)
            assert caught.value.library == name
            assert caught.value.attempts == [(f"{folder}/{lost}", f"opened, but it lacks {lost}")]
        os.environ[f"ACCELRT_LIB_{name.upper()}"] = f"{folder}/whole"
        assert not accelrt.is_available(name)  # the failure is remembered
        print(accelrt.load(name, retry=True).path)
    """
    assert run_python(code, tmp_path, name, *required, devices=False).stdout.strip() == str(tmp_path / "whole")


def test_a_file_deleted_after_loading_still_serves(tmp_path):
    library = fake_library(
        "cufile", tmp_path / "lib.so", extra="long cuFileGetVersion(int *v) { *v = 1150; return 0; }"
    )
    code = """
        first = accelrt.load("cufile")
        os.remove(first.path)
        assert accelrt.load("cufile", retry=True) is first
        print(cufile.version())
    """
    assert run_python(code, devices=False, env={"ACCELRT_LIB_CUFILE": library}).stdout == "(1, 15)\n"


def test_the_first_file_wins_even_if_it_is_incomplete(tmp_path):
    fake_library("nrt", tmp_path / "libnrt.so.1", without=["nrt_init"])
    fake_library("nrt", tmp_path / "libnrt.so")
    done = run_python("accelrt.load('nrt')", devices=False, env={"LD_LIBRARY_PATH": tmp_path}, status=1)
    assert "libnrt.so.1: opened, but it lacks nrt_init" in done.stderr


def test_an_override_is_the_only_place_tried(tmp_path):
    fake_library("nrt", tmp_path / "libnrt.so.1")
    env = {"LD_LIBRARY_PATH": tmp_path, "ACCELRT_LIB_NRT": tmp_path / "typo.so"}
    done = run_python("accelrt.load('nrt')", devices=False, env=env, status=1)
    assert "typo.so" in done.stderr and "nothing else was tried" in done.stderr


def test_absent_libraries_list_each_attempt():
    code = """
import pickle
with pytest.raises(accelrt.LibraryUnavailable) as caught:
    accelrt.load("nrt")
assert [place for place, _ in pickle.loads(pickle.dumps(caught.value)).attempts] == ["libnrt.so.1", "libnrt.so"]
print(neuron.version(), neuron.core_count(), neuron.generation().name, accelrt.is_available("nonsense"))
"""
    assert run_python(NO_WHEELS + code, devices=False).stdout == "None 0 UNKNOWN False\n"


def test_driver_only_holds_for_loaded_libraries(monkeypatch, stream):
    monkeypatch.setenv("ACCELRT_DRIVER_ONLY", "1")
    for attempt in (lambda: cublas.Blas(stream), lambda: cudnn.Dnn(stream), lambda: nvrtc.compile(""), cublas.version):
        with pytest.raises(accelrt.LibraryForbidden):
            attempt()
    assert [name for name in NAMES if accelrt.is_available(name)] == ["cuda", "cufile", "nrt"]
    accelrt.set_driver_only(False)
    assert accelrt.is_available("cublas")


def test_driver_only_comes_before_any_probe(tmp_path):
    trap = fake_library(
        "cublas", tmp_path / "lib.so", extra="__attribute__((constructor)) void f(void) { __builtin_trap(); }"
    )
    code = "accelrt.set_driver_only(True); print(accelrt.is_available('cublas'), 'cuda.pathfinder' in sys.modules)"
    assert run_python(code, devices=False, env={"ACCELRT_LIB_CUBLAS": trap}).stdout == "False False\n"


def test_a_stub_driver_is_called_one(tmp_path):
    stub = fake_library("cuda", tmp_path / "libcuda.so.1", returns=34)
    code = """
        assert cuda.state() is cuda.State.INIT_FAILED and cuda.device_uuid() is None
        with pytest.raises(accelrt.Error, match="already loaded"):
            testing.start()
        cuda.Stream()
    """
    done = run_python(code, devices=False, env={"LD_LIBRARY_PATH": tmp_path}, status=1)
    assert f"CUDA_ERROR_STUB_LIBRARY (34): {stub} is the toolkit's link stub" in done.stderr


SONAMES = {"cuda": "libcuda.so.1", "cufile": "libcufile.so.0", "cublas": "libcublas.so.13"}
SONAMES |= {"cublaslt": "libcublasLt.so.13", "cudnn": "libcudnn.so.9", "nvrtc": "libnvrtc.so.13", "nrt": "libnrt.so.1"}


@pytest.mark.parametrize("damage", ["truncated", "libgone.so"])
def test_damaged_files_give_the_cause(damage, tmp_path):
    gone = compile_library("", tmp_path / "libgone.so", "-Wl,-soname,libgone.so")
    for name, soname in SONAMES.items():
        library = fake_library(name, tmp_path / soname, flags=["-Wl,--no-as-needed", gone] * (damage != "truncated"))
        if damage == "truncated":
            library.write_bytes(library.read_bytes()[:5000])
    gone.unlink()
    code = f"""
for name in {NAMES}:
    with pytest.raises(accelrt.LibraryUnavailable, match="{damage}"):
        accelrt.load(name)
print(cuda.state().name)
"""
    assert run_python(NO_WHEELS + code, devices=False, env={"LD_LIBRARY_PATH": tmp_path}).stdout == "LOAD_FAILED\n"


def test_a_wheel_with_only_a_versioned_name_loads(tmp_path):
    (tmp_path / "nvidia/cublas/lib").mkdir(parents=True)
    library = fake_library("cublas", tmp_path / "nvidia/cublas/lib/libcublas.so.12")
    code = f"sys.path.append('{tmp_path}'); print(accelrt.load('cublas').path)"
    assert run_python(NO_WHEELS + code, devices=False).stdout.strip() == str(library)


@pytest.mark.parametrize("name", ["cublas", "cudnn"])
def test_a_copy_in_the_process_is_used(name, tmp_path):
    theirs = fake_library(name, tmp_path / "theirs.so", extra=STAND_IN, flags=[f"-Wl,-soname,{SONAMES[name]}"])
    fake_library(name, tmp_path / SONAMES[name], extra=STAND_IN)
    code = f"""
        import ctypes
        ctypes.CDLL("{theirs}")
        print(accelrt.load("{name}").path, "{SONAMES[name]}" in open("/proc/self/maps").read())
    """
    assert run_python(code, devices=False, env={"LD_LIBRARY_PATH": tmp_path}).stdout == f"{theirs} False\n"


def test_a_missing_part_of_cudnn_is_named(tmp_path):
    library = fake_library("cudnn", tmp_path / "libcudnn.so.9")
    fake_library("cudnn", tmp_path / "libcudnn_graph.so.9")
    done = run_python("accelrt.load('cudnn')", devices=False, env={"ACCELRT_LIB_CUDNN": library}, status=1)
    assert "LibraryUnavailable" in done.stderr and "libcudnn_ops.so.9" in done.stderr


def test_nvrtc_finds_its_builtins_without_an_rpath(tmp_path):
    compile_library("", tmp_path / "libnvrtc-builtins.so.13.0", "-Wl,-soname,libnvrtc-builtins.so.13.0")
    like_13_0 = """void *dlopen(const char *, int);
        long nvrtcCompileProgram(void) { return dlopen("libnvrtc-builtins.so.13.0", 2) ? 0 : 7; }"""
    library = fake_library("nvrtc", tmp_path / "libnvrtc.so.13", extra=like_13_0, flags=["-ldl"])
    done = run_python("print(nvrtc.compile('').ptx)", devices=False, env={"ACCELRT_LIB_NVRTC": library})
    assert done.stdout == "b''\n"


@pytest.mark.parametrize("visible", ["", "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", "MIG-1/2/3,x"])
def test_visible_devices_is_left_to_the_driver(visible):
    done = run_python("print(cuda.device_count(), cuda.device_uuid(1))", env={"CUDA_VISIBLE_DEVICES": visible})
    assert done.stdout == "2 GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae01\n"


def test_versions_are_of_what_is_in_use(tmp_path):
    assert accelrt.versions().items() >= {"cuda": (13, 0), "cublas": (13, 1, 0), "cudnn": (9, 29, 0)}.items()
    assert cublas.runtime_version() == cudnn.runtime_version() == (13, 0)
    code = "assert accelrt.versions() == {}; accelrt.load('cublas'); accelrt.versions()"
    done = run_python(
        code, devices=False, env={"ACCELRT_LIB_CUBLAS": fake_library("cublas", tmp_path / "zero.so")}, status=1
    )
    assert "the cublas library reports version 0" in done.stderr


def test_the_simulator_replaces_a_remembered_failure():
    code = """
        assert cuda.state() is cuda.State.LOAD_FAILED
        testing.start()
        print(cuda.state().name, accelrt.load("cuda").simulated)
    """
    assert run_python(code, devices=False, env={"ACCELRT_LIB_CUDA": "/nowhere"}).stdout == "LOADED True\n"
