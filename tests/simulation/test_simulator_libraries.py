"""What the simulated cuBLAS, cuDNN and cuFile touch, and what they insist on."""

import os
import random
from contextlib import nullcontext
from ctypes import Structure, byref, c_double, c_float, c_int, c_long, c_size_t, c_void_p

import numpy as np
import pytest
from support.driver import GLOBAL, ILLEGAL_ADDRESS, INVALIDATED, RELAXED, library, ok, take_violations, violation

from accelrt._core._tables import ENUMS
from accelrt.testing._native import take_reason

pytestmark = pytest.mark.simulator

ONE, ZERO = byref(c_float(1)), byref(c_float(0))
CONSTANTS = {name: value for members in ENUMS.values() for name, value in members.items()}


def gemm(handle, a, b, c, m=2, n=2, k=2, leading=2, stride=0, batch=1):
    """Only c has that leading dimension and that stride."""
    real, compute = CONSTANTS["CUDA_R_32F"], CONSTANTS["CUBLAS_COMPUTE_32F"]
    operands = c_void_p(a), real, m, c_long(0), c_void_p(b), real, k, c_long(0)
    result = c_void_p(c), real, leading, c_long(stride)
    product = library("cublas").cublasGemmStridedBatchedEx
    ok(product(handle, 0, 0, m, n, k, ONE, *operands, ZERO, *result, batch, compute, -1))


def on(stream, handle, workspace=None):
    ok(library("cublas").cublasSetStream_v2(handle, stream))
    if workspace:
        ok(library("cublas").cublasSetWorkspace_v2(handle, c_void_p(workspace), c_size_t(64)))
    return handle


def test_strided_products_race_only_if_they_share_an_element(driver):
    handle, x, pool, streams = driver.blas(), driver.memory(), driver.memory(4096), [driver.stream(), driver.stream()]
    draw, verdicts = random.Random(0).randint, []
    for _ in range(1500):
        written = []
        for stream in streams:
            m, n, batch, start, stride = draw(1, 3), draw(1, 4), draw(1, 3), draw(500, 520), draw(-30, 30)
            leading = m + draw(0, 8)
            gemm(on(stream, handle), x, x, pool + 4 * start, m, n, 1, leading, stride, batch)
            written.append({start + i * stride + j * leading + k for i, j, k in np.ndindex(batch, n, m)})
        verdicts.append(bool(written[0] & written[1]))
        assert bool(take_violations()) == verdicts[-1]
        ok(driver.cuCtxSynchronize())
    assert 300 < sum(verdicts) < 1200


def test_a_product_reads_its_operands_and_writes_the_callers_workspace(driver):
    handle, x, workspace, a, b = driver.blas(), driver.memory(), driver.memory(), driver.stream(), driver.stream()
    gemm(on(a, handle, workspace), x, x, driver.memory())
    gemm(on(b, handle), x, x, driver.memory())
    with violation(f"memory at {workspace:#x}"):
        gemm(on(b, handle, workspace), x, x, driver.memory())
    with violation(r"\[0:16\].*cublasGemmStridedBatchedEx on .* reads"):
        ok(driver.fill(x, driver.stream()))


@pytest.mark.parametrize("own_workspace", [False, True])
def test_a_graph_that_outlasts_its_handle_needs_a_workspace_of_its_own(driver, own_workspace):
    handle, x, out, stream = driver.blas(), driver.memory(), driver.memory(), driver.stream()
    on(stream, handle, own_workspace and driver.memory())
    driver.begin(stream)
    gemm(handle, x, x, out)
    executable = driver.executable(stream)
    ok(driver.cuGraphLaunch(executable, stream))
    ok(driver.destroy(handle))
    with nullcontext() if own_workspace else violation("default workspace"):
        ok(driver.cuGraphLaunch(executable, stream))
        assert driver.cuStreamSynchronize(stream) == (0 if own_workspace else ILLEGAL_ADDRESS)


def test_a_handle_may_outlast_its_stream(driver):
    blas, dnn, x = driver.blas(), driver.dnn(), driver.memory()
    for _ in range(2):
        stream = driver.stream()
        gemm(on(stream, blas), x, x, driver.memory())
        ok(library("cudnn").cudnnSetStream(dnn, stream))
        ok(driver.destroy(stream))
    ok(driver.destroy(blas))
    ok(driver.destroy(dnn))


class FusedConvolution:
    CHANNELS = 4

    def __init__(self, driver, dtype):
        self.cudnn = cudnn = library("cudnn")
        self.driver, self.handle, self.zeros = driver, driver.dnn(), driver.memory(256)
        dtype, channels = CONSTANTS[f"CUDNN_DATA_{dtype}"], self.CHANNELS
        self.tensor, self.filter, self.geometry, self.relu = (
            driver.make(cudnn[f"cudnnCreate{kind}Descriptor"], cudnn[f"cudnnDestroy{kind}Descriptor"])
            for kind in ("Tensor", "Filter", "Convolution", "Activation")
        )
        ok(cudnn.cudnnSetTensor4dDescriptor(self.tensor, 0, dtype, 1, channels, 1, 1))
        ok(cudnn.cudnnSetFilter4dDescriptor(self.filter, dtype, 0, channels, channels, 1, 1))
        ok(cudnn.cudnnSetConvolution2dDescriptor(self.geometry, 0, 0, 1, 1, 1, 1, 1, 0))
        ok(cudnn.cudnnSetActivationDescriptor(self.relu, CONSTANTS["CUDNN_ACTIVATION_RELU"], 0, c_double(0)))
        descriptors, size = (self.tensor, self.filter, self.geometry, self.tensor), c_size_t()
        ok(cudnn.cudnnGetConvolutionForwardWorkspaceSize(self.handle, *descriptors, 1, byref(size)))
        self.workspace_size = size.value

    def run(self, workspace, extra=0, x_offset=0):
        """On a new stream, and into new memory."""
        ok(self.cudnn.cudnnSetStream(self.handle, self.driver.stream()))
        zeros, y = c_void_p(self.zeros), c_void_p(self.driver.memory())
        inputs = self.tensor, c_void_p(self.zeros + x_offset), self.filter, zeros, self.geometry
        scratch = c_void_p(workspace), c_size_t(self.workspace_size + extra)
        added = self.tensor, zeros, self.tensor, zeros
        forward = self.cudnn.cudnnConvolutionBiasActivationForward
        return forward(self.handle, ONE, *inputs, 1, *scratch, ZERO, *added, self.relu, self.tensor, y)


def test_a_fused_bfloat16_convolution_wants_more_workspace_than_it_says(driver, simulator):
    convolution, workspace = FusedConvolution(driver, "BFLOAT16"), driver.memory(4096)
    assert convolution.run(workspace, extra=4 * convolution.CHANNELS - 1) == 2000
    assert "bytes of workspace" in take_reason("cudnn", 2000)
    ok(convolution.run(workspace, extra=4 * convolution.CHANNELS))


def test_a_fused_convolution_wants_aligned_pointers_and_a_workspace_to_itself(driver):
    convolution, workspace = FusedConvolution(driver, "FLOAT"), driver.memory(4096)
    ok(convolution.run(workspace, x_offset=16))
    with violation("x is at .* not a multiple of 16"):
        ok(convolution.run(driver.memory(4096), x_offset=8))
    with violation(f"a race .* memory at {workspace:#x}"):
        ok(convolution.run(workspace))


class FileDescription(Structure):
    _fields_ = (("kind", c_int), ("descriptor", c_long), ("operations", c_void_p))


class TestFiles:
    @pytest.fixture(autouse=True)
    def setup(self, driver, tmp_path):
        self.cufile = library("cufile")
        (tmp_path / "file").write_bytes(bytes(32))
        descriptor = os.open(tmp_path / "file", os.O_RDWR)
        ok(self.cufile.cuFileDriverOpen())
        self.file, self.x = c_void_p(), driver.memory()
        ok(self.cufile.cuFileHandleRegister(byref(self.file), byref(FileDescription(1, descriptor))))
        yield
        self.cufile.cuFileHandleDeregister(self.file)
        ok(self.cufile.cuFileDriverClose_v2())
        os.close(descriptor)

    def transfer(self, direction, nbytes):
        return self.cufile[f"cuFile{direction}"](self.file, c_void_p(self.x), c_size_t(nbytes), c_long(0), c_long(0))

    def test_a_transfer_knows_nothing_of_streams(self, driver):
        stream = driver.stream()
        ok(driver.copy(driver.memory(), self.x, stream))
        assert self.transfer("Write", 32) == 32
        with violation("cuMemcpyAsync on .* reads them, and cuFileRead on the host writes"):
            self.transfer("Read", 32)
        ok(driver.fill(self.x, stream))
        with violation("cuFileWrite on the host reads"):
            self.transfer("Write", 32)

    def test_a_transfer_is_unsafe_during_a_capture(self, driver):
        stream = driver.begin(driver.stream(), GLOBAL)
        assert driver.in_mode(RELAXED, lambda: self.transfer("Read", 32)) == 32
        with violation("cuFileRead: not allowed during a capture"):
            assert self.transfer("Read", 32) < 0
        assert driver.end(stream) == INVALIDATED

    def test_a_read_stops_at_the_end_of_the_file_and_comes_before_later_work(self, driver):
        ok(driver.fill(self.x + 32, driver.stream(), nbytes=32))
        assert self.transfer("Read", 64) == 32
        ok(driver.fill(self.x, driver.stream(), nbytes=32))

    @pytest.mark.parametrize("nbytes", [16, 17])
    def test_a_stream_ordered_read_is_judged_by_the_size_that_it_runs_with(self, driver, nbytes):
        size, zero, done, stream = c_size_t(64), c_long(0), c_long(), driver.stream()
        arguments = byref(size), byref(zero), byref(zero), byref(done)
        ok(self.cufile.cuFileReadAsync(self.file, c_void_p(self.x), *arguments, stream))
        ok(driver.fill(self.x + 16, driver.stream(), nbytes=16))
        size.value = nbytes
        with violation(r"\[16:17\].*cuFileReadAsync") if nbytes > 16 else nullcontext():
            ok(driver.cuCtxSynchronize())
