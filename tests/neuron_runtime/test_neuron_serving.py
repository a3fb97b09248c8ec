"""State that carries over, resident weights, futures and profiles."""

import asyncio
import concurrent.futures
import gc

import ml_dtypes
import numpy as np
import pytest
from support import add_neff, run_python

import accelrt
from accelrt import cufile, neuron, testing

pytestmark = pytest.mark.neuron
X = np.arange(6, dtype="float32").reshape(2, 3)
STATE = "total.must_alias_input"


@pytest.fixture
def model(simulator):
    """total += x, and `before` is what total was."""
    neuron.shutdown()
    like_x = (X.shape, "float32")
    neff = testing.make_neff({"x": like_x, STATE: like_x}, {"total": like_x, "before": like_x})
    simulator.register_model(neff, lambda inputs: {"total": inputs[STATE] + inputs["x"], "before": inputs[STATE]})
    with neuron.Model(neff) as model:
        yield model


def resident(model, array=X):
    return neuron.Tensor.from_numpy(array, core=model.core)


def ready_call(model):
    return model.bind({"x": resident(model), STATE: resident(model, 0 * X)})


def test_an_aliased_input_and_its_output_are_one_tensor(model):
    mine = resident(model)
    assert model.aliases == {STATE: "total"}
    for inputs, outputs in [({}, {}), ({STATE: mine}, {}), ({}, {"total": mine}), ({STATE: mine}, {"total": mine})]:
        call = model.bind(inputs, outputs)
        assert call.inputs[STATE] is call.outputs["total"] and (call.inputs[STATE] is mine) == bool(inputs or outputs)
        call.inputs["x"].write(X), call.inputs[STATE].fill(0)
        for _ in range(3):
            call.execute()
        assert (call.outputs["total"].numpy() == 3 * X).all() and (call.outputs["before"].numpy() == 2 * X).all()
    with pytest.raises(ValueError, match="total.must_alias_input.*'total'.*two tensors"):
        model.bind({STATE: mine}, {"total": resident(model)})


def test_run_copies_only_the_arrays(model, simulator):
    total = resident(model)
    assert (model.run({"x": X, STATE: X})["total"] == 2 * X).all()
    assert (model.run({"x": total, STATE: X})["total"] == 2 * X).all()
    model.run({"x": X, STATE: total})
    simulator.reset()
    outputs = model.run({"x": X, STATE: total})
    assert (simulator.calls["nrt_tensor_write"], simulator.calls["nrt_tensor_read"]) == (1, 1)
    assert "nrt_tensor_allocate" not in simulator.calls
    assert outputs["total"] is total and (outputs["before"] == 2 * X).all() and (total.numpy() == 3 * X).all()
    model.run({"x": X, STATE: 0 * X})
    assert (total.numpy() == 3 * X).all()


def test_run_does_not_keep_a_resident_tensor(model, simulator):
    total = resident(model)
    model.run({"x": X, STATE: total})
    simulator.reset()
    del total
    assert simulator.calls == {"nrt_tensor_free": 1}
    with pytest.raises(ValueError, match=r"float32 \(3, 2\)"):
        model.run({"x": X, STATE: resident(model, X.T)})


@pytest.mark.parametrize("array", [X, X.T, X[:, ::-2], np.array(2.5), X.astype(ml_dtypes.bfloat16), X > 2])
def test_from_numpy(simulator, array):
    found = neuron.Tensor.from_numpy(array).numpy()
    assert (found.shape, found.dtype, found.tobytes()) == (array.shape, array.dtype, array.tobytes())


def test_from_numpy_refuses_what_is_no_array_of_numbers(simulator):
    for value in (np.array(["text"]), np.array([None]), [1, 2]):
        with pytest.raises(TypeError, match="array"):
            neuron.Tensor.from_numpy(value)


@pytest.mark.threads
def test_one_loop_awaits_executions_beside_files(model, simulator, tmp_path):
    calls = [ready_call(model) for _ in range(3)]

    async def serve(file):
        with simulator.hold("nrt_execute"):
            futures = [call.submit() for call in calls]
            simulator.held(3)
            assert await asyncio.wrap_future(file.submit_write(X)) == X.nbytes
            assert all(isinstance(f, concurrent.futures.Future) and f.running() and not f.cancel() for f in futures)
            for again in (calls[0].submit, calls[0].execute):
                with pytest.raises(accelrt.Busy):
                    again()
            with pytest.raises(TimeoutError):
                futures[0].result(0.001)
            cufile.Queue().close()
        return await asyncio.gather(*map(asyncio.wrap_future, futures))

    with cufile.File(tmp_path / "file", "w") as file:
        assert asyncio.run(serve(file)) == [None] * 3
    for _ in range(200):
        calls[0].submit().result()
    assert (calls[0].outputs["total"].numpy() == 201 * X).all()


@pytest.mark.threads
@pytest.mark.parametrize("end", ["drop", "close", "shutdown"])
def test_a_submitted_call_finishes_whatever_is_closed(simulator, end):
    neuron.shutdown()
    model = neuron.Model(add_neff())
    call = model.bind(dict.fromkeys("xy", resident(model)))
    out = call.outputs["sum"][:]
    with simulator.hold("nrt_execute"):
        future = call.submit()
        if end != "drop":
            neuron.shutdown() if end == "shutdown" else (model.close(), call.close())
            with pytest.raises(accelrt.Closed):
                call.submit()
        del model, call
        gc.collect()
    assert future.result() is None and (end == "shutdown" or (out.numpy() == 2 * X).all())
    del out
    assert simulator.leaks() == {}


def test_a_failure_arrives_in_the_future(model, simulator):
    call = ready_call(model)
    simulator.fail("nrt_execute", 1003)
    error = call.submit().exception()
    assert isinstance(error, neuron.NumericalError) and (error.outputs["total"] == X).all()
    simulator.fail("nrt_execute", 5)
    with pytest.raises(accelrt.NeuronError, match="TIMEOUT"):
        call.submit().result()
    assert call.submit().result() is None


SLOW_CALL = """
import os, time
from support import add_neff
call = neuron.Model(add_neff()).bind()
simulator.register_model(add_neff(), lambda inputs: time.sleep(0.3) or {"sum": 1})
future = call.submit()
"""


@pytest.mark.simulator
def test_the_exit_waits_for_a_submitted_call():
    code = SLOW_CALL + "future.add_done_callback(lambda done: print('done', done.result()))"
    assert run_python(code).stdout == "done None\n"


@pytest.mark.simulator
def test_a_forked_child_is_told_at_once():
    code = """
if not os.fork():
    for attempt in (future.result, call.submit):
        try:
            attempt()
        except accelrt.ForkError:
            print("refused", flush=True)
    raise SystemExit
print(os.wait()[1], future.result())
"""
    assert run_python(SLOW_CALL + code).stdout == "refused\nrefused\n0 None\n"


def test_a_profile_covers_the_executions_within_it(model, simulator, tmp_path, monkeypatch):
    call, first = ready_call(model), tmp_path / "trace.ntff"
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        model.profile("nowhere/trace.ntff")
    call.execute()
    with pytest.raises(ZeroDivisionError), model.profile("trace.ntff"):
        monkeypatch.chdir("/")
        call.execute(), call.execute()
        for second in (lambda: model.profile(tmp_path / "b"), lambda: neuron.Model(add_neff()).profile(first)):
            with pytest.raises(accelrt.Busy, match="trace.ntff"):
                second()
        raise ZeroDivisionError
    assert "2 executions" in first.read_text()
    profile = model.profile(first)
    model.close()
    assert profile.closed and "0 executions" in first.read_text()


@pytest.fixture
def slow(model, simulator):
    """Each execution starts late, so that whatever does not wait for it comes first."""
    simulator.delay("nrt_execute", 0.03)
    return model


@pytest.mark.threads
@pytest.mark.parametrize("shared", ["a tensor", "a slice"])
def test_calls_that_share_a_tensor_run_in_the_order_of_submission(slow, shared):
    whole = resident(slow, np.zeros((2, *X.shape), "float32"))
    totals = [whole[1] for _ in range(4)] if shared == "a slice" else [whole[1]] * 4
    calls = [slow.bind({"x": resident(slow), STATE: total}) for total in totals]
    assert not concurrent.futures.wait([call.submit() for call in calls], 20).not_done
    assert [call.outputs["before"].numpy()[0, 1] for call in calls] == [0, 1, 2, 3]


@pytest.mark.threads
def test_a_later_call_overwrites_an_input_only_after_it_was_read(model, simulator):
    reader = ready_call(model)
    writer = model.bind({"x": resident(model), STATE: reader.inputs["x"]})
    with simulator.hold("nrt_execute"):
        futures = [reader.submit(), writer.submit(), ready_call(model).submit()]
        assert simulator.held(2) == 2 and not concurrent.futures.wait(futures, 0.05).done and simulator.held() == 2
    concurrent.futures.wait(futures)
    assert (reader.outputs["total"].numpy() == X).all()


@pytest.mark.threads
@pytest.mark.parametrize("use", ["numpy", "execute", "run", "copy_from", "plan", "file", "write", "fill"])
def test_whatever_uses_a_tensor_waits_for_the_calls_that_were_submitted(slow, use, tmp_path):
    first, copy, plan = ready_call(slow), resident(slow), accelrt.Plan()
    total = first.outputs["total"]
    second, file = slow.bind({"x": total, STATE: resident(slow, 0 * X)}), cufile.File(tmp_path / "x", "w")
    plan.execute(second)
    uses = {
        "numpy": total.numpy,
        "execute": lambda: second.execute() or second.outputs["total"].numpy(),
        "run": lambda: slow.run({"x": total, STATE: 0 * X})["total"],
        "copy_from": lambda: copy.copy_from(total) or copy.numpy(),
        "plan": lambda: plan.run() and second.outputs["total"].numpy(),
        "file": lambda: file.write(total) and np.fromfile(tmp_path / "x", "float32").reshape(X.shape),
        "write": lambda: first.inputs["x"].write(5 * X) or future.result() or total.numpy(),
        "fill": lambda: first.inputs["x"].fill(0) or future.result() or total.numpy(),
    }
    future = first.submit()
    assert (uses[use]() == X).all()
