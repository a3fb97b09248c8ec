"""Kernels run on the CPU from their own source. With NVRTC and --hardware, those that succeed also run on the GPU."""

import ml_dtypes
import numpy as np
import pytest
import support
from support import filled, run_python

import accelrt
from accelrt import cuda, nvrtc, testing
from accelrt.cuda._signature import parse


def declared(name, signature):
    """A kernel whose PTX has its parameters and no more, so that these tests need no NVRTC."""
    bits = [8 * each.size for each in parse(signature)]
    parameters = ", ".join(f".param .b{size} p{number}" for number, size in enumerate(bits))
    return cuda.Kernel(f".version 7.0\n.visible .entry {name}({parameters}) {{ ret; }}", name, signature)


def kernels_of(source, signatures):
    if not support.on_hardware:
        testing.start().register_source(source)
        return [declared(*each) for each in signatures.items()]
    code = nvrtc.compile(source, cuda.Device(0).compute_capability).cubin
    return [cuda.Kernel(code, *each) for each in signatures.items()]


def test_blocks_shared_memory_and_barriers(stream, random):
    source = """
    extern "C" __global__ void __launch_bounds__(64) transpose(float* out, const float* in, int rows, int columns) {
        __shared__ float tile[8][9];
        int x = blockIdx.x * 8 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
        if (x < columns && y < rows) tile[threadIdx.y][threadIdx.x] = in[y * columns + x];
        __syncthreads();
        x = blockIdx.y * 8 + threadIdx.x, y = blockIdx.x * 8 + threadIdx.y;
        if (x < rows && y < columns) out[y * rows + x] = tile[threadIdx.x][threadIdx.y];
    }
    extern __shared__ __align__(16) int room[];
    extern "C" __global__ void reverse(int* x, int n) {
        if (threadIdx.x >= n) return;
        room[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = room[n - 1 - threadIdx.x];
    }
    """
    transpose, reverse = kernels_of(source, {"transpose": "float*, const float*, int, int", "reverse": "int*, int"})
    host, out, x = (
        random.random((150, 130), "float32"),
        cuda.empty((130, 150)),
        cuda.to_device(np.arange(1000, dtype="i4")),
    )
    transpose.launch(stream, (17, 19), (8, 8), out, cuda.to_device(host), 150, 130)
    reverse.launch(stream, 1, 1024, x, 1000, shared_memory=4000)
    np.testing.assert_array_equal(out.numpy(), host.T)
    assert x.numpy().tolist() == list(range(999, -1, -1))


def test_warps_and_atomics(stream):
    source = """
    __device__ unsigned launches;
    extern "C" __global__ void lanes(int* out, float* total, int* lock) {
        int t = threadIdx.x, lane = t % 32;
        out += t * 8;
        out[0] = __shfl_sync(~0u, t, 3, 8), out[1] = __shfl_up_sync(~0u, t, 2);
        out[2] = __shfl_down_sync(~0u, t, 5, 16), out[3] = __shfl_xor_sync(~0u, double(t), 1);
        out[4] = __popc(__ballot_sync(~0u, t % 3 == 0)), out[5] = __syncthreads_count(t < 40);
        out[6] = lane < 16 ? __shfl_sync(0xFFFF, t, 15) : __shfl_sync(0xFFFF0000, t, 16);
        atomicAdd(total, 0.5f), atomicMax(lock + 1, t);
        while (atomicAdd(lock, 0) != blockDim.x - 1 - t) {}  // the last thread goes first
        out[7] = atomicAdd(lock, 1);
        if (t == 0) lock[2] = ++launches;
    }
    """
    (kernel,) = kernels_of(source, {"lanes": "int*, float*, int*"})
    out, total, lock, t = cuda.empty((64, 8), "int32"), filled(1, 0), cuda.empty(3, "int32"), np.arange(64)
    for _ in range(2):
        lock.fill(0)
        kernel.launch(stream, 1, 64, out, total, lock)
    expected = [t // 8 * 8 + 3, np.where(t % 32 < 2, t, t - 2), np.where(t % 16 < 11, t + 5, t), t ^ 1]
    expected += [t * 0 + 11, t * 0 + 40, t // 32 * 32 + np.where(t % 32 < 16, 15, 16), 63 - t]
    np.testing.assert_array_equal(out.numpy().T, expected)
    assert total.numpy() == 64 and lock.numpy().tolist() == [64, 63, 2]


@pytest.mark.parametrize(
    ("header", "kind", "word", "dtype"),
    [("cuda_fp16.h", "__half", "half", np.float16), ("cuda_bf16.h", "__nv_bfloat16", "bfloat16", ml_dtypes.bfloat16)],
)
def test_16_bit_floats_round_as_numpys_do(stream, random, header, kind, word, dtype):
    source = f"""
    #include <{header}>
    #include <cuda/std/cstdint>
    extern "C" __global__ void mix({kind}* out, const {kind}* x, {kind} factor, {kind}* total) {{
        cuda::std::int32_t i = threadIdx.x;
        out[i] = __hmul(x[i], factor);
        out[64 + i] = __float2{word}(rsqrtf(4.0f) + __{word}2float(x[i]));
        if (i < 32) (({kind}2*)out)[64 + i] = __hadd2(((const {kind}2*)x)[i], (({kind}2*)x)[0]);
        atomicAdd(total, {kind}(1.0f));
    }}
    """
    (kernel,) = kernels_of(source, {"mix": f"{kind}*, const {kind}*, {kind}, {kind}*"})
    x, out, total = random.standard_normal(64).astype(dtype), cuda.empty((3, 64), dtype), filled(1, 0, dtype)
    kernel.launch(stream, 1, 64, out, cuda.to_device(x), 1.7, total)
    expected = [x * dtype(1.7), (x.astype("float32") + 0.5).astype(dtype), x + np.tile(x[:2], 32)]
    assert out.numpy().tobytes() == np.array(expected).tobytes() and total.numpy() == 64


def test_pointers_in_memory_and_pinned_memory(stream):
    source = 'extern "C" __global__ void gather(float* out, float** pages) { out[blockIdx.x] = pages[blockIdx.x][1]; }'
    (kernel,) = kernels_of(source, {"gather": "float*, void*"})
    pages, out = [filled(2, page) for page in range(3)], cuda.empty_pinned(3)
    kernel.launch(stream, 3, 1, out, cuda.to_device(np.array([page.ptr for page in pages], "uint64")))
    assert out.numpy().tolist() == [0, 1, 2]


def test_templates_namespaces_options_and_headers(stream, simulator):
    source = """\ufeff#include "lib/factor.h"
    namespace ops { template <typename T, int N> __global__ void scale(T* x) { x[threadIdx.x] *= N * FACTOR * EXTRA; } }
    """
    simulator.register_source(
        source, options=["-DEXTRA=5", "--use_fast_math"], headers={"lib/factor.h": "#define FACTOR 2"}
    )
    for symbol, dtype, result in [
        ("_ZN3ops5scaleIiLi3EEEvPT_", "int32", 30),
        ("_ZN3ops5scaleIdLi1EEEvPT_", "float64", 10),
    ]:
        declared(symbol, f"{dtype}*").launch(stream, 1, 2, x := filled(2, 1, dtype))
        assert x.numpy().tolist() == [result] * 2


def test_the_latest_registration_counts(stream, simulator):
    kernel, x = declared("latest", "float*"), cuda.empty(1)
    simulator.register_kernel("latest", "float*", lambda grid, block, x: x.fill(9))
    for value in (1, 2):
        simulator.register_source(f'extern "C" __global__ void latest(float* x) {{ *x = {value}; }}')
        kernel.launch(stream, 1, 1, x)
        assert x.numpy() == value


FAULTS = """
#include <assert.h>
__device__ __noinline__ int deep(int n) { volatile char room[4096]; room[0] = n; return deep(n + 1) + room[0]; }
extern "C" __global__ void fault(int which, int* x) {
    extern __shared__ int room[];
    if (which == 0) x[1 << 28] = 1;
    if (which == 1) x[5] = x[0];
    if (which == 2) *(volatile int*)nullptr = 1;
    if (which == 3) assert(threadIdx.x != 7);
    if (which == 4) __trap();
    if (which == 5) room[2] = 1;
    if (which == 6) threadIdx.x ? __syncthreads() : __syncwarp();
    if (which == 7) __shfl_sync(1, 0, 0);
    if (which == 8) *x = deep(0);
    if (which == 9) while (!atomicAdd(x + 1, 0)) {}
    if (which == 10) x[0] = 42;
}
"""


def test_a_fault_is_an_error_that_says_what_and_where(stream, simulator):
    (kernel,), x = kernels_of(FAULTS, {"fault": "int, int*"}), filled(4, 0, "int32")
    causes = [r"thread \(0, 0, 0\), used 0x\w+, which is not live", "outside any allocation", "null"]
    causes += [r"thread \(7, 0, 0\), failed assert.*program.cu:9", "__trap", "past its 8 bytes", "would hang"]
    causes += ["not in the mask", "overflowed its stack", "spins"]
    for which, cause in enumerate(causes):
        kernel.launch(stream, 1, 32, which, x, shared_memory=8)
        with pytest.raises(accelrt.CudaError, match=f"fault: .*{cause}"):
            stream.synchronize()
    kernel.launch(stream, 1, 1, 10, x)
    assert x.numpy()[0] == 42


def test_what_it_cannot_run_is_refused(stream, simulator):
    for message, source in [
        ("inline PTX", '__global__ void k() { asm volatile("bar.sync 0;"); }'),
        ("cooperative_groups.h", "#include <cooperative_groups.h>\n__global__ void k() {}"),
        ("program.cu:2.*__activemask", "\n__global__ void k(int* x) { *x = __activemask(); }"),
    ]:
        with pytest.raises(accelrt.Unsupported, match=message):
            simulator.register_source(source)
    with pytest.raises(ValueError, match="no __global__"):
        simulator.register_source("int x;")
    simulator.register_source('extern "C" __global__ void other(int n) {}')
    declared("other", "int64").launch(stream, 1, 1, 0)
    with pytest.raises(accelrt.CudaError, match="does not take the arguments"):
        stream.synchronize()


def test_a_kernels_race_is_reported(stream, simulator):
    (kernel,), x = kernels_of('extern "C" __global__ void one(float* x) { x[1] = 1; }', {"one": "float*"}), filled(4, 0)
    other = cuda.Stream()
    kernel.launch(stream, 1, 1, x), x[2:].fill_async(2, other)
    assert x.numpy().tolist() == [0, 1, 2, 2] and not simulator.violations
    x.fill(0), kernel.launch(stream, 1, 1, x), x[1:].fill_async(2, other), x.numpy()
    assert "a race on bytes [4:8]" in simulator.violations[0]
    simulator.reset()


@pytest.mark.simulator
def test_only_this_call_needs_a_compiler():
    code = """
        with pytest.raises(accelrt.Unsupported, match=r"needs g\\+\\+"):
            simulator.register_source("__global__ void k() {}")
        print(cuda.to_device([1]).numpy())
    """
    assert run_python(code, env={"PATH": "", "CXX": ""}).stdout == "[1]\n"
