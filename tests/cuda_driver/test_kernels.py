import ml_dtypes
import numpy as np
import pytest
from support import AXPY_PTX, AXPY_SIGNATURE, Interface, Method, axpy_kernel, fake_library, filled, run_python, stand_in

import accelrt
from accelrt import cuda, nvrtc

TEMPLATE = """
#include "scale.h"
template <typename T> __global__ void scale(T* x) { extern __shared__ char room[]; x[threadIdx.x] *= SCALE * EXTRA; }
"""


def storing(dtype):
    """A kernel that stores its argument."""
    bits = np.dtype(getattr(ml_dtypes, dtype, dtype)).itemsize * 8
    ptx = f""".version 7.0\n.target sm_75\n.address_size 64
        .visible .entry store(.param .b{bits} value, .param .u64 out) {{
            .reg .b{max(bits, 16)} %v; .reg .b64 %d;
            ld.param.b{bits} %v, [value]; ld.param.u64 %d, [out]; st.b{bits} [%d], %v; ret;
        }}"""
    stand_in("store", f"{dtype}, {dtype}*", lambda grid, block, value, out: out.fill(value))
    return cuda.Kernel(ptx, "store", f"{dtype}, {dtype}*")


def test_launch_takes_every_kind_of_array(stream):
    kernel, x, y, pinned = axpy_kernel(), filled(100, 1), filled(100, 0), cuda.empty_pinned(100)
    pinned.fill(1)
    for source in (x, Interface(x), Method(x), pinned):
        kernel.launch(stream, (2, 1), [64], 2, source, y, np.int32(99))
    kernel.launch(stream.handle, 1, 1, 1.0, None, y, 0, shared_memory=kernel.max_shared_memory)
    kernel.close()  # the stream still holds its code
    assert y.numpy(stream=stream).tolist() == [8] * 99 + [0]
    with pytest.raises(accelrt.Closed):
        kernel.launch(stream, 1, 1, 1.0, x, y, 0)


@pytest.mark.parametrize(
    ("dtype", "fit", "misfit"),
    [
        ("bool", [True, 0, np.True_], [2, -1, 0.5]),
        ("int8", [-128, 127], [128, -129, 1.0]),
        ("uint16", [0, 65535], [-1, 65536]),
        ("int32", [-(2**31), np.int64(5)], [2**31, "1", None]),
        ("int64", [-(2**63), 2**63 - 1], [2**63, -(2**63) - 1]),
        ("uint64", [2**64 - 1], [2**64, -1, 10**5000]),
        ("float16", [65504.0, 0.1, float("inf")], [1e5]),
        ("bfloat16", [3.14159, -1e38], [3.4e38]),
        ("float32", [0.1, 3, np.float64(2)], [1e39, 1j, np.ones(2), "1"]),
        ("float64", [1e308, 2**53], [10**400]),
        ("complex64", [1 + 2j, 3], [1e39j, "1"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_must_fit_their_type(stream, dtype, fit, misfit):
    kernel, out = storing(dtype), cuda.empty(1, dtype)
    for value in fit:
        kernel.launch(stream, 1, 1, value, out)
        assert out.numpy().tobytes() == np.array(value, out.dtype).tobytes()
    for value in misfit:
        with pytest.raises((OverflowError, TypeError), match="argument 1 of store"):
            kernel.launch(stream, 1, 1, value, out)


def test_bad_launches_never_reach_the_driver(stream, simulator):
    kernel, x = axpy_kernel(), cuda.empty(4)
    read_only = Interface(x, data=(x.ptr, True))
    for error, message, arguments in [
        (TypeError, "takes 4 arguments", (1, 1, 1.0, x, x)),
        (TypeError, "launch takes", (1,)),
        (ValueError, "limits", (1, 0, 1.0, x, x, 4)),
        (ValueError, "limits", (2**32 + 1, 1, 1.0, x, x, 4)),
        (ValueError, "limits", (1, (64, 64), 1.0, x, x, 4)),
        (ValueError, "grid must have one to three", ((), 1, 1.0, x, x, 4)),
        (ValueError, "block must not be negative", (1, -1, 1.0, x, x, 4)),
        (TypeError, "argument 2 of axpy must be an array of float32", (1, 1, 1.0, x.view("int32"), x, 4)),
        (ValueError, "argument 3 of axpy is read-only", (1, 1, 1.0, read_only, read_only, 4)),
        (ValueError, "in host memory", (1, 1, 1.0, np.ones(4, "float32"), x, 4)),
        (ValueError, "on device 1", (1, 1, 1.0, cuda.empty(4, device=1), x, 4)),
        (TypeError, "must be an array", (1, 1, 1.0, x.ptr, x, 4)),
    ]:
        with pytest.raises(error, match=message):
            kernel.launch(stream, *arguments)
    for error, options in [(ValueError, {"shared_memory": 1 << 20}), (TypeError, {"shared": 0})]:
        with pytest.raises(error, match="shared_memory"):
            kernel.launch(stream, 1, 1, 1.0, x, x, 4, **options)
    assert "cuLaunchKernel" not in simulator.calls


def test_the_signature_is_checked_against_the_kernel():
    assert cuda.Kernel(AXPY_PTX.encode(), "axpy", "float, void*, float * __restrict__, size_t").name == "axpy"
    for error, message, arguments in [
        (
            TypeError,
            r"\[8, 8, 8, 8\] bytes, but axpy takes \[4, 8, 8, 8\]",
            (AXPY_PTX, "axpy", "double, void*, void*, long"),
        ),
        (TypeError, "axpy takes", (AXPY_PTX, "axpy", "float32")),
        (ValueError, "'float33' as type 1", (AXPY_PTX, "axpy", "float33")),
        (accelrt.CudaError, "no kernel 'saxpy'", (AXPY_PTX, "saxpy", AXPY_SIGNATURE)),
        (accelrt.CudaError, "cuModuleLoadDataEx", (b"not code", "axpy", AXPY_SIGNATURE)),
        (ValueError, "empty", (b"", "axpy", "")),
        (ValueError, "truncated", (b"\x7fELF\x02", "axpy", "")),
    ]:
        with pytest.raises(error, match=message):
            cuda.Kernel(*arguments)


def compile_template(arch, *options):
    if not accelrt.is_available("nvrtc"):
        pytest.skip("needs NVRTC")
    headers = {"scale.h": "#define SCALE 3 // \N{MULTIPLICATION SIGN}"}
    return nvrtc.compile("\ufeff" + TEMPLATE, arch, ["scale<int>"], options=["-DEXTRA=2", *options], headers=headers)


@pytest.mark.vendor
@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_what_nvrtc_compiles_is_launched(stream, form):
    program = compile_template(cuda.Device(0).compute_capability)
    name, x = program.lowered_name("scale<int>"), filled(4, 7, "int32")
    stand_in(name, "int32*", lambda grid, block, x: np.multiply(x, 6, out=x))
    cuda.Kernel(getattr(program, form), name, "int32*").launch(stream, 1, 4, x, shared_memory=60_000)
    assert x.numpy().tolist() == [42] * 4
    with pytest.raises(TypeError, match=r"takes \[8\]"):
        cuda.Kernel(getattr(program, form), name, "int32")
    with pytest.raises(ValueError, match="truncated"):
        cuda.Kernel(program.cubin[:-100], name, "int32*")


@pytest.mark.vendor
def test_nvrtc_outputs_and_errors():
    virtual, real, lto = compile_template("compute_90"), compile_template(90), compile_template("sm_90", "-dlto")
    assert b".target sm_90" in virtual.ptx and not virtual.cubin and virtual.log == ""
    assert real.cubin.startswith(b"\x7fELF") and real.lowered_name("scale<int>") == "_Z5scaleIiEvPT_"
    assert lto.ltoir and not lto.ptx
    assert 90 in nvrtc.supported_archs() and nvrtc.version() >= (12, 0)
    assert nvrtc.error_string(6) == "NVRTC_ERROR_COMPILATION"
    with pytest.raises(nvrtc.CompileError, match='"nonsense" is undefined') as caught:
        nvrtc.compile("__global__ void k() { nonsense; }", name="mine.cu")
    assert caught.value.log.startswith("mine.cu(1)") and isinstance(caught.value, accelrt.VendorError)
    with pytest.raises(nvrtc.CompileError, match="INVALID_OPTION"):
        nvrtc.compile("", "sm_1")
    with pytest.raises(ValueError, match="name_expressions"):
        real.lowered_name("scale<float>")


def test_bad_arguments_never_reach_nvrtc():
    with pytest.raises(ValueError, match="source holds a NUL"):
        nvrtc.compile("a\0b")
    with pytest.raises(TypeError, match="options must be a list"):
        nvrtc.compile("", options="-G")


def test_a_launch_with_no_stand_in_says_so(stream, simulator):
    x = filled(4, 1)
    cuda.Kernel(AXPY_PTX.replace("axpy", "unknown"), "unknown", AXPY_SIGNATURE).launch(stream, 1, 4, 1, x, x, 4)
    with pytest.raises(accelrt.CudaError, match=r"719.*no host function stands for unknown.*register_kernel"):
        x.numpy()
    simulator.fail("cuStreamSynchronize", 719)
    with pytest.raises(accelrt.CudaError, match=r"\(719\)$"):
        stream.synchronize()


@pytest.mark.parametrize(
    ("code", "cause"), [(222, "newer than the driver"), (209, "another arch"), (218, "later arch")]
)
def test_code_that_does_not_suit_the_driver_says_what_to_pass(simulator, code, cause):
    simulator.fail("cuModuleLoadDataEx", code)
    with pytest.raises(accelrt.CudaError, match=rf'{cause}.*arch="sm_90"\)\.cubin'):
        axpy_kernel()


@pytest.mark.simulator
@pytest.mark.parametrize("status", [0, 6])
def test_a_compile_leaves_the_locale_alone(tmp_path, status):
    like_12_4 = f"""#include <locale.h>
        long nvrtcCompileProgram(void) {{ uselocale(newlocale(LC_ALL_MASK, "C", 0)); return {status}; }}"""
    code = """
        import contextlib, locale
        with contextlib.suppress(nvrtc.CompileError):
            nvrtc.compile("")
        print(locale.getencoding())
    """
    env = {"ACCELRT_LIB_NVRTC": fake_library("nvrtc", tmp_path / "lib.so", extra=like_12_4), "LC_ALL": "C.UTF-8"}
    assert run_python(code, devices=False, env=env).stdout == "UTF-8\n"


@pytest.mark.vendor
def test_a_compute_capability_may_have_a_suffix():
    if not accelrt.is_available("nvrtc"):
        pytest.skip("needs NVRTC")
    assert b".target sm_90a" in nvrtc.compile("__global__ void k() {}", (9, 0, "a")).ptx


@pytest.mark.parametrize("arch", [(9,), (9, 10), (9, 0, "a", "f"), (9, 0, 1), (9.0, 0), True, 9.0])
def test_an_architecture_that_makes_no_sense_is_refused(arch):
    with pytest.raises((TypeError, ValueError), match="arch must be"):
        nvrtc.compile("", arch)
