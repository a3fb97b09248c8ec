"""What one CUDA, cuFile or cuBLAS call costs, through accelrt and through its peers."""

import ctypes
import subprocess
import sys

import null_libraries
import numpy as np
import pytest
from harness import statement, timed
from null_libraries import address

import accelrt
from accelrt import cublas, cuda, cufile

PTX = b".version 7.0"
LOOP = 1_000_000


def test_synchronize(compare, floors):
    driver = pytest.importorskip("cuda.bindings.driver")
    stream = cuda.Stream()
    through_ctypes = null_libraries.library("cuda").cuStreamSynchronize
    through_ctypes.argtypes = [ctypes.c_void_p]
    floor = floors.Floor(address("cuda", "cuStreamSynchronize"))
    contenders = {
        "accelrt": statement("stream.synchronize()", {"stream": stream}),
        "floor": statement("floor.call()", {"floor": floor}),
        "ctypes": statement("call(handle)", {"call": through_ctypes, "handle": 0x1000}),
        "cuda.bindings": statement(
            "call(handle)", {"call": driver.cuStreamSynchronize, "handle": driver.CUstream(0x1000)}
        ),
    }
    result = compare("stream.synchronize() [null; accelrt pushes and pops the context]", contenders)
    result.faster("accelrt", "cuda.bindings", 3)
    result.within("accelrt", "floor", 1.5)


def test_cufile_read(compare, floors):
    peer = pytest.importorskip("cuda.bindings.cufile")
    array = np.zeros(4096, "uint8")
    with cufile.File(__file__, backend="cufile") as file:
        names = {"file": file, "array": array, "read": peer.read, "pointer": array.ctypes.data}
        names["floor"] = floors.Floor(address("cufile", "cuFileRead"))
        contenders = {
            "accelrt": statement("file.read(array, 4096)", names),
            "floor": statement("floor.read(array, 4096)", names),
            "cuda.bindings with a ready pointer": statement("read(1, pointer, 4096, 4096, 0)", names),
            "cuda.bindings from the array": statement("read(1, array.ctypes.data, array.nbytes, 4096, 0)", names, 2000),
        }
        compare("File.read(ndarray), cuFile [null]", contenders).faster(
            "accelrt", "cuda.bindings with a ready pointer", 1
        )


def test_gemm(compare, floors):
    peer = pytest.importorskip("nvmath.bindings.cublas")
    blas = cublas.Blas(cuda.Stream())
    a, b, out = (cuda.empty((8, 8)) for _ in range(3))
    floor = floors.Floor(address("cublas", "cublasSgemm_v2"))
    scales = np.array([1, 0], "float32")
    plan = accelrt.Plan()
    plan.gemm(blas, a, b, out)
    pointers = {"a": a.ptr, "b": b.ptr, "out": out.ptr, "one": scales.ctypes.data, "zero": scales.ctypes.data + 4}
    contenders = {
        "accelrt": statement("blas.gemm(a, b, out)", {"blas": blas, "a": a, "b": b, "out": out}),
        "bound": statement("call.execute()", {"call": blas.bind(a, b, out)}),
        "a plan of one step": statement("plan.run()", {"plan": plan}),
        "floor with no arguments": statement("floor.call()", {"floor": floor}),
        "nvmath with ready pointers": statement(
            "sgemm(0x1000, 0, 0, 8, 8, 8, one, b, 8, a, 8, zero, out, 8)", pointers | {"sgemm": peer.sgemm}
        ),
        "floor": statement("floor.call_with_three(a, b, out)", {"floor": floor, "a": a, "b": b, "out": out}),
        "plan step": timed(lambda: plan.run(100_000), 100_000),
        "C loop": timed(lambda: floors.gemm_loop(LOOP), LOOP),
    }
    result = compare("blas.gemm [null]", contenders)
    result.within("accelrt", "floor", 1.6)
    result.faster("accelrt", "nvmath with ready pointers")
    result.within("bound", "floor with no arguments", 1.5)
    result.faster("bound", "nvmath with ready pointers", 1)
    result.within("a plan of one step", "floor with no arguments", 2.5)
    result.faster("plan step", "accelrt", 3)


def test_linear(compare, floors):
    peer = pytest.importorskip("nvmath.bindings.cublasLt")
    blas, names = cublas.Blas(cuda.Stream()), {"x": cuda.empty((8, 8)), "out": cuda.empty((8, 8))}
    names["floor"] = floors.Floor(address("cublaslt", "cublasLtMatmul"))
    for name, workspace_bytes in (("locking", 1024), ("layer", 0)):
        null_libraries.setting("cublaslt", "null_workspace_bytes").value = workspace_bytes
        names[name] = blas.linear((8, 8), cuda.empty((8, 8)), cuda.empty(8), "gelu")
    contenders = {
        "accelrt": statement("layer.run(x, out)", names),
        "with a workspace": statement("locking.run(x, out)", names),
        "floor": statement("floor.call_with_three(x, out, None)", names),
        "bound": statement("call.execute()", {"call": names["layer"].bind(names["x"], names["out"])}),
        "bound, with a workspace": statement(
            "call.execute()", {"call": names["locking"].bind(names["x"], names["out"])}
        ),
        "floor with no arguments": statement("floor.call()", names),
        "nvmath with ready pointers": statement(
            "matmul(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 1)", {"matmul": peer.matmul}
        ),
    }
    result = compare("layer.run [null]", contenders)
    result.within("accelrt", "floor", 1.6)
    result.within("with a workspace", "floor", 1.6)
    for bound in ("bound", "bound, with a workspace"):
        result.within(bound, "floor with no arguments", 1.5)
        result.faster(bound, "nvmath with ready pointers", 1)


def test_copy_many(compare):
    random, pools = np.random.default_rng(0), [cuda.empty((4096, 16 << 10), "uint8") for _ in range(2)]
    pages = [[pool[page] for page in random.permutation(4096)[:256]] for pool in pools]
    names = {"pairs": list(zip(*pages, strict=True)), "stream": cuda.Stream()}
    names |= {"many": cuda.copy_many_async, "one": cuda.copy_async}
    contenders = {
        "accelrt": statement("many(pairs, stream)", names, 200),
        "a loop of copy_async": statement("for target, source in pairs: one(target, source, stream)", names, 200),
    }
    compare("copy_many_async of 256 scattered pages [null]", contenders, "us").faster(*contenders, 2)


@pytest.mark.parametrize(
    "view", ["x[3]", "x[:, :5]", "x[1:, 2, ::2]", "x.T", "x.transpose(1, 0, 2)", "x.reshape(8, -1)"]
)
def test_views(compare, view):
    contenders = {
        "accelrt": statement(view, {"x": cuda.empty((8, 8, 8))}),
        "NumPy": statement(view, {"x": np.empty((8, 8, 8), "float32")}),
    }
    compare(f"the view {view}", contenders).within(*contenders, 1.5)


def test_cimported_call(compare, floors):
    pathfinder = pytest.importorskip("cuda.pathfinder")
    pytest.importorskip("cuda.bindings.driver")
    peers = null_libraries.compiled("peers", pathfinder.find_nvidia_header_directory("cudart"))
    function = address("cuda", "cuStreamSynchronize")
    contenders = {
        "accelrt.raw": timed(lambda: floors.raw_loop(LOOP), LOOP),
        "bare pointer": timed(lambda: floors.pointer_loop(function, LOOP), LOOP),
        "cuda.bindings' cydriver": timed(lambda: peers.cydriver_loop(LOOP), LOOP),
        "cuda.bindings' cycufile": timed(lambda: peers.cycufile_loop(LOOP), LOOP),
    }
    compare("a cimported call [null]", contenders).within_nanoseconds("accelrt.raw", "bare pointer", 1)


def test_import(compare, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # an installed package has its bytecode
    pytest.importorskip("cuda.bindings.driver")

    def importing(module):
        code = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
        return lambda: float(subprocess.check_output([sys.executable, "-c", code]))

    contenders = {"accelrt.cuda": importing("accelrt.cuda"), "cuda.bindings.driver": importing("cuda.bindings.driver")}
    compare("import", contenders, "ms", 15).faster("accelrt.cuda", "cuda.bindings.driver", 10)


def test_launch(compare, floors):
    driver, core = pytest.importorskip("cuda.bindings.driver"), pytest.importorskip("cuda.core")
    kernel, stream = cuda.Kernel(PTX, "k", "const float32*, float32*, int64"), cuda.Stream()
    x, y = cuda.empty(64), cuda.empty(64)
    ready = {"launch": driver.cuLaunchKernel, "function": driver.CUfunction(0x1000), "stream": driver.CUstream(0x1000)}
    ready |= {"x": x.ptr, "y": y.ptr, "types": (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_longlong)}
    device = core.Device(0)
    device.set_current()
    of_core = {"launch": core.launch, "stream": device.create_stream(), "config": core.LaunchConfig(grid=1, block=64)}
    of_core |= {"kernel": core.ObjectCode.from_cubin(PTX).get_kernel("k"), "x": x.ptr, "y": y.ptr}
    contenders = {
        "accelrt": statement(
            "kernel.launch(stream, 1, 64, x, y, 64)", {"kernel": kernel, "stream": stream, "x": x, "y": y}
        ),
        "cuda.bindings": statement("launch(function, 1, 1, 1, 64, 1, 1, 0, stream, ((x, y, 64), types), 0)", ready),
        "bound": statement("call.execute()", {"call": kernel.bind(stream, 1, 64, x, y, 64)}),
        "floor": statement("floor.call()", {"floor": floors.Floor(address("cuda", "cuLaunchKernel"))}),
        "cuda.core": statement("launch(stream, config, kernel, x, y, 64)", of_core),
    }
    null_libraries.library("cuda").cuCtxSetCurrent(None)
    result = compare("kernel.launch, three arguments [null]", contenders)
    result.faster("accelrt", "cuda.bindings", 4)
    result.faster("accelrt", "cuda.core")
    result.within("bound", "floor", 1.4)
    result.faster("bound", "cuda.bindings", 7)


def test_a_graphs_launch(compare):
    driver, stream = pytest.importorskip("cuda.bindings.driver"), cuda.Stream()

    def launch_of(count):
        with stream.capture() as graph:
            for _ in range(count):
                cuda.empty(4).fill_async(0, stream)
        return statement("graph.launch(stream)", {"graph": graph, "stream": stream})

    ready = {"launch": driver.cuGraphLaunch, "graph": driver.CUgraphExec(0x1000), "stream": driver.CUstream(0x1000)}
    contenders = {"1,000 arrays": launch_of(1000), "one array": launch_of(1)}
    result = compare("graph.launch [null]", contenders | {"cuda.bindings": statement("launch(graph, stream)", ready)})
    result.within("1,000 arrays", "one array", 1.25)
    result.faster("1,000 arrays", "cuda.bindings", 2)
