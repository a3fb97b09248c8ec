"""Triton reads a kernel's source from its file, so they cannot be made inside a test."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptorIm2Col
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: F401


@triton.jit
def mixed(x, out, bias, n, odd, one, large, factor, flag, narrow: tl.bfloat16, small: tl.int8, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    values = tl.load(x + places * one, places < n) * factor + odd + large + narrow + small
    if bias is not None:
        values += tl.load(bias + places)
    tl.store(out + places, values + tl.sum(values), flag)


@triton.jit
def with_defaults(x, stride, n, eps=1e-5, BLOCK: tl.constexpr = 128):
    places = tl.arange(0, BLOCK)
    tl.store(x + places * stride, eps, places < n)


@triton.jit
def nested(job, SHAPE: tl.constexpr):
    tl.store(job[0] + job[1][0] * job[1][1], SHAPE[0] + SHAPE[1])


@triton.jit
def copy_tile(source, target):
    target.store([32 * tl.program_id(0), 0], source.load([32 * tl.program_id(0), 0]))


@triton.jit
def own_descriptor(x, n):
    tiles = tl.make_tensor_descriptor(x, [n, n], [n, 1], [32, 32])
    tiles.store([0, 0], tiles.load([32, 0]))


@gluon.jit
def patches(images):
    tile = gl.allocate_shared_memory(images.dtype, images.block_shape, images.layout)
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(barrier, count=1)
    mbarrier.expect(barrier, images.block_type.nbytes)
    tma.async_copy_global_to_shared_im2col(images, [0, 0, 0, 0], [0, 0], barrier, tile)
    mbarrier.wait(barrier, phase=0)


def im2col_of(images):
    layout = gl.NVMMASharedLayout(swizzle_byte_width=64, element_bitwidth=16, rank=2)
    corners = {"pixel_box_lower_corner": [-1, -2], "pixel_box_upper_corner": [0, -1]}
    return TensorDescriptorIm2Col.from_tensor(images, [16, 32], layout, element_strides=[1, 2, 1, 1], **corners)


def compile_for(architecture, function, types):
    return triton.compile(triton.compiler.ASTSource(function, types), target=GPUTarget("cuda", architecture, 32))
