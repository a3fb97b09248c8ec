from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import add_neff, axpy_kernel, filled, run_python

import accelrt
from accelrt import Plan, cuda, cudnn, cufile, neuron


@pytest.fixture
def batches(tmp_path, random):
    values = random.uniform(-1, 1, (5, 4, 4)).astype("float32")
    (tmp_path / "batches").write_bytes(values.tobytes() + b"odd")
    return values


def test_read_multiply_and_write_until_the_end(tmp_path, batches, blas, backend):
    x, w, out, plan = cuda.empty((4, 4)), filled((4, 4), 2), cuda.empty((4, 4)), Plan()
    plan.read(cufile.File(tmp_path / "batches", backend=backend), x, offset=0, stride=x.nbytes)
    plan.gemm(blas, x, w, out)
    plan.write(cufile.File(tmp_path / "results", "w", backend), out, stride=out.nbytes)
    for array in (x, w, out):
        array.close()  # the plan holds their memory
    assert (plan.run(times=2), plan.tail_bytes, plan.stopped_at) == (2, 0, None)
    assert (plan.run(times=1000, start=2), plan.tail_bytes, plan.stopped_at, len(plan)) == (3, 3, 0, 3)
    np.testing.assert_allclose(
        np.fromfile(tmp_path / "results", "float32").reshape(5, 4, 4), batches @ np.full((4, 4), 2), atol=1e-5
    )
    plan.close()
    with pytest.raises(accelrt.Closed):
        plan.run()


def test_a_read_waits_for_work_on_its_array_and_for_no_other(tmp_path, batches, stream, simulator):
    file, plan, collected = cufile.File(tmp_path / "batches"), Plan(), np.zeros((4, 4, 4), "float32")
    for turn in range(2):
        x = cuda.empty((4, 4))
        plan.read(file, x, offset=turn * 64, stride=128)
        plan.copy(collected, x, stream, target_offset=turn * 64, target_stride=128)
    assert plan.run(2) == 2
    assert (collected[:2] == batches[:2]).all() and not collected[2:].any()  # the last two copies have not run yet
    stream.synchronize()
    assert (collected == batches[:4]).all()


def test_work_from_before_the_run_is_awaited(tmp_path, batches, stream):
    x, seen, plan = filled(16, 0), cuda.empty(16), Plan()
    plan.read(cufile.File(tmp_path / "batches"), x)
    x.fill_async(7, stream)
    cuda.copy_async(seen, x, stream)
    plan.run()
    assert (seen.numpy() == 7).all() and (x.numpy() == batches[0].ravel()).all()


def test_every_kind_of_cuda_step(stream):
    dnn, other, event, kernel, plan = cudnn.Dnn(stream), cuda.Stream(), cuda.Event(), axpy_kernel(), Plan()
    conv, pool = dnn.conv2d((1, 1, 2, 2), np.full((1, 1, 1, 1), 2, "float32")), dnn.pool2d("max", (1, 1, 2, 2), 2)
    gru = dnn.rnn("gru", (1, 1, 1), [np.ones((3, 1), "float32")] * 2)
    x, doubled, largest, hidden = (
        filled((1, 1, 2, 2), 0),
        *map(cuda.empty, (conv.out_shape, pool.out_shape, gru.out_shape)),
    )
    ones, results, expected = filled(4, 1), np.zeros((3, 2), "float32"), cuda.empty(gru.out_shape)
    with stream.capture() as graph:
        kernel.launch(stream, 1, 4, 0.25, ones, x, 4)
    plan.launch(graph, stream)
    plan.launch(kernel, stream, 1, 4, 0.25, ones, x, 4)
    plan.conv2d(conv, x, doubled)
    plan.pool2d(pool, doubled, largest)
    plan.rnn(gru, largest[0], hidden, lengths=[1])
    plan.record(event, stream)
    plan.wait(other, event)
    plan.copy(results, largest, other, size=4, target_stride=8)
    plan.synchronize(other)
    plan.synchronize(event)
    plan.copy(results, hidden, size=4, target_offset=4, target_stride=8)
    assert plan.run(3) == 3
    assert results[:, 0].tolist() == [1, 2, 3] and results[2, 1] == gru.run(largest[0], expected).numpy().item()


def test_a_plan_can_be_captured(stream, blas):
    one, total, plan = filled((1, 1), 1), filled((1, 1), 0), Plan()
    plan.gemm(blas, one, one, total, beta=1)
    with stream.capture() as graph:
        plan.run(3)
    plan.close(), one.close()
    graph.launch(stream)
    assert total.numpy() == 3


def test_storage_and_neuron_in_one_loop(tmp_path, batches, simulator):
    call, plan = neuron.Model(add_neff()).bind(), Plan()
    staged, results = np.empty((2, 3), "float32"), np.zeros((4, 2, 3), "float32")
    call.inputs["y"].fill(0)
    plan.read(cufile.File(tmp_path / "batches"), staged, stride=24)
    plan.copy(call.inputs["x"], staged)
    plan.execute(call)
    plan.copy(call.inputs["y"], call.outputs["sum"])
    plan.copy(results, call.outputs["sum"], target_stride=24)
    with pytest.raises(ValueError, match=r"past the end.*step 4 \(copy\).*iteration 4"):
        plan.run(5)
    np.testing.assert_allclose(results, batches.ravel()[:24].reshape(4, 2, 3).cumsum(0), atol=1e-6)


def test_a_failure_names_the_step_and_the_iteration(path, blas, simulator):
    a, out, plan = filled((2, 2), 1), cuda.empty((2, 2)), Plan()
    plan.read(cufile.File(path), a)
    plan.gemm(blas, a, a, out)
    for function, code, error, step in [("cublasSgemm_v2", 13, accelrt.CublasError, 1), ("cuFileRead", 5, OSError, 0)]:
        simulator.fail(function, code, after=3)
        with pytest.raises(error, match=rf"step {step} \((gemm|read)\) of the plan, at iteration 13") as caught:
            plan.run(10, start=10)
        assert (caught.value.step, caught.value.iteration) == (step, 13)
        assert plan.run(2) == 2


def test_steps_are_checked_as_they_are_added(path, blas, stream):
    plan, x, file = Plan(), cuda.empty((2, 2)), cufile.File(path)
    for error, message, add in [
        (ValueError, "read-only", lambda: plan.read(file, b"x")),
        (ValueError, "stride", lambda: plan.read(file, x, stride=-1)),
        (OSError, "writing", lambda: plan.write(file, x)),
        (ValueError, "shapes", lambda: plan.gemm(blas, x, cuda.empty((3, 2)), cuda.empty((2, 2)))),
        (TypeError, "float64", lambda: plan.copy(np.empty((5, 2, 2)), x, target_stride=32)),
        (ValueError, "too few", lambda: plan.copy(np.empty(4, "float32"), x, size=20)),
        (ValueError, "overlaps", lambda: plan.copy(x, x, stream, size=4, target_offset=4, target_stride=4)),
        (TypeError, "launch takes", lambda: plan.launch(blas, stream)),
        (TypeError, "call must be", lambda: plan.execute(None)),
    ]:
        with pytest.raises(error, match=message):
            add()
    assert len(plan) == 0 and plan.run(2**62) == 2**62
    plan.read(file, x, stride=2**62)
    with pytest.raises(OverflowError):
        plan.run(1, start=2)


@pytest.mark.threads
def test_one_plan_or_call_runs_once_at_a_time(simulator):
    call, plan, rival = neuron.Model(add_neff("int32")).bind(), Plan(), Plan()
    plan.execute(call), plan.execute(call), rival.execute(call)
    with ThreadPoolExecutor(1) as pool:
        with simulator.hold("nrt_execute"):
            running = pool.submit(plan.run, 2)
            simulator.held(1)
            for clash in (plan.run, lambda: plan.execute(call), rival.run, call.execute):
                with pytest.raises(accelrt.Busy):
                    clash()
            plan.close()
        assert running.result() == 2 and rival.run() == 1


@pytest.mark.simulator
@pytest.mark.parametrize("work", ["plan.run(10**15)", "file.read(buffer)", "file.read_many([(buffer, 0)] * 2)"])
def test_ctrl_c(tmp_path, work):
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        file, plan = cufile.File("{tmp_path}/sparse", "w+", "cufile"), accelrt.Plan()
        buffer = np.empty(1 << 30, "uint8")
        file.truncate(len(buffer))
        plan.read(file, bytearray(8))
        simulator.delay("cuFileRead", 0.02)
        def interrupt():
            global calls_by_then
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)
            calls_by_then = simulator.calls["cuFileRead"]
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            {work}
        time.sleep(0.05)
        print(simulator.calls["cuFileRead"] - calls_by_then, plan.run(1), file.read(buffer[:5]))
    """
    further_calls, *usable = map(int, run_python(code, env={"ACCELRT_IO_THREADS": 1}).stdout.split())
    assert further_calls <= 5 and usable == [1, 5]  # five calls are 100 ms
