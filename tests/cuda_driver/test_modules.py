"""One image is one module on a device, and its variables are its own."""

import ctypes
import gc
from pathlib import Path

import numpy as np
import pytest
import support
from support import filled
from support.wheels import in_wheels

import accelrt
from accelrt import cuda, nvrtc, testing

SOURCE = """
__device__ int counter = 5;
extern "C" __global__ void bump() { counter++; }
extern "C" __global__ void get(int* out) { *out = counter; }
"""
PTX = """
.version 7.0
.target sm_75
.address_size 64
.global .align 4 .u32 counter = 5;
.visible .entry bump() { red.global.add.u32 [counter], 1; ret; }
.visible .entry get(.param .u64 out) {
    .reg .b32 %r; .reg .b64 %d;
    ld.global.u32 %r, [counter]; ld.param.u64 %d, [out]; st.u32 [%d], %r; ret;
}
"""
TABLES = """
__constant__ float table[4] = {1, 2, 3, 4};
static __device__ int hidden;
namespace outer { __device__ double total; }
__device__ double* where = &outer::total;
extern "C" __global__ void add(int index, int* calls) {
    static int count;
    *where += table[index], hidden += 2, *calls = ++count + hidden;
}
"""


def from_source(source):
    if not support.on_hardware:
        testing.start().register_source(source)


@pytest.fixture
def counter():
    from_source(SOURCE)


def count_of(get, stream):
    out = cuda.empty(1, "int32", stream.device)
    get.launch(stream, 1, 1, out)
    return out.numpy().item()


@pytest.mark.parametrize("code", [PTX, PTX.encode() + b"\0", bytearray(PTX.encode())], ids=["str", "NUL", "bytearray"])
def test_kernels_of_one_image_share_a_module(counter, stream, simulator, code):
    bump, get = cuda.Kernel(PTX, "bump", ""), cuda.Kernel(code, "get", "int*")
    bump.launch(stream, 1, 1)
    assert count_of(get, stream) == 6 and simulator.live["module"] == 1


def test_other_images_and_other_devices_have_their_own_variables(counter, stream, second_device):
    bump = cuda.Kernel(PTX, "bump", "")
    bump.launch(stream, 1, 1)
    assert count_of(cuda.Kernel(PTX + "// another\n", "get", "int*"), stream) == 5
    assert count_of(cuda.Kernel(PTX, "get", "int*", second_device), cuda.Stream(second_device)) == 5
    assert count_of(cuda.Kernel(PTX, "get", "int*"), stream) == 6


def test_variables_last_while_anything_refers_to_the_code(counter, stream):
    with stream.capture() as graph:
        cuda.Kernel(PTX, "bump", "").launch(stream, 1, 1)
    gc.collect()
    graph.launch(stream)
    assert count_of(cuda.Kernel(PTX, "get", "int*"), stream) == 6
    graph.launch(stream)
    graph.close()
    assert count_of(cuda.Kernel(PTX, "get", "int*"), stream) == 5


@pytest.mark.parametrize("way", ["launch", "bound", "graph", "large graph", "plan"])
@pytest.mark.parametrize("early", [True, False], ids=["looked up before", "looked up after"])
def test_reading_a_variable_waits_for_the_kernels(counter, stream, way, early):
    module = cuda.Module(PTX)
    bump, variable = module.kernel("bump", ""), module.variable("counter", "int32") if early else None
    if "graph" in way:
        with stream.capture() as graph:
            bump.launch(stream, 1, 1)
            for _ in range(20 * (way == "large graph")):
                cuda.empty(1).fill_async(0, stream)
        graph.launch(stream)
    elif way == "plan":
        (plan := accelrt.Plan()).launch(bump, stream, 1, 1)
        plan.run()
    else:
        bump.launch(stream, 1, 1) if way == "launch" else bump.bind(stream, 1, 1).execute()
    variable = variable if early else module.variable("counter", "int32")
    module.close(), bump.close()
    assert variable.numpy().tolist() == [6]


def test_a_plans_blocking_step_waits_for_a_variables_kernels(counter, stream):
    module, plan, seen = cuda.Module(PTX), accelrt.Plan(), np.zeros(3, "int32")
    plan.launch(module.kernel("bump", ""), stream, 1, 1)
    plan.copy(seen, module.variable("counter", "int32"), target_stride=4)
    plan.run(3)
    assert seen.tolist() == [6, 7, 8]


def test_another_object_over_a_variable_waits_too(counter, stream):
    module = cuda.Module(PTX)
    variable, bump = module.variable("counter", "int32"), module.kernel("bump", "")
    variable.fill(40)
    other = cuda.from_address(variable.ptr, 1, "int32")
    bump.launch(stream, 1, 1)
    assert other.numpy().tolist() == [41]


def test_bad_modules_and_variables(tmp_path):
    with pytest.raises(ValueError, match="for the host"):
        cuda.Module(Path(accelrt._dl.__file__))
    (tmp_path / "code.ptx").write_text(PTX, "utf-8-sig")
    module = cuda.Module(tmp_path / "code.ptx")
    assert module.handle == cuda.Module(PTX).handle and module.kernel("get", "int*").handle
    for message, arguments in [("no variable 'absent'", ("absent", "int32")), ("4 bytes", ("counter", "int64"))]:
        with pytest.raises(ValueError, match=message):
            module.variable(*arguments)
    with pytest.raises(ValueError, match="wrapper"):
        cuda.Module(b"\xb1\x43\x62\x46" + bytes(20))
    module.close()
    for use in (lambda: module.handle, lambda: module.kernel("bump", ""), lambda: module.variable("counter", "int32")):
        with pytest.raises(accelrt.Closed):
            use()


def test_a_host_function_reaches_the_modules_variables(stream, simulator):
    simulator.register_kernel("bump", "", lambda grid, block: simulator.variable("counter", "int32").fill(9))
    module = cuda.Module(PTX)
    module.kernel("bump", "").launch(stream, 1, 1)
    assert module.variable("counter", "int32").numpy() == 9


def compiled(source, arch=None):
    if not accelrt.is_available("nvrtc"):
        pytest.skip("needs NVRTC")
    return nvrtc.compile(source, arch or cuda.Device(0).compute_capability)


@pytest.mark.vendor
@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_each_kind_of_variable(stream, form):
    module, calls = cuda.Module(getattr(compiled(TABLES), form)), filled(1, 0, "int32")
    from_source(TABLES)
    table, add = module.variable("table", "float32"), module.kernel("add", "int index, int* calls")
    assert table.numpy().tolist() == [1, 2, 3, 4]
    add.launch(stream, 1, 1, 3, calls)
    table[3:].fill(10)
    add.launch(stream, 1, 1, 3, calls)
    assert module.variable("_ZN5outer5totalE", "float64").numpy() == 14 and calls.numpy() == 6


def fatbin(options, *entries):
    """As nvcc makes them."""
    found = list(in_wheels("lib/libnvfatbin.so.*"))
    if not found:
        pytest.skip("needs nvidia-nvfatbin")
    library, handle, size = ctypes.CDLL(found[0]), ctypes.c_void_p(), ctypes.c_size_t()
    flags = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    assert library.nvFatbinCreate(ctypes.byref(handle), flags, ctypes.c_size_t(len(options))) == 0
    for form, arch in entries:
        code, add = getattr(compiled(SOURCE, arch), form), library[f"nvFatbinAdd{'PTX' if form == 'ptx' else 'Cubin'}"]
        assert add(handle, code, ctypes.c_size_t(len(code)), b"%d" % arch, b"", b"") == 0
    assert library.nvFatbinSize(handle, ctypes.byref(size)) == 0
    whole = ctypes.create_string_buffer(size.value)
    assert library.nvFatbinGet(handle, whole) == library.nvFatbinDestroy(ctypes.byref(handle)) == 0
    return whole.raw


@pytest.mark.vendor
@pytest.mark.simulator
@pytest.mark.parametrize("mode", ["none", "speed", "size"])
@pytest.mark.parametrize("entries", [[("cubin", 80), ("cubin", 90)], [("cubin", 80), ("ptx", 80), ("ptx", 100)]])
def test_fatbins(counter, stream, mode, entries):
    code = fatbin([f"-compress-mode={mode}", "-compress-all"], *entries)
    bump = cuda.Kernel(code, "bump", "")
    bump.launch(stream, 1, 1)
    assert count_of(cuda.Kernel(code, "get", "int*"), stream) == 6
    with pytest.raises(ValueError, match="truncated"):
        cuda.Module(code[:-1])


@pytest.mark.vendor
@pytest.mark.simulator
def test_a_fatbin_for_other_devices_is_refused():
    with pytest.raises(accelrt.CudaError, match="NO_BINARY.*another architecture"):
        cuda.Module(fatbin([], ("cubin", 80), ("ptx", 100)))
