"""Between files and Neuron tensors."""

import json
import sys

import numpy as np
import pytest
from support import add_neff, run, run_python, save_file

import accelrt
from accelrt import cufile, neuron, safetensors, testing

pytestmark = pytest.mark.neuron


@pytest.fixture(autouse=True)
def no_cuda(simulator):
    yield
    assert not [name for name in simulator.calls if name.startswith("cu")]


def zeros(shape, dtype="uint8"):
    return neuron.Tensor.from_numpy(np.zeros(shape, dtype))


@pytest.mark.threads
@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize(("size", "offset"), [(0, 0), (1, 3), (4096, 4096), ((2 << 20) - 1, 4095), ((9 << 20) + 5, 7)])
def test_there_and_back(tmp_path, random, size, offset, direct):
    data, target = random.integers(1, 256, size, "uint8"), zeros(size + 20)
    with cufile.File(tmp_path / "file", "w+", direct=direct) as file:
        assert file.write(neuron.Tensor.from_numpy(data), offset) == size
        assert file.read(target[3:], offset, buf_offset=2) == size  # short, at the end of the file
    assert (tmp_path / "file").read_bytes()[offset:] == data.tobytes()
    assert target.numpy().tobytes() == bytes(5) + data.tobytes() + bytes(15)


@pytest.mark.threads
def test_the_queue_takes_tensors_beside_arrays(tmp_path, random):
    data = random.integers(0, 256, (40, 5000), "uint8")
    source, target, on_host = neuron.Tensor.from_numpy(data), zeros(data.shape), np.zeros(5000, "uint8")
    with cufile.Queue() as queue:
        queue.write([(tmp_path / "pages", source[row], row * 5000) for row in range(40)], sync=True).result()
        with cufile.File(tmp_path / "pages") as file:
            requests = [(file if row < 20 else file.path, target[row], row * 5000) for row in range(40)]
            assert queue.read([*requests, (file, on_host, 0)]).result() == [5000] * 41
    assert (target.numpy() == data).all() and (on_host == data[0]).all()


@pytest.mark.threads
@pytest.mark.parametrize("copy", ["nrt_tensor_write", "nrt_tensor_read"])
def test_pieces_overlap_and_finish_after_a_close(simulator, tmp_path, copy):
    if cufile.thread_count() == 1:
        pytest.skip("one thread overlaps nothing")
    tensor = zeros(16 << 20)
    with cufile.File(tmp_path / "file", "w+") as file:
        file.truncate(tensor.nbytes)
        with simulator.hold(copy):
            future = (file.submit_read if copy == "nrt_tensor_write" else file.submit_write)(tensor)
            simulator.held(2)
            tensor.close()
        assert future.result() == 16 << 20 and simulator.leaks() == {}


def test_a_plan_walks_a_tensor(tmp_path, random):
    data = random.standard_normal((6, 8), "float32")
    data.tofile(tmp_path / "in")
    tensor, plan = zeros(data.shape, "float32"), accelrt.Plan()
    with cufile.File(tmp_path / "in") as source, cufile.File(tmp_path / "out", "w") as target:
        plan.read(source, tensor, stride=32, buf_stride=32)
        plan.write(target, tensor, stride=32, buf_stride=32)
        plan.run(6)
        tensor.close()
        with pytest.raises(accelrt.Closed):
            plan.run(1)
    assert (tmp_path / "out").read_bytes() == data.tobytes()


def test_mistakes(simulator, tmp_path):
    tensor, closed = zeros(8), zeros(8)
    closed.close()
    with cufile.File(tmp_path / "file", "w+") as file:
        for error, message, mistake in [
            (ValueError, "8 bytes", lambda: file.read(tensor, size=9)),
            (TypeError, "stream", lambda: file.read(tensor, stream=0)),
            (accelrt.Closed, "closed", lambda: file.write(closed)),
            (accelrt.Closed, "closed", lambda: file.submit_write_many([(tensor, 0), (closed, 8)])),
        ]:
            with pytest.raises(error, match=message):
                mistake()
        simulator.fail("nrt_tensor_read", 5)
        with pytest.raises(accelrt.NeuronError, match="nrt_tensor_read"):
            file.write(tensor)
        assert file.size == 0


def test_load_into(tmp_path, random):
    big, small = random.standard_normal((1500, 1024), "float32"), random.standard_normal((4, 6), "float32")
    path = tmp_path / "model.safetensors"
    save_file({"big": big, "half": big, "columns": small, "a": small, "b": -small, "none": small[:0]}, path)
    pair = zeros((2, 4, 6), "float32")
    into = {"big": zeros(big.shape, "float32"), "half": zeros(big.shape, "float16"), "a": pair[0], "b": pair[1]}
    into |= {"columns": zeros((4, 2), "float32"), "none": zeros((0, 6), "float32"), "tied": pair[1]}
    with pytest.raises(accelrt.MismatchError, match="columns"):
        safetensors.load_into(path, into)
    assert not pair.numpy().any()
    assert safetensors.load_into(path, into, {"columns": np.s_[:, 1:3]}) == ([], [])
    assert (into["big"].numpy() == big).all() and (into["half"].numpy() == big.astype("float16")).all()
    assert (into["columns"].numpy() == small[:, 1:3]).all() and (pair.numpy() == [small, -small]).all()


@pytest.mark.simulator
def test_no_other_library_is_loaded(tmp_path):
    save_file({"w": np.ones(20 << 20, "uint8")}, tmp_path / "model.safetensors")
    code = """
        from accelrt import safetensors
        testing.start(["nrt"])
        tensor = neuron.Tensor(20 << 20, "uint8")
        safetensors.load_into("model.safetensors", {"w": tensor})
        print(cufile.File("copy", "w").write(tensor), tensor.numpy().all(), "libcu" in open("/proc/self/maps").read())
    """
    assert run_python(code, devices=False, cwd=tmp_path).stdout == f"{20 << 20} True False\n"


def command(*arguments, status=0):
    return run([sys.executable, "-m", "accelrt", *arguments], status=status)


@pytest.mark.parametrize(("target", "size"), [("cayman", 2), ("cayman", 1), ("sunda", None)])
def test_the_commands_take_a_neff_with_no_stand_in(tmp_path, target, size):
    state, path = ((4,), "float16"), tmp_path / "model.neff"
    inputs = {"x": state, "kv.must_alias_input": state}
    path.write_bytes(testing.make_neff(inputs, {"kv": state}, target=target, logical_core_size=size))
    found = json.loads(command("inspect", path, "--json").stdout)
    assert (found["aliases"], found["logical_core_size"]) == ({"kv.must_alias_input": "kv"}, size)
    flags = ["--simulator", "--seconds", 0.02, "--cores", "1,3", "--threads", "2"]
    report = json.loads(command("bench", "neuron", path, *flags, "--json").stdout)
    assert "binding alone" in report["note"] and [row["cores"] for row in report["results"]] == [1, 3]
    for row in report["results"]:
        assert row["per_second"] > 0 < row["latency_us"]["p50"] <= row["latency_us"]["p90"] <= row["latency_us"]["p99"]
    if size == 2:
        assert "logical core size of 2" in command("inspect", path).stdout
        assert "binding alone" in command("bench", "neuron", path, *flags).stdout


@pytest.mark.simulator
def test_the_benchmark_never_simulates_unasked(tmp_path):
    (tmp_path / "model.neff").write_bytes(b"not a model" * 100)
    assert "no Neuron device" in command("bench", "neuron", tmp_path / "model.neff", status=1).stderr
    assert "not a NEFF" in command("bench", "neuron", tmp_path / "model.neff", "--simulator", status=1).stderr


@pytest.mark.simulator
def test_check_on_a_machine_with_neuron_alone(tmp_path):
    (tmp_path / "model.neff").write_bytes(testing.make_neff({"x": ((4,), "int8")}, {"y": ((4,), "int8")}))
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if '_neuron_checks' in sys.orig_argv[-1]:\n"
        "    from pathlib import Path\n"
        "    from accelrt.cli._neuron_device import simulate\n"
        "    simulate(Path('model.neff'), 1)\n"
    )
    arguments = [sys.executable, "-m", "accelrt", "check", "--json", "--neff", "model.neff"]
    report = json.loads(run(arguments, env={"PYTHONPATH": f"{tmp_path}:{':'.join(sys.path)}"}, cwd=tmp_path).stdout)
    assert (report["device"], report["neuron"]["generation"], report["simulated"]) == (None, "trn2", True)
    assert [row["status"] for row in report["checks"]] == ["passed"] * 4


@pytest.mark.threads
@pytest.mark.parametrize("run_call", ["submit", "execute"])
def test_a_call_does_not_overtake_a_submitted_transfer(tmp_path, simulator, run_call):
    model = neuron.Model(add_neff())
    a, b, c = (neuron.Tensor.from_numpy(np.full((2, 3), n, "f"), core=model.core) for n in (1, 0, 50))
    first, overwrite, consume = (model.bind({"x": x, "y": x}, {"sum": out}) for x, out in ((a, b), (c, b), (b, a)))
    np.full(6, 7, "f").tofile(tmp_path / "in")
    simulator.delay("nrt_execute", 0.02)
    with cufile.Queue(depth=1) as queue:
        futures = [first.submit(), queue.write([(tmp_path / "out", b, 0)]), getattr(overwrite, run_call)()]
        futures += [queue.read([(tmp_path / "in", b, 0)]), getattr(consume, run_call)()]
        assert (a.numpy() == 14).all() and (np.fromfile(tmp_path / "out", "f") == 2).all()
        futures.append(queue.read([(tmp_path / "out", a, 0)]))
        assert (a.numpy() == 2).all()
    assert all(future.exception() is None for future in futures if hasattr(future, "exception"))


def write_by_plan(file, tensor):
    plan = accelrt.Plan()
    plan.write(file, tensor)
    plan.run()


WAYS_TO_WRITE = {
    "write": lambda file, tensor: file.write(tensor),
    "write_many": lambda file, tensor: file.write_many([(tensor, 0)]),
    "submit_write": lambda file, tensor: file.submit_write(tensor).result(),
    "by path": lambda file, tensor: cufile.default_queue().write([(file.path, tensor, 0)]).result(),
    "plan": write_by_plan,
}


@pytest.mark.threads
@pytest.mark.parametrize("way", WAYS_TO_WRITE)
def test_a_transfer_does_not_overtake_a_submitted_one(tmp_path, simulator, way):
    (tmp_path / "in").write_bytes(b"12345678")
    tensor = zeros(64)
    simulator.delay("nrt_tensor_write", 0.01)
    with cufile.File(tmp_path / "in") as source, cufile.File(tmp_path / "out", "w") as target:
        reading = source.submit_read_many([(tensor, 0, 8, start) for start in (48, 0, 32, 16)])
        WAYS_TO_WRITE[way](target, tensor[30:36])
    assert reading.result() == [8] * 4 and (tmp_path / "out").read_bytes() == bytes(2) + b"1234"


@pytest.mark.threads
def test_transfers_on_other_bytes_of_a_tensor_do_not_wait(tmp_path, simulator):
    (tmp_path / "in").write_bytes(b"12345678")
    tensor = zeros(64)
    with cufile.File(tmp_path / "in") as source, simulator.hold("nrt_tensor_write"):
        futures = [source.submit_read_many([(tensor, 0, 8, at + shift) for at in (48, 0, 32, 16)]) for shift in (0, 8)]
        assert not any(future.done() for future in futures)
    assert [future.result() for future in futures] == [[8] * 4] * 2 and tensor.numpy().tobytes() == b"12345678" * 8
