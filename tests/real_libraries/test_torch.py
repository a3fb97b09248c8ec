"""Real torch with CUDA, beside accelrt.

On the simulator torch can copy but not compute: make a tensor on the CPU and call .cuda(), and compare after .cpu().
"""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from support import filled, run, run_python

from accelrt import Plan, cublas, cuda, cufile
from accelrt.testing import _native

pytestmark = pytest.mark.torch


def full(torch, shape, value):
    return torch.full(shape, float(value)).cuda()


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16", "float32", "complex64"])
def test_tensors_make_the_round_trip(torch, dtype):
    host = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, dtype))
    tensor = host.cuda()
    copy = torch.empty_like(tensor).copy_(tensor)
    assert torch.equal(copy.cpu(), host) and torch.equal(tensor[1].clone().cpu(), host[1])
    assert tensor[1, 2, 3].item() == host[1, 2, 3].item()
    assert cuda.view(tensor).numpy().tobytes() == host.view(torch.uint8).numpy().tobytes()


def test_torch_describes_the_same_device(torch):
    ours, theirs = cuda.Device(0), torch.cuda.get_device_properties(0)
    assert torch.cuda.device_count() == cuda.device_count()
    assert (theirs.name, theirs.total_memory, f"GPU-{theirs.uuid}") == (ours.name, ours.total_memory, ours.uuid)
    assert (theirs.major, theirs.minor) == ours.compute_capability
    assert theirs.multi_processor_count == ours.attribute("multiprocessor_count")


def test_pinned_copies_follow_streams_and_events(torch):
    source, back = torch.arange(64.0).pin_memory(), torch.zeros(64, pin_memory=True)
    assert source.is_pinned() and not torch.zeros(1).is_pinned()
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    began, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.stream(first):
        began.record()
        tensor = source.cuda(non_blocking=True)
    second.wait_stream(first)
    with torch.cuda.stream(second):
        back.copy_(tensor, non_blocking=True)
        ended.record()
    ended.synchronize()
    assert torch.equal(back, source) and ended.query() and began.elapsed_time(ended) >= 0


def test_pageable_memory_is_done_with_when_a_copy_returns(torch):
    host = torch.ones(1000)
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            tensor = host.fill_(1).cuda(non_blocking=True)
            host.zero_()
            assert holds(torch.zeros(1000).copy_(tensor, non_blocking=True), 1)


def test_a_pinned_copy_waits_until_something_waits_for_it(torch, simulator):
    back = torch.zeros(4, pin_memory=True).copy_(full(torch, (4,), 3), non_blocking=True)
    assert holds(back, 0)
    torch.cuda.synchronize()
    assert holds(back, 3)


def test_emptying_the_cache_waits_for_pending_work(torch):
    back = torch.zeros(1 << 23, pin_memory=True)
    back.copy_(full(torch, back.shape, 3), non_blocking=True)
    reserved = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    assert torch.cuda.memory_reserved() <= reserved - back.nbytes and holds(back, 3)


def test_several_devices(torch, second_device):
    there = torch.arange(4.0).cuda().to(f"cuda:{second_device}")
    assert cuda.view(there).device == second_device and torch.cuda.current_device() == 0
    with torch.cuda.device(second_device):
        assert cuda.to_device(np.ones(2)).device == 0 and torch.cuda.current_device() == second_device
    assert torch.from_dlpack(cuda.empty(2, device=second_device)).device == there.device
    assert there.cpu().tolist() == [0, 1, 2, 3]


def test_dlpack_shares_memory_both_ways(torch):
    ours = filled((2, 3), 5)
    address, tensor = ours.ptr, torch.from_dlpack(ours)
    del ours
    assert tensor.data_ptr() == address and holds(tensor, 5)

    theirs = full(torch, (2, 3), 7)
    view = cuda.view(theirs[1])
    view.fill(8)
    assert theirs.cpu().tolist() == [[7] * 3, [8] * 3]
    del theirs
    full(torch, (2, 3), 0)  # it would be given the same memory, had the view let go
    assert (view.numpy() == 8).all()


def test_the_array_interface_is_read_by_torch(torch):
    ours = filled(4, 2)
    tensor = torch.as_tensor(ours, device="cuda")
    assert tensor.data_ptr() == ours.ptr and holds(tensor, 2)


@pytest.fixture(params=["default stream", "side stream"])
def enqueue_fill(request, torch):
    """Makes a stream current, and gives a function that leaves a write to a tensor pending on it."""

    def enqueue(tensor, value):
        tensor.copy_(torch.full(tensor.shape, float(value)).pin_memory(), non_blocking=True)

    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side stream" else None):
        yield enqueue


def test_torchs_current_stream_is_honoured(torch, enqueue_fill, stream, tmp_path):
    tensor, copy = full(torch, (64,), 0), cuda.empty(64)
    enqueue_fill(tensor, 1)
    cuda.copy_async(copy, tensor, stream)
    assert (copy.numpy() == 1).all()
    enqueue_fill(tensor, 2)
    assert (cuda.view(tensor).numpy() == 2).all()
    enqueue_fill(tensor, 3)
    with cufile.File(tmp_path / "x", "w") as file:
        file.write(tensor)
    assert (np.fromfile(tmp_path / "x", "float32") == 3).all()


def test_torchs_current_stream_sees_our_work(torch, enqueue_fill, stream):
    tensor = full(torch, (64,), 0)
    enqueue_fill(tensor, 1)
    cuda.copy_async(tensor, filled(64, 8), stream)
    assert holds(tensor, 8)


def test_a_plan_waits_for_the_stream_that_is_current_when_it_runs(torch, tmp_path):
    np.full(16, 9, "float32").tofile(tmp_path / "nines")
    tensor, seen, plan = full(torch, (16,), 7), full(torch, (16,), 0), Plan()
    plan.read(cufile.File(tmp_path / "nines"), tensor)
    with torch.cuda.stream(torch.cuda.Stream()):
        seen.copy_(tensor)
        plan.run()
        assert holds(seen, 7) and holds(tensor, 9)
    tensor.set_(seen)
    with pytest.raises(ValueError, match="moved"):
        plan.run()


def test_gemm_on_torchs_stream(torch):
    a, b, theirs = torch.randn(5, 3), torch.randn(4, 3), torch.cuda.Stream()
    with torch.cuda.stream(theirs), cublas.Blas(theirs) as blas:
        out = torch.empty(5, 4, device="cuda")
        blas.gemm(a.cuda(), b.cuda().T, out)
        torch.testing.assert_close(out.cpu(), a @ b.T)


def test_torch_captures_and_replays_a_graph(torch):
    source, target, graph = full(torch, (4,), 1), full(torch, (4,), 0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        temporary = source.clone()
        cuda.copy_async(target, temporary, torch.cuda.current_stream())
    assert holds(target, 0)
    for value in (2, 3):
        source.copy_(torch.full((4,), float(value)))
        graph.replay()
        assert holds(target, value)


KERNELS = {
    "elementwise": lambda torch, x: x + 1,
    "fill": lambda torch, x: torch.zeros_like(x),
    "strided copy": lambda torch, x: x.T.contiguous(),
    "reduction": lambda torch, x: x.sum(),
    "random": lambda torch, x: torch.randn_like(x),
    "CUB": lambda torch, x: torch.empty(1 << 20, device="cuda").sort(),
    "NVRTC": lambda torch, x: x.lgamma(),
    "cuBLAS": lambda torch, x: x @ x,
    "cuDNN": lambda torch, x: torch.conv2d(x[None, None], x[None, None]),
    "cuFFT": lambda torch, x: torch.fft.rfft(x),
    "cuSOLVER": lambda torch, x: torch.linalg.svd(x),
}


@pytest.mark.parametrize("kind", KERNELS)
def test_a_kernel_says_that_it_does_not_run(torch, simulator, kind):
    x = full(torch, (8, 8), 1)
    with pytest.raises(RuntimeError, match="accelrt's simulator does not run torch's kernels"):
        KERNELS[kind](torch, x)
    assert holds(x.clone(), 1)


def test_other_failures_are_named(torch, simulator):
    with pytest.raises(RuntimeError, match="accelrt's simulator does not have cudaIpcGetEventHandle"):
        torch.cuda.Event(interprocess=True).ipc_handle()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.empty(1, device="cuda:9")
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 40, device="cuda")
    assert holds(full(torch, (2,), 1), 1)


def test_a_race_between_torchs_streams_is_reported(torch, simulator):
    source, target = full(torch, (4,), 1), full(torch, (4,), 0)
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            target.copy_(source)
    torch.cuda.synchronize()
    assert len(simulator.violations) == 1 and "a race" in simulator.violations[0]
    simulator.reset()


def test_only_accelrts_own_are_leaks(torch, simulator):
    torch.cuda.empty_cache()
    before, kept = simulator.leaks(), []
    with pytest.raises(AssertionError, match=re.escape("leaked: {'device memory': 1}")), simulator.no_leaks():
        kept += [torch.empty(1 << 23, device="cuda"), torch.empty(1 << 23, pin_memory=True)]
        kept += [torch.cuda.Stream(priority=-1), torch.cuda.current_stream().record_event()]
        kept += [torch.from_dlpack(cuda.empty(4))]
    kept.clear()
    torch.cuda.empty_cache()
    assert simulator.leaks() == before


def test_faults_are_injected_only_into_accelrts_calls(torch, simulator):
    torch.cuda.empty_cache()
    simulator.fail("cuMemAlloc_v2")
    assert holds(full(torch, (1 << 20,), 1), 1) and "cuMemAlloc_v2" not in simulator.calls
    simulator.reset()


def test_only_torch_may_hold_the_gil(torch, simulator):
    torch.cuda.mem_get_info(), torch.cuda.Stream().query(), torch.cuda.current_device()
    assert simulator.violations == []
    ctypes.PyDLL(_native.path_of("cuda")).cuInit(0)
    assert simulator.violations == ["cuInit: called with the GIL held"]
    simulator.reset()


@pytest.mark.simulator
def test_torch_may_hold_the_gil_while_a_host_function_needs_it():
    code = """
        from support import AXPY_PTX, AXPY_SIGNATURE
        entered, theirs, ours = threading.Event(), torch.cuda.Stream(), cuda.Stream()
        simulator.register_kernel("axpy", AXPY_SIGNATURE, lambda *_: (entered.set(), time.sleep(0.3)))
        x = cuda.empty(1)
        cuda.Kernel(AXPY_PTX, "axpy", AXPY_SIGNATURE).launch(ours, 1, 1, 1.0, x, x, 1)
        waiter = threading.Thread(target=ours.synchronize)
        waiter.start()
        entered.wait()
        print(theirs.query(), waiter.join(), simulator.violations)
    """
    assert run_python(code, torch=True).stdout == "True None []\n"


def test_threads_contend_for_torchs_allocator_beside_accelrt():
    code = """
        end = time.monotonic() + 2
        def multiply():
            x, out, stream = cuda.to_device(np.ones((128, 128))), cuda.empty((128, 128), "float64"), cuda.Stream()
            blas = cublas.Blas(stream)
            while time.monotonic() < end:
                blas.gemm(x, x, out), stream.synchronize()
        def allocate():
            while time.monotonic() < end:
                assert torch.ones(300_000).cuda()[0].item() == 1
                torch.cuda.memory_allocated(), torch.cuda.empty_cache()
        threads = [threading.Thread(target=job) for job in (multiply, allocate, allocate, allocate)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    assert run_python(code, torch=True).stderr == ""


def test_the_process_ends_well_with_work_pending():
    code = """
        ours, theirs = torch.from_dlpack(cuda.empty(4)), cuda.view(torch.empty(4, device="cuda"))
        event, pinned = torch.cuda.current_stream().record_event(), torch.zeros(4, pin_memory=True)
        ours.copy_(pinned, non_blocking=True)
    """
    assert run_python(code, torch=True).stderr == ""


def test_the_stand_in_has_every_runtime_function_that_torch_imports(torch, simulator):
    def names(*arguments):
        return set(re.findall(r" (_*cuda[A-Z]\w+)", run(["nm", "-D", *arguments]).stdout))

    imported = names("--undefined-only", *Path(torch.__file__).with_name("lib").glob("*.so"))
    assert len(imported) > 50 and imported - names("--defined-only", _native.path_of("cudart")) == set()
