"""What a signature may say, and the bytes that the driver then gets."""

import ctypes
import struct

import ml_dtypes
import numpy as np
import pytest
import support
from support import Interface, filled, strided
from support.kernels import address, idle_kernel, launched, ptx

import accelrt
from accelrt import cuda, nvrtc, testing


@pytest.mark.parametrize(
    ("text", "takes", "refuses"),
    [
        ("const float* __restrict__ x", ["float32"], "int32"),
        ("float const * const __restrict x /* a, b */", ["float32"], "int32"),
        ("(\n  volatile unsigned long long int *counts // a, b\n)", ["uint64"], "int64"),
        ("const std::int32_t x[]", ["int32"], "int64"),
        ("signed char*", ["int8"], "uint8"),
        ("char* bytes", ["int8", "uint8", "float32"], None),
        ("const half2*", ["float16"], "float32"),
        ("__nv_bfloat162* x", ["bfloat16"], "float16"),
        ("float4*", ["float32"], "float64"),
        ("uchar4*", ["uint8"], "int8"),
        ("const float* const* rows", ["uint64", "int64"], "float32"),
        ("void**", ["uint64"], "uint8"),
        ("const __nv_fp8_e4m3*", ["float8_e4m3fn"], "float8_e5m2"),
        ("__nv_fp8x4_e5m2* x", ["float8_e5m2"], "uint8"),
        ("{float, int}* pairs", ["uint8", "int64"], None),
        ("const {int a;}* q", ["float32"], None),
        ("const struct Page* __restrict__ pages = nullptr", ["uint8", "float32"], None),
        ("[[maybe_unused]] float (*rows)[8]", ["float32"], "int32"),
    ],
)
def test_pointers_as_people_write_them(stream, simulator, text, takes, refuses):
    kernel = idle_kernel(text, 8)
    for dtype in takes:
        x = cuda.empty(16, dtype)
        assert launched(simulator, kernel.launch, stream, 1, 1, x).arguments == (address(x),)
    if refuses:
        with pytest.raises(TypeError, match="argument 1 of k.* must be an array of"):
            kernel.launch(stream, 1, 1, cuda.empty(16, refuses))


@pytest.mark.parametrize(("text", "dtype", "step"), [("float4*", "float32", 4), ("half2*", "float16", 2)])
def test_a_vectors_pointer_must_be_aligned(stream, text, dtype, step):
    kernel, x = idle_kernel(text, 8), cuda.empty(16, dtype)
    kernel.launch(stream, 1, 1, x[step:])
    with pytest.raises(ValueError, match="not aligned: its type needs"):
        kernel.launch(stream, 1, 1, x[step - 1 :])


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("unsigned short n", 7, struct.pack("<H", 7)),
        ("int strided = 4", 5, struct.pack("<i", 5)),
        ("char c", -2, b"\xfe"),
        ("long long", -1, struct.pack("<q", -1)),
        ("__nv_fp8_e4m3 scale", 1.5, np.array(1.5, ml_dtypes.float8_e4m3fn).tobytes()),
        ("float4", (1, 2, 3, 4), struct.pack("<4f", 1, 2, 3, 4)),
        ("dim3 size", [1, 2, 3], struct.pack("<3I", 1, 2, 3)),
        ("{int8, int64, float32}", (-1, 2, 3.0), struct.pack("<b7xqf4x", -1, 2, 3)),
        ("{bool, {int16, int8}, int8, float2}", (True, (2, 3), 4, (5, 6)), struct.pack("<?xhbxbx2f", 1, 2, 3, 4, 5, 6)),
        ("struct P { int rows, shape[2]; half scale; } p", (1, (2, 3), 4), struct.pack("<3ie2x", 1, 2, 3, 4)),
        ("{bytes[3], int16}", (b"abc", 1), b"abc\0\1\0"),
        ("bytes[24]", np.arange(3.0), np.arange(3.0).tobytes()),
        ("bytes[8]", (ctypes.c_int * 2)(1, 2), struct.pack("<2i", 1, 2)),
        ("bytes[8]", np.array([(1, 2)], "i4,f4")[0], struct.pack("<if", 1, 2)),
        ("bytes[32764]", bytes(range(4)) * 8191, bytes(range(4)) * 8191),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values(stream, simulator, text, value, expected):
    kernel = idle_kernel(text, len(expected))
    assert launched(simulator, kernel.launch, stream, 1, 1, value).arguments == (expected,)
    assert launched(simulator, kernel.bind(stream, 1, 1, value).execute).arguments == (expected,)


@pytest.mark.parametrize(
    ("text", "size", "value", "error", "message"),
    [
        ("{int, int}", 8, (1,), ValueError, "tuple of 2 values, not of 1"),
        ("{int, int}", 8, 1, TypeError, "tuple of 2 values, not int"),
        ("{int n, int8 m}", 8, (1, 200), OverflowError, "member m of argument 1 of k does not fit"),
        ("{float*}", 8, (np.zeros(4, "float32"),), ValueError, "member 1 of argument 1 of k is in host memory"),
        ("bytes[8]", 8, bytes(7), ValueError, "must have 8 bytes, but has 7"),
        ("bytes[8]", 8, "12345678", TypeError, "must be an array"),
        ("tensor_map", 128, np.zeros(128, "uint8"), TypeError, "cuda.tensor_map"),
        ("__nv_fp8_e4m3", 1, 1000.0, OverflowError, "does not fit"),
    ],
)
def test_bad_values(stream, simulator, text, size, value, error, message):
    with pytest.raises(error, match=message):
        idle_kernel(text, size).launch(stream, 1, 1, value)
    assert "cuLaunchKernel" not in simulator.calls


@pytest.mark.parametrize(
    "text",
    [
        *("void x", "Params* p", "long double", "int a b", "float,", "{int", "{}", "bytes", "bytes[0]", "bytes[40000]"),
        *("strided int", "{int[]}", "int&", "{" * 99 + "int" + "}" * 99, "{int[999][999]}", "float*," * 121 + "int"),
        "int " * 4000 + "(",
    ],
    ids=lambda text: text[:20],
)
def test_bad_signatures(text):
    with pytest.raises(ValueError, match="signature"):
        cuda.Kernel(ptx(), "k", text)


def test_a_pointer_may_take_a_strided_view(stream, simulator):
    x = filled((4, 4), 0)
    simulator.register_kernel("k", "float*", lambda grid, block, column: column[:13:4].fill(1))
    kernel = cuda.Kernel(ptx(8), "k", "strided float* column")
    kernel.launch(stream, 1, 1, x[:, 1])
    kernel.launch(stream, 1, 1, strided(x, lambda x: x[:, 2]))
    assert x[3].numpy().tolist() == [0, 1, 1, 0]
    with pytest.raises(ValueError, match="negative"):
        kernel.launch(stream, 1, 1, strided(x, lambda x: x[::-1]))
    with pytest.raises(ValueError, match="contiguous"):
        cuda.Kernel(ptx(8), "k", "float*").launch(stream, 1, 1, x[:, 1])


def test_a_structs_arrays_are_checked_held_and_awaited(stream, simulator):
    def scale(grid, block, job):
        x, out, n, factor = job
        out[:n] = factor * x[:n]

    signature = "{const float32*, float32*, int64, float32}"
    simulator.register_kernel("k", signature, scale)
    kernel, out = cuda.Kernel(ptx(32), "k", signature), filled(4, 0)
    kernel.launch(stream, 1, 1, [Interface(filled(4, 2)), out, 3, 1.5])
    assert out.numpy().tolist() == [3, 3, 3, 0]
    with pytest.raises(ValueError, match="member 2 of argument 1 of k is read-only"):
        kernel.launch(stream, 1, 1, (out, Interface(out, data=(out.ptr, True)), 3, 1.5))


STRUCTS = """
struct Job { float* out; long long n; float value; };
struct Table { char tag; double values[700]; };
extern "C" __global__ void k(char first, Job job, const __grid_constant__ Table table, float4 last) {
    for (int i = 0; i < job.n; i++) job.out[i] = first + job.value + table.tag + table.values[699] + last.w;
}
"""


@pytest.mark.vendor
@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_structs_are_laid_out_as_the_compiler_does(stream, form):
    if not accelrt.is_available("nvrtc"):
        pytest.skip("needs NVRTC")
    if not support.on_hardware:
        testing.start().register_source(STRUCTS)
    code, out = getattr(nvrtc.compile(STRUCTS, cuda.Device(0).compute_capability), form), filled(3, 0)
    kernel = cuda.Kernel(code, "k", "char, {float32*, int64, float32}, {char, double[700]}, float4")
    kernel.launch(stream, 1, 1, 1, (out, 2, 20.0), (3, list(range(700))), (0, 0, 0, 4000))
    assert out.numpy().tolist() == [4723, 4723, 0]
