"""The kernel of `accelrt check`, y += a * x: in CUDA C++, in PTX for any driver, and for the simulator."""

from typing import Any

from numpy.typing import NDArray

NAME = "accelrt_check_axpy"
SIGNATURE = "float32, const float32*, float32*, uint32"

SOURCE = """
extern "C" __global__ void accelrt_check_axpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""

PTX = """
.version 7.0
.target sm_50
.address_size 64
.visible .entry accelrt_check_axpy(.param .f32 a, .param .u64 x, .param .u64 y, .param .u32 n)
{
    .reg .pred %past;
    .reg .u32 %block, %width, %thread, %i, %count;
    .reg .u64 %offset, %from, %to;
    .reg .f32 %factor, %term, %sum;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %i, %block, %width, %thread;
    ld.param.u32 %count, [n];
    setp.ge.u32 %past, %i, %count;
    @%past ret;
    mul.wide.u32 %offset, %i, 4;
    ld.param.u64 %from, [x];
    ld.param.u64 %to, [y];
    add.u64 %from, %from, %offset;
    add.u64 %to, %to, %offset;
    ld.param.f32 %factor, [a];
    ld.f32 %term, [%from];
    ld.f32 %sum, [%to];
    fma.rn.f32 %sum, %factor, %term, %sum;
    st.f32 [%to], %sum;
    ret;
}
"""


def on_the_host(grid: object, block: object, a: float, x: NDArray[Any], y: NDArray[Any], n: int) -> None:
    y[:n] += a * x[:n]
