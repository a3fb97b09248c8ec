import ctypes
import errno
import os
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from support import add_neff, axpy_kernel, filled, run_python
from support import capi_calls as capi

import accelrt
from accelrt import cuda, cudnn, cufile, neuron

HOST = -1
WRITE, DIRECT, SYNC = 1, 2, 4
VENDOR, SYSTEM, REFUSED = 1, 2, 4
CLOSED, ABORTED = 1, 26


class Request(ctypes.Structure):
    _fields_ = (
        *(("struct_size", ctypes.c_int64), ("file", ctypes.c_void_p), ("path", ctypes.c_char_p)),
        *(("ptr", ctypes.c_void_p), ("size", ctypes.c_int64), ("offset", ctypes.c_int64)),
        *(("result", ctypes.c_int64), ("device", ctypes.c_int32)),
    )


def submit(queue, entries, flags=0, struct_size=ctypes.sizeof(Request)):  # noqa: B008
    """An entry is (a File or a path, address, size, offset, device). Returns the status, batch and requests."""
    requests, batch = (Request * len(entries))(), ctypes.c_void_p()
    for index, (file, *numbers, device) in enumerate(entries):
        where = (capi.file_from(file), None) if isinstance(file, cufile.File) else (None, file and os.fsencode(file))
        requests[index] = Request(struct_size, *where, *numbers, 0, device)
    return (
        capi.queue_submit(capi.queue_from(queue), requests, len(entries), flags, 0, ctypes.byref(batch)),
        batch,
        requests,
    )


def kind_and_code(status):
    return capi.status_kind(status), capi.status_code(status)


def test_files(path, data, backend):
    file, host, x = cufile.File(path, "r+", backend), np.zeros(10, "uint8"), cuda.empty(10, "uint8")
    handle = capi.file_from(file)
    assert capi.file_read(handle, x.ptr, 10, 5, 0) == 10  # this prepares the route, from without the GIL
    assert capi.file_write(handle, x.ptr, 10, 0, 0) == capi.file_read(handle, host.ctypes.data, 10, 0, HOST) == 10
    assert (host == data[5:15]).all()
    for error, arguments in [
        (ValueError, (x.ptr, -1, 0, 0)),
        (ValueError, (None, 1, 0, HOST)),
        (ValueError, (x.ptr, 1, 0, 99)),
        (ValueError, (x.ptr, 1, 0, -2)),
        (OverflowError, (x.ptr, 2, 2**63 - 1, 0)),
    ]:
        status = capi.file_read(handle, *arguments)
        with pytest.raises(error):
            capi.check(status)
    file.close()
    with pytest.raises(accelrt.Closed):
        capi.check(capi.file_read(handle, x.ptr, 1, 0, 0))
    with pytest.raises(TypeError, match="File"):
        capi.file_from(x)


def test_a_status_carries_the_function_and_the_code(stream, simulator):
    simulator.fail("cuStreamSynchronize", 700)
    status = capi.stream_synchronize(capi.stream_from(stream))
    assert kind_and_code(status) == (VENDOR, 700) and kind_and_code(0) == kind_and_code(5) == (0, 0)
    with pytest.raises(accelrt.CudaError, match=r"cuStreamSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS \(700\)"):
        capi.check(status)


@pytest.mark.threads
@pytest.mark.parametrize("flags", [0, DIRECT])
def test_a_batch_across_files_and_paths(flags, path, data, tmp_path):
    queue, file, x, host = cufile.Queue(), cufile.File(path), cuda.empty(5000, "uint8"), np.zeros(8, "uint8")
    reads = [(file, x.ptr, 5000, 3, 0), (path, host.ctypes.data, 8, len(data) - 2, HOST)]
    status, batch, requests = submit(queue, [*reads, (tmp_path / "gone", host.ctypes.data + 4, 1, 0, HOST)], flags)
    file.close()
    while not capi.batch_poll(batch):
        time.sleep(0.001)
    assert status == 0 and kind_and_code(capi.batch_wait(batch)) == (SYSTEM, errno.ENOENT)
    assert [request.result for request in requests[:2]] == [5000, 2] and (host[:2] == data[-2:]).all()

    writes = [(tmp_path / "new", x.ptr, 5000, 2, 0), (tmp_path / "new", host.ctypes.data, 2, 0, HOST)]
    status, batch, requests = submit(queue, writes, WRITE | SYNC | flags)
    assert status == capi.batch_wait(batch) == 0
    assert (tmp_path / "new").read_bytes() == data[-2:].tobytes() + data[3:5003].tobytes()
    assert capi.batch_wait(submit(queue, [])[1]) == 0


def test_a_batch_keeps_a_file_that_it_would_leave_a_hole_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_bytes(b"old")
    queue, host, replace, leaves_hole = cufile.Queue(), np.ones(1, "uint8"), 8, 28
    for flags, outcome, content in [(0, (REFUSED, leaves_hole), b"old"), (replace, (0, 0), b"\0\1")]:
        _, batch, _requests = submit(queue, [("file", host.ctypes.data, 1, 1, HOST)], WRITE | flags)
        assert kind_and_code(capi.batch_wait(batch)) == outcome and (tmp_path / "file").read_bytes() == content


@pytest.mark.threads
def test_a_batch_can_be_aborted(path, simulator):
    queue, file, host = cufile.Queue(depth=1), cufile.File(path, backend="cufile"), np.zeros(16, "uint8")
    with simulator.hold("cuFileRead"):
        first, second = (submit(queue, [(file, host.ctypes.data + at, 8, 0, HOST)]) for at in (0, 8))
        simulator.held(1)
        assert capi.batch_poll(first[1]) == capi.batch_abort(second[1]) == 0
        status = capi.batch_wait(second[1])
    assert kind_and_code(status) == (REFUSED, ABORTED) and capi.batch_wait(first[1]) == 0 and not host[8:].any()
    with pytest.raises(CancelledError):
        capi.check(status)


def test_a_bad_batch_is_not_carried_out(path, tmp_path):
    queue, host = cufile.Queue(), np.zeros(8, "uint8")
    good = (tmp_path / "new", host.ctypes.data, 8, 0, HOST)
    for error, arguments in [
        (ValueError, ([good, (None, host.ctypes.data, 8, 0, HOST)], WRITE)),
        (ValueError, ([good, (path, None, 8, 0, HOST)], WRITE)),
        (ValueError, ([good, (path, host.ctypes.data, -1, 0, HOST)], WRITE)),
        (ValueError, ([good, (path, host.ctypes.data, 8, 0, 99)], WRITE)),
        (OSError, ([good, (cufile.File(path), host.ctypes.data, 8, 0, HOST)], WRITE)),
        (ValueError, ([good], WRITE | 64)),
        (ValueError, ([good], SYNC)),
        (ValueError, ([good], WRITE, 0)),
    ]:
        status, batch, _ = submit(queue, *arguments)
        with pytest.raises(error):
            capi.check(status)
        assert not batch and not (tmp_path / "new").exists()
    handle = capi.queue_from(queue)
    queue.close()
    assert kind_and_code(capi.queue_submit(handle, None, 0, 0, 0, ctypes.byref(batch))) == (REFUSED, CLOSED)


def test_a_span_holds_its_array():
    span, x = (ctypes.c_int64 * 38)(), filled((2, 3), 1)
    capi.span_from(x, span, True)
    assert span[:5] == [x.ptr, 24, 2 << 32, 2, 3]
    x.close()
    capi.span_release(span), capi.span_release(span)
    with pytest.raises(ValueError, match="read-only"):
        capi.span_from(b"x", span, True)


def test_cuda_steps(stream, blas):
    kernel, event, other, context = axpy_kernel(), cuda.Event(), cuda.Stream(), capi.context_from(cuda.get_context())
    a, out, host = cuda.to_device(np.float32([[1, 2], [3, 4]])), cuda.empty((2, 2)), np.zeros((2, 2), "float32")
    ours, theirs, handle = capi.stream_from(stream), capi.stream_from(other), capi.blas_from(blas)
    with stream.capture() as graph:
        kernel.launch(stream, 1, 4, 10, a, out, 4)
    values = ctypes.c_float(100), ctypes.c_void_p(a.ptr), ctypes.c_void_p(out.ptr), ctypes.c_int64(4)
    launch = capi.kernel_from(kernel), ours, (ctypes.c_uint * 3)(1, 1, 1), (ctypes.c_uint * 3)(4, 1, 1)
    statuses = [
        capi.context_push(context),
        capi.blas_sgemm(handle, 0, True, False, 2, 2, 2, 1, a.ptr, 2, a.ptr, 2, 0, out.ptr, 2),
        capi.graph_launch(capi.graph_from(graph), ours),
        capi.kernel_launch(*launch, 0, (ctypes.c_void_p * 4)(*map(ctypes.addressof, values))),
        capi.event_record(capi.event_from(event), ours),
        capi.stream_wait(theirs, capi.event_from(event)),
        capi.stream_copy(theirs, host.ctypes.data, HOST, out.ptr, 0, 16),
        capi.stream_synchronize(theirs),
        capi.event_synchronize(capi.event_from(event)),
        capi.context_pop(context),
    ]
    assert not any(statuses) and (host == a.numpy().T @ a.numpy() + 110 * a.numpy()).all()
    assert capi.stream_handle(ours) == stream.handle and capi.blas_handle(handle)
    assert capi.blas_lock(handle, 3) == 0 > capi.blas_lock(handle, 3) and capi.blas_unlock(handle) == 0
    for message, status in [
        ("does not hold", capi.blas_unlock(handle)),
        ("math", capi.blas_lock(handle, 1)),
        ("leading", capi.blas_sgemm(handle, 0, False, False, 2, 2, 2, 1, a.ptr, 1, a.ptr, 2, 0, out.ptr, 2)),
        ("limits", capi.kernel_launch(*launch, 1 << 30, host.ctypes.data)),
        ("pushed", capi.context_pop(context)),
    ]:
        with pytest.raises((ValueError, accelrt.Error), match=message):
            capi.check(status)


def test_prepared_operations_and_plans(stream, path):
    dnn, x, y, z = cudnn.Dnn(stream), filled((1, 1, 2, 2), 1), cuda.empty((1, 1, 2, 2)), cuda.empty((1, 1, 1))
    conv, pool = dnn.conv2d(x.shape, np.full((1, 1, 1, 1), 2, "float32")), dnn.pool2d("max", x.shape, 2)
    gru, out = dnn.rnn("gru", z.shape, [np.ones((3, 1), "float32")] * 2), cuda.empty(z.shape)
    assert (
        capi.conv2d_run(capi.conv2d_from(conv), x.ptr, y.ptr, x.ptr)
        == capi.pool2d_run(capi.pool2d_from(pool), y.ptr, z.ptr)
        == 0
    )
    assert capi.rnn_run(capi.rnn_from(gru), z.ptr, out.ptr, *[None] * 5) == 0
    assert z.numpy(stream=stream) == 3 and out.numpy() == gru.run(z, cuda.empty(z.shape)).numpy()

    plan = accelrt.Plan()
    handle = capi.plan_from(plan)
    plan.read(cufile.File(path), bytearray(1000), stride=1000)  # a later step counts too
    assert (capi.plan_run(handle, 500, 10), capi.plan_tail_bytes(handle)) == (90, 3)


def test_neuron_steps(simulator):
    call, host = neuron.Model(add_neff()).bind(), np.arange(6, dtype="float32")
    for tensor in call.inputs.values():
        assert capi.tensor_write(capi.tensor_from(tensor), host.ctypes.data, 24, 0) == 24
    result = capi.tensor_from(call.outputs["sum"])
    assert capi.call_execute(capi.call_from(call)) == 0 and capi.tensor_read(result, host.ctypes.data, 8, 16) == 8
    assert host[:2].tolist() == [8, 10] and capi.tensor_read(result, host.ctypes.data, 9, 16) < 0


class CopyRequest(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("struct_size", "target", "source", "size")),
        *((name, ctypes.c_int32) for name in ("target_device", "source_device")),
    )


def test_fills_many_copies_and_a_linear_layer(stream, blas):
    x, out, wide = filled(4, 0), cuda.empty(4), cuda.empty(3, "float64")
    layer, handle = blas.linear(4, np.eye(4, dtype="float32"), np.ones(4, "float32")), capi.stream_from(stream)
    two, half, size = ctypes.c_float(2), ctypes.c_double(0.5), ctypes.sizeof(CopyRequest)
    copies = (CopyRequest * 2)((size, x.ptr + 12, x.ptr, 4, 0, 0), (size, x.ptr + 4, x.ptr, 4, 0, 0))
    assert capi.stream_fill(handle, x.ptr, ctypes.byref(two), 4, 1) == 0
    assert capi.stream_fill(handle, wide.ptr, ctypes.byref(half), 8, 3) == 0
    assert capi.stream_copy_many(handle, copies, 2) == 0
    assert capi.linear_run(capi.linear_from(layer), x.ptr, out.ptr, x.ptr) == 0
    assert out.numpy(stream=stream).tolist() == [5, 5, 1, 5] and wide.numpy().tolist() == [0.5] * 3
    copies[1].struct_size = 8
    for message, status in [
        ("struct_size", capi.stream_copy_many(handle, copies, 2)),
        ("item size", capi.stream_fill(handle, x.ptr, ctypes.byref(two), 3, 1)),
        ("not aligned", capi.stream_fill(handle, x.ptr + 1, ctypes.byref(two), 4, 1)),
        ("not aligned", capi.linear_run(capi.linear_from(layer), x.ptr + 1, out.ptr, None)),
        ("NULL", capi.linear_run(capi.linear_from(layer), None, out.ptr, None)),
    ]:
        with pytest.raises(ValueError, match=message):
            capi.check(status)


def test_raw_calls_before_loading_do_not_crash():
    code = """
        import ctypes
        from support import capi_calls
        from accelrt import raw
        from tools import abi
        results = set()
        for library in abi.read_libraries():
            for function in library.functions:
                address = capi_calls.address_of(raw.__pyx_capi__[function.name])
                result = ctypes.CFUNCTYPE(ctypes.c_int, use_errno=True)(address)()
                if function.result == "ssize_t":
                    results.add((result, ctypes.get_errno()))
                elif function.result in (*abi.STATUS_TYPES.values(), "CUfileError_t"):
                    results.add(result)
        assert results == {3, 5001, (-1, 5001), 1, 1001, 11, 13}, results
        print(accelrt._core.loader.loaded)
    """
    assert run_python(code, devices=False).stdout == "{}\n"
