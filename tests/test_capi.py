import ctypes

import capi_calls as capi
import numpy as np
import pytest
from support import add_neff, axpy_kernel, filled, run_python

import accelrt
from accelrt import cuda, cudnn, cufile, neuron

HOST = -1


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
    with pytest.raises(accelrt.CudaError, match=r"cuStreamSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS \(700\)"):
        capi.check(status)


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


def test_raw_calls_before_loading_do_not_crash():
    code = """
        import ctypes, capi_calls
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
