import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import support
from support import add_neff, fake_library, run_python

import accelrt
from accelrt import neuron, testing
from accelrt._core._tables import ENUMS
from accelrt.neuron import Generation
from accelrt.testing._neff import pack

pytestmark = pytest.mark.neuron
X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture(autouse=True)
def fresh_runtime():
    if not support.on_hardware:
        neuron.shutdown()


@pytest.fixture
def model(simulator):
    with neuron.Model(add_neff()) as model:
        yield model


def test_probes_reserve_no_core(simulator, monkeypatch):
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "1-2")
    simulator.pose_as_neuron((2, 29), cores=4, family="INF2")
    answers = (
        neuron.is_available(),
        neuron.version(),
        neuron.core_count(),
        neuron.visible_core_count(),
        neuron.generation(),
    )
    assert answers == (True, (2, 29, 0, 0), 4, 2, Generation.TRN1) and "nrt_init" not in simulator.calls


@pytest.mark.parametrize(
    ("hint", "family", "expected"),
    [
        ("inf1.xlarge", "TRN2", Generation.INF1),
        ("ML.Inf2.8xlarge", "TRN2", Generation.TRN1),
        (" trn1n.32xlarge\n", "TRN2", Generation.TRN1),
        ("ml.trn2u.48xlarge", "INF1", Generation.TRN2),
        ("TRN3", "INF1", Generation.TRN3),
        ("", "TRN3PDS98", Generation.TRN3),
        ("p5.48xlarge", "TRN2UAC", Generation.TRN2),
        ("trn10.large", "UNKNOWN", Generation.UNKNOWN),
    ],
)
def test_generation(simulator, monkeypatch, hint, family, expected):
    monkeypatch.setenv("NEURON_INSTANCE_TYPE", hint)
    simulator.pose_as_neuron(family=family)
    assert neuron.generation() is expected


@pytest.mark.simulator
def test_an_old_runtime_answers_probes(tmp_path):
    answers = """long nrt_get_version(long *v) { v[0] = 2, v[1] = 10; return 0; }
        long nrt_get_total_nc_count(int *n) { *n = 4; return 0; }"""
    library = fake_library("nrt", tmp_path / "lib.so", extra=answers, required_only=True)
    code = "print(neuron.version(), neuron.core_count(), neuron.generation().name); neuron.Model(b'neff')"
    done = run_python(code, devices=False, env={"ACCELRT_LIB_NRT": library}, status=1)
    assert (
        done.stdout == "(2, 10, 0, 0) 4 UNKNOWN\n"
        and "Unsupported: the nrt library in use has no nrt_load" in done.stderr
    )


def test_init_chooses_cores(simulator):
    simulator.pose_as_neuron(cores=8)
    for error, cores in [(ValueError, 0), (ValueError, [1, 3]), (TypeError, "0-1"), (accelrt.NeuronError, 9)]:
        with pytest.raises(error, match="cores"):
            neuron.init(cores)
    neuron.init(range(2, 5))
    neuron.init()
    assert neuron.visible_core_count() == 3 and "NEURON_RT_VISIBLE_CORES" not in os.environ
    with pytest.raises(accelrt.Error, match="already running"):
        neuron.init(1)
    with pytest.raises(ValueError, match="core is 3"):
        neuron.Tensor(1, core=3)
    neuron.shutdown()


def test_busy_is_told_from_absent_and_tried_again(simulator):
    simulator.pose_as_neuron(cores=0)
    with pytest.raises(accelrt.NeuronError, match="no Neuron device"):
        neuron.init()
    simulator.pose_as_neuron(cores=2)
    simulator.fail("nrt_init", 1)
    with pytest.raises(accelrt.NeuronError, match="busy"):
        neuron.Tensor(1)
    assert neuron.Tensor(1).nbytes == 4


def test_only_shutdown_closes_the_runtime(simulator):
    assert ctypes.CDLL(accelrt.load("nrt").path).nrt_init(3, b"", b"") == 0
    simulator.reset()
    assert (neuron.Model(add_neff()).run({"x": X, "y": X})["sum"] == 2 * X).all()
    assert simulator.leaks() == {} and "nrt_close" not in simulator.calls
    call = neuron.Model(add_neff()).bind()
    neuron.shutdown()
    assert simulator.live == {} and simulator.calls["nrt_close"] == 1
    with pytest.raises(accelrt.Closed):
        call.execute()


def test_asynchronous_execution_is_refused(simulator, monkeypatch):
    name = "NEURON_RT_ASYNC_EXEC_MAX_INFLIGHT_REQUESTS"
    monkeypatch.setenv(name, "2")
    with pytest.raises(accelrt.Unsupported, match=name):
        neuron.Model(add_neff())
    monkeypatch.setenv(name, "0")
    assert neuron.Model(add_neff()).inputs


@pytest.mark.parametrize("version", [(2, 29), (2, 30)])
@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint64"]
)
def test_dtypes_on_both_sides_of_the_renumbering(simulator, version, dtype):
    simulator.pose_as_neuron(version)
    model = neuron.Model(add_neff(dtype))
    x = X.astype(getattr(ml_dtypes, dtype, dtype))
    assert (model.inputs["x"].dtype, model.inputs["x"].shape, model.outputs["sum"].nbytes) == (
        x.dtype,
        (2, 3),
        x.nbytes,
    )
    assert (model.run({"x": x, "y": x})["sum"] == x + x).all()


@pytest.mark.parametrize(
    ("version", "dtype", "reported"),
    [((2, 30), "float8_e4m3", "float8_e4m3"), ((2, 29), "float8_e5m2", "int8"), ((2, 30), "float64", "uint8")],
)
def test_the_neff_says_what_the_runtime_does_not(simulator, version, dtype, reported):
    simulator.pose_as_neuron(version)
    model, x = neuron.Model(add_neff(dtype)), X.astype(getattr(ml_dtypes, dtype, dtype))
    assert (model.inputs["x"].dtype, model.inputs["x"].shape, model.inputs["x"].note) == (x.dtype, (2, 3), None)
    as_reported = x.view(getattr(ml_dtypes, reported, reported))
    for y in (x, as_reported, neuron.Tensor.from_numpy(as_reported, model.core)):
        found = model.run({"x": x, "y": y})["sum"]
        assert found.dtype == x.dtype and (found == x + x).all()


def test_a_dtype_that_nobody_knows_is_raw_bytes(simulator):
    described = {"sg00/def.json": b'{"var": {"x": {"type": "input", "size": 48}}}'}
    simulator.register_model(neff := pack(described), lambda inputs: {})
    model = neuron.Model(neff)
    assert (model.inputs["x"].dtype, model.inputs["x"].shape) == (np.uint8, (48,))
    assert "raw bytes" in model.inputs["x"].note and model.run({"x": X.astype("float64")}) == {}


def test_an_empty_tensor_never_reaches_the_runtime(simulator):
    whole = neuron.Tensor((2, 3))
    simulator.reset()
    for empty in (neuron.Tensor((0, 3)), whole[1:1], neuron.Tensor.from_numpy(X[:0])[:]):
        empty.fill(1.5), empty.write(X[:0]), empty.copy_from(whole, size=0)
        assert empty.numpy().shape == (0, 3)
        empty.close()
    assert not [name for name in simulator.calls if "tensor" in name]
    neff = testing.make_neff({"x": ((0,), "int8")}, {"y": ((2,), "int8"), "z": ((0, 2), "int8")})
    simulator.register_model(neff, lambda inputs: {"y": 7, "z": 0})
    assert [out.tolist() for out in neuron.Model(neff).run({"x": np.zeros(0, "int8")}).values()] == [[7, 7], []]


def test_a_count_of_cores_that_is_no_whole_device(simulator, monkeypatch):
    simulator.pose_as_neuron(cores=8)
    neuron.init(cores=2)
    neuron.init(cores=2)
    assert neuron.visible_core_count() == 2 and simulator.calls["nrt_init"] == 2
    neuron.shutdown()
    monkeypatch.setenv("NEURON_RT_NUM_CORES", "2")
    with pytest.raises(accelrt.NeuronError, match="NEURON_RT_NUM_CORES is 2.*1 or whole devices"):
        neuron.init()


@pytest.mark.parametrize(
    ("family", "size", "options", "message"),
    [
        ("TRN1", "", {}, r"compiled for trn2 \(cayman\), but this machine is trn1"),
        ("TRN2U", "", {"target": "sunda"}, "compiled for trn1.*is trn2"),
        ("TRN2", "", {"logical_core_size": 1}, "size of 1, but the runtime's is 2"),
        ("TRN2", "1", {"logical_core_size": 2}, "size of 2, but the runtime's is 1"),
    ],
)
def test_a_neff_for_another_machine(simulator, monkeypatch, family, size, options, message):
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", size)
    simulator.pose_as_neuron(family=family)
    with pytest.raises(accelrt.NeuronError, match=message):
        neuron.Model(testing.make_neff({}, {"y": ((1,), "int8")}, **options))
    neuron.shutdown()


def test_a_tensor_on_another_core(simulator, monkeypatch):
    simulator.pose_as_neuron(cores=4)
    model, far = neuron.Model(add_neff(), core=3), neuron.Tensor((2, 3), core=0)
    for mistake in (
        lambda: model.bind({"x": far}),
        lambda: model.bind(outputs={"sum": far}),
        lambda: model.run({"x": far, "y": X}),
    ):
        with pytest.raises(ValueError, match="on core 0, but the model is on core 3"):
            mistake()
    neuron.shutdown()
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "1")  # and so cores 0 and 1 share their memory
    model = neuron.Model(add_neff(), core=1)
    assert (model.run({"x": neuron.Tensor.from_numpy(X, core=0), "y": X})["sum"] == 2 * X).all()
    with pytest.raises(accelrt.NeuronError, match="on core 2, but the model is on core 1"):
        model.run({"x": neuron.Tensor.from_numpy(X, core=2), "y": X})
    neuron.shutdown()


def test_loading(simulator, tmp_path, monkeypatch):
    (tmp_path / "model.neff").write_bytes(neff := add_neff())
    assert neuron.Model(tmp_path / "model.neff").core == 1 and neuron.Model(bytearray(neff), core=0).core == 0
    with pytest.raises(accelrt.NeuronError, match="NEURON_RT_ROOT_COMM_ID"):
        neuron.Model(neff, rank=1, world_size=2)
    monkeypatch.setenv("NEURON_RT_ROOT_COMM_ID", "localhost:62182")
    simulator.reset()
    assert (
        list(neuron.Model(neff, rank=1, world_size=2).outputs) == ["sum"]
        and simulator.calls["nrt_load_collectives"] == 1
    )
    for error, message, source, options in [
        (accelrt.FormatError, "truncated", neff[:-5], {}),
        (accelrt.FormatError, "not a NEFF", b"PK" * 1000, {}),
        (accelrt.FormatError, "0 bytes", b"", {}),
        (FileNotFoundError, "gone", tmp_path / "gone", {}),
        (ValueError, "rank", neff, {"rank": 2, "world_size": 2}),
        (TypeError, "together", neff, {"rank": 0}),
    ]:
        with pytest.raises(error, match=message):
            neuron.Model(source, **options)


def test_tensors():
    tensor, part = neuron.Tensor((2, 3)), np.zeros(2, "float32")
    tensor.write(X)
    tensor.write(np.float32([9]), offset=4)
    assert tensor.read(part, offset=4) is part and part.tolist() == [9, 2]
    row, word = tensor[1], tensor.slice(0, 1, "float32")
    row.fill(1.5), word.fill(0)
    other = neuron.Tensor(8)
    other.fill(0)
    other.copy_from(tensor, offset=4)
    assert other.numpy().tolist() == [0, 0, 9, 2, 1.5, 1.5, 1.5, 0]
    for error, message, mistake in [
        (TypeError, "float64", lambda: tensor.write(X.astype("float64"))),
        (ValueError, "shape", lambda: tensor.write(X.reshape(3, 2))),
        (ValueError, "offset", lambda: tensor.write(X[0])),
        (ValueError, "offset 4", lambda: tensor.write(X, offset=4)),
        (ValueError, "read-only", lambda: tensor.read(bytes(24))),
        (ValueError, "contiguous", lambda: tensor.write(X.T)),
        (ValueError, "past the end", lambda: tensor.slice(20, 5)),
        (ValueError, "does not fit", lambda: tensor.copy_from(other)),
        (ValueError, "overlaps", lambda: tensor.copy_from(row, offset=4)),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    tensor.close()
    assert row.numpy().tolist() == [1.5] * 3 and neuron.memory_stats(0)[0] > 0


def test_4_gib_needs_a_new_runtime(simulator):
    simulator.pose_as_neuron((2, 29))
    with pytest.raises(accelrt.Unsupported, match="2.30"):
        neuron.Tensor(2**30)


def test_execute_is_one_call_and_outputs_feed_inputs(model, simulator):
    first = model.bind()
    second = neuron.Model(add_neff()).bind(inputs=dict.fromkeys("xy", first.outputs["sum"]))
    first.inputs["x"].write(X), first.inputs["y"].write(X)
    simulator.reset()
    first.execute(), second.execute()
    assert simulator.calls == {"nrt_execute": 2} and (second.outputs["sum"].numpy() == 4 * X).all()


def test_run_reuses_its_tensors_and_returns_fresh_arrays(model, simulator):
    earlier = model.run({"x": X, "y": X})
    simulator.reset()
    assert (model.run({"x": X, "y": -X})["sum"] == 0).all() and (earlier["sum"] == 2 * X).all()
    assert simulator.calls == {"nrt_tensor_write": 2, "nrt_execute": 1, "nrt_tensor_read": 1}


def test_a_dropped_model_is_unloaded_at_once(simulator):
    neuron.Model(add_neff()).run({"x": X, "y": X})
    assert simulator.live == {}


def test_wrong_inputs_are_told_what_is_expected(model, simulator):
    expected = r"x: float32 \(2, 3\); y: float32 \(2, 3\)"
    for inputs in (
        {"x": X},
        {"x": X, "Y": X},
        {"x": X, "y": X.reshape(3, 2)},
        {"x": X, "y": X.astype("int32")},
        [X, X],
    ):
        with pytest.raises((TypeError, ValueError), match=expected):
            model.run(inputs)
    for inputs in ({"z": neuron.Tensor((2, 3))}, {"x": neuron.Tensor(6)}, {"x": neuron.Tensor((2, 3), "int32")}):
        with pytest.raises((TypeError, ValueError), match=expected):
            model.bind(inputs)
    assert "nrt_execute" not in simulator.calls


@pytest.mark.parametrize("way", ["init", "environment", "old runtime"])
def test_a_nan_is_an_error_on_request_and_carries_the_outputs(simulator, monkeypatch, way):
    y = np.where(X == 0, np.nan, X)
    assert np.isnan(neuron.Model(add_neff()).run({"x": X, "y": y})["sum"][0, 0])
    with pytest.raises(accelrt.Error, match="already running"):
        neuron.init(fail_on_nan=True)
    neuron.shutdown()
    monkeypatch.setenv("NEURON_FAIL_ON_NAN", "1" if way == "environment" else "0")
    simulator.pose_as_neuron((2, 26) if way == "old runtime" else (2, 30))
    neuron.init(fail_on_nan=way == "init")
    with pytest.raises(neuron.NumericalError) as caught:
        neuron.Model(add_neff()).run({"x": X, "y": y})
    neuron.shutdown()
    assert caught.value.code == 1003
    np.testing.assert_array_equal(caught.value.outputs["sum"], X + y)


def test_every_status_has_its_name(model, simulator):
    call = model.bind()
    for name, code in list(ENUMS["NRT_STATUS"].items())[1:]:
        simulator.reset()
        simulator.fail("nrt_execute", code)
        with pytest.raises(accelrt.NeuronError, match=rf"nrt_execute failed with {name} \({code}\)"):
            call.execute()


@pytest.mark.threads
def test_calls_on_one_model_run_at_once(model, simulator):
    call = model.bind()
    call.inputs["x"].fill(1), call.inputs["y"].fill(1)
    with ThreadPoolExecutor(4) as pool:
        with simulator.hold("nrt_execute"):
            runs, running = [pool.submit(model.run, {"x": X, "y": n * X}) for n in range(3)], pool.submit(call.execute)
            simulator.held(4)
            with pytest.raises(accelrt.Busy, match="already running"):
                call.execute()
        assert [run.result()["sum"][0, 1] for run in runs] == [1, 2, 3] and running.result() is None


def test_a_neff_with_no_stand_in_says_so(simulator):
    model = neuron.Model(testing.make_neff({}, {"y": ((1,), "int8")}))
    with pytest.raises(accelrt.NeuronError, match="COMPLETED_WITH_ERR"):
        model.run({})
    assert "register_model" in str(simulator.errors[0])


def test_the_example_on_a_real_neff():
    if "ACCELRT_TEST_NEFF" not in os.environ:
        pytest.skip("set ACCELRT_TEST_NEFF to a NEFF that computes output0 = x @ y")
    command = [sys.executable, support.ROOT / "examples/neuron_double_buffer.py", os.environ["ACCELRT_TEST_NEFF"]]
    assert "match NumPy" in support.run(command).stdout


def test_an_execution_with_no_stand_in_says_so(simulator):
    neff = testing.make_neff({"unknown": ((1,), "int8")}, {"y": ((1,), "int8")})
    with pytest.raises(accelrt.NeuronError, match=r"1004.*register_model"):
        neuron.Model(neff).bind().execute()
