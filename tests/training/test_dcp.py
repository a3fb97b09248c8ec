"""accelrt.dcp in one process. DCP's own storage is the oracle."""

import copy
import gc
import os
import pickle
import re
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_python

from accelrt import FormatError, cuda, cufile

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:torch.distributed is disabled")]
DTYPES = "bool uint8 int16 uint16 int64 uint64 float16 bfloat16 float64 complex64 complex128 float8_e4m3fn"


def odd_state(torch, seed):
    torch.manual_seed(seed)
    base = torch.rand(6, 8)
    tensors = {name: (torch.rand(3, 5) * 9).to(getattr(torch, name)) for name in DTYPES.split()}
    tensors["packed"] = torch.randint(256, (4,), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    views = {"rows": base[2:4], "columns": base[:, 1:6:2], "transposed": base.T, "whole": base, "tied": base}
    return {
        "dtypes": tensors,
        "views": views,
        "channels_last": torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        "conjugate": torch.rand(3, dtype=torch.complex64).conj(),
        "parameter": torch.nn.Parameter(torch.rand(2)),
        "scalar": torch.rand(()),
        "empty": torch.rand(0, 3),
        "many axes": torch.rand([1] * 20 + [2]),
        "large": torch.rand(5 << 20),
        "nested": [{"lr": seed / 10, "naïve": f"é{seed}", "betas": (seed, 2), "moment": torch.rand(3)}],
    }


def contents(value):
    import torch

    if isinstance(value, torch.Tensor):
        plain = value.detach().cpu().resolve_conj()
        raw = plain.view(torch.uint8) if plain.element_size() == 1 else plain
        return value.dtype, value.shape, raw.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
    if isinstance(value, list):
        return list(map(contents, value))
    return {key: contents(each) for key, each in value.items()} if isinstance(value, dict) else value


def failure_of(stock, operation):
    with pytest.raises(stock.CheckpointException) as raised:
        operation()
    ((error, _),) = raised.value.failures.values()
    return error


def bytes_read():
    return cufile.default_queue().stats()["bytes_read"]


@pytest.mark.parametrize("writer", ["stock", "stock, a file each", "ours", "background", "stock's background"])
def test_each_reads_what_the_other_wrote(torch, stock, dcp, save, load, tmp_path, writer):
    state, separate = odd_state(torch, 1), stock.FileSystemWriter(tmp_path, single_file_per_rank=False)
    if writer == "stock's background":
        state["conjugate"] = state["conjugate"].resolve_conj()  # whose sign DCP's own copy would lose
    {
        "stock": lambda: stock.save(state, checkpoint_id=tmp_path),
        "stock, a file each": lambda: stock.save(state, storage_writer=separate),
        "ours": lambda: save(state, tmp_path),
        "background": lambda: dcp.async_save(state, tmp_path).result(),
        "stock's background": lambda: stock.async_save(state, storage_writer=dcp.Writer(tmp_path, sync=False)).result(),
    }[writer]()
    stock.load(theirs := odd_state(torch, 2), checkpoint_id=tmp_path)
    before = bytes_read()
    assert contents(load(odd_state(torch, 3), tmp_path)) == contents(theirs) == contents(state)
    assert bytes_read() - before > state["large"].nbytes
    assert b"accelrt" not in (tmp_path / ".metadata").read_bytes()


def test_torchs_converter_takes_it(torch, save, tmp_path):
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    save(state := {"a": torch.rand(3, 4), "b": {"step": 7}}, tmp_path / "saved")
    dcp_to_torch_save(tmp_path / "saved", tmp_path / "one.pt")
    assert contents(torch.load(tmp_path / "one.pt")) == contents(state)


def test_any_strides_and_dtypes_give_stocks_result(torch, stock, save, load, tmp_path):
    dtypes = st.sampled_from([torch.float32, torch.bfloat16, torch.int8, torch.float64, torch.complex128])
    views = st.tuples(st.permutations(range(3)), st.integers(1, 2), dtypes)

    def made(shape, axes, step, dtype):
        whole = (torch.rand([shape[axis] * step for axis in axes]) * 100).to(dtype)
        return whole[::step, ::step, ::step].permute([axes.index(axis) for axis in range(3)])

    @settings(max_examples=40)
    @given(st.tuples(*[st.integers(1, 5)] * 3), views, views)
    def check(shape, source, target):
        save({"x": made(shape, *source)}, tmp_path)
        stock.load(theirs := {"x": made(shape, *target)}, checkpoint_id=tmp_path)
        assert contents(load({"x": made(shape, *target)}, tmp_path)) == contents(theirs)

    check()


@pytest.mark.parametrize("background", [False, True])
def test_device_tensors(torch, dcp, save, load, tmp_path, background):
    def on_device(seed):
        torch.manual_seed(seed)
        base = torch.rand(64, 32).cuda()
        return {"a": torch.rand(1 << 20).cuda(), "t": base.T, "gaps": torch.rand(8, 8).cuda()[:, :3], "b": base}

    def values(state):
        return {name: cuda.view(tensor).numpy().tobytes() for name, tensor in state.items()}

    state = on_device(1)
    expected = values(state)
    cuda.view(state["a"]).fill_async(3, stream := cuda.Stream())  # which a save must wait for
    expected["a"] = torch.full((1 << 20,), 3.0).numpy().tobytes()
    saving = dcp.async_save(state, tmp_path) if background else save(state, tmp_path)
    cuda.view(state["b"]).fill_async(0, stream)
    assert (saving.result() if background else saving).state_dict_metadata.keys() == state.keys()
    assert values(load(on_device(2), tmp_path)) == expected
    halves = load({"a": torch.zeros(1 << 20, dtype=torch.float16).cuda()}, tmp_path)
    assert (halves["a"].cpu() == 3).all()


def test_the_buffers_of_a_device_are_pinned_once(torch, dcp, simulator, tmp_path):
    state = {"a": torch.rand(1000).cuda(), "host": torch.rand(5)}
    simulator.reset()
    for _ in range(3):
        dcp.async_save(state, tmp_path)
    assert simulator.calls["cuMemHostRegister_v2"] == 1


def test_a_compressed_stream_goes_through_dcp(torch, stock, load, tmp_path):
    from torch.distributed.checkpoint._extension import ZStandard

    stock.save(state := odd_state(torch, 1), storage_writer=stock.FileSystemWriter(tmp_path, _extensions=[ZStandard()]))
    assert contents(load(odd_state(torch, 2), tmp_path)) == contents(state)


def test_planners_that_reuse_one_buffer(torch, stock, save, load, tmp_path):
    scratch = torch.empty(4, dtype=torch.float16)

    class Halving(stock.DefaultSavePlanner):
        def resolve_data(self, write_item):
            return scratch.copy_(super().resolve_data(write_item))

    class Doubling(stock.DefaultLoadPlanner):
        def resolve_tensor(self, read_item):
            return scratch

        def commit_tensor(self, read_item, tensor):
            self.state_dict[read_item.dest_index.fqn].copy_(tensor * 2)

    save({name: torch.full((4,), value) for name, value in (("a", 1.0), ("b", 5.0))}, tmp_path, planner=Halving())
    found = load({"a": torch.zeros(4), "b": torch.zeros(4)}, tmp_path, planner=Doubling())
    assert [tensor.tolist() for tensor in found.values()] == [[2] * 4, [10] * 4]


def test_a_planner_that_caches_its_plan_and_a_writer_that_is_reused(torch, stock, dcp, load, tmp_path):
    class Caching(stock.DefaultSavePlanner):
        """The cache goes by the class's name."""

    writer, names = dcp.Writer(tmp_path / "unused"), set()
    for value in range(3):
        planner = Caching(enable_plan_caching=True)
        stock.save({"a": torch.tensor(value)}, storage_writer=writer, checkpoint_id=tmp_path, planner=planner)
        assert load({"a": torch.tensor(9)}, tmp_path)["a"] == value and len(os.listdir(tmp_path)) == 2
        names |= set(os.listdir(tmp_path))
    assert len(names) == 4


def test_a_load_tells_autograd(torch, save, load, tmp_path):
    save({"w": torch.ones(3)}, tmp_path)
    loss = (weight := torch.zeros(3, requires_grad=True)).square().sum()
    load({"w": weight}, tmp_path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("damage", ["short", "missing", "zeroed end", "metadata"])
def test_damage_names_the_file(torch, stock, save, load, tmp_path, damage):
    save({"a": torch.ones(1000), "b": torch.ones(1000)}, tmp_path)
    (file,) = tmp_path.glob(".metadata" if damage == "metadata" else "*.distcp")
    size, target = file.stat().st_size, {"a": torch.zeros(1000), "b": torch.zeros(1000)}
    file.unlink() if damage == "missing" else os.truncate(file, size - 900 if damage == "zeroed end" else size - 1)
    if damage == "zeroed end":
        os.truncate(file, size)
    with pytest.raises(stock.CheckpointException, match=re.escape(str(file))) as raised:
        load(target, tmp_path)
    assert damage == "zeroed end" or not target["a"].any()
    assert damage != "short" or isinstance(raised.value.failures[0][0], FormatError)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_it_unpickles_only_what_dcp_would(torch, stock, save, load, tmp_path):
    (tmp_path / ".metadata").write_bytes(pickle.dumps(Trap(sprung := tmp_path / "sprung")))
    metadata = save({"a": torch.ones(1000)}, tmp_path)
    ((place,), (file,)) = metadata.storage_data.values(), tmp_path.glob("*.distcp")
    torch.save([Trap(sprung), torch.ones(1000)], file)
    place.length = file.stat().st_size
    (tmp_path / ".metadata").write_bytes(pickle.dumps(metadata))
    assert "Weights only" in str(failure_of(stock, lambda: load({"a": torch.ones(1000)}, tmp_path)))
    assert not sprung.exists()


def test_a_save_replaces_only_the_checkpoint(torch, stock, save, tmp_path):
    state = {"a": torch.ones(3), "b": torch.ones(3)}
    stock.save(state, storage_writer=stock.FileSystemWriter(tmp_path, thread_count=2))
    for file in tmp_path.glob("*.distcp"):
        file.chmod(0o600)
    for name in ("notes.txt", "__7_0.distcp", f"__1_0.{'a' * 16}.distcp"):
        (tmp_path / name).write_text("the last is a killed save's")
    save(state, tmp_path)
    (ours,) = tmp_path.glob("__0_0.*.distcp")
    assert set(os.listdir(tmp_path)) == {".metadata", ours.name, "notes.txt", "__7_0.distcp"}
    assert ours.stat().st_mode & 0o777 == 0o600


def test_what_is_refused(torch, stock, dcp, save, load, tmp_path):
    state = {"a": torch.ones(3)}
    save(state, tmp_path, use_collectives=False)
    assert load({"a": torch.zeros(3)}, tmp_path)["a"].all()
    before = set(os.listdir(tmp_path))
    with pytest.raises(FileExistsError, match="without collectives"):
        save(state, tmp_path, use_collectives=False)
    keeping = dcp.Writer(tmp_path, overwrite=False)
    assert "overwrite" in str(failure_of(stock, lambda: stock.save(state, storage_writer=keeping)))
    assert "to_dense" in str(failure_of(stock, lambda: save({"a": torch.eye(3).to_sparse()}, tmp_path)))
    assert set(os.listdir(tmp_path)) == before
    save(state, tmp_path)
    assert len(after := set(os.listdir(tmp_path))) == 2 and not after & before
    for make in (dcp.Writer, dcp.Reader, lambda path: dcp.async_save(state, path)):
        with pytest.raises(ValueError, match="URL"):
            make("s3://bucket/run")


def test_savers_at_once(torch, save, load, tmp_path):
    def saving(value):
        for _ in range(10):
            save({"a": torch.full((9,), value), "b": torch.full((9,), value)}, tmp_path)

    threads = [threading.Thread(target=saving, args=(value,)) for value in (1, 2, 3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    found = load({"a": torch.full((9,), 0), "b": torch.full((9,), 0)}, tmp_path)
    assert found["a"].all() and torch.equal(*found.values()) and len(os.listdir(tmp_path)) == 2


def test_a_background_save_has_the_state_of_its_call(torch, dcp, save, load, tmp_path, monkeypatch):
    from accelrt.dcp._writer import Writer

    go, plan = threading.Event(), Writer.prepare_local_plan
    monkeypatch.setattr(Writer, "prepare_local_plan", lambda *arguments: go.wait() and plan(*arguments))
    monkeypatch.chdir(tmp_path)
    state = {"model": torch.nn.Linear(3, 3), "seen": [1, 2], "pair": (torch.ones(2), 1)}
    expected = copy.deepcopy(state)
    first = dcp.async_save(state, "first")
    assert not first.cancel()
    state["model"].weight.data.zero_(), state["seen"].append(3), state["pair"][0].zero_(), monkeypatch.chdir("/")
    threading.Timer(0.1, go.set).start()
    dcp.async_save(state, tmp_path / "second")
    assert first.done()
    found = load({"model": torch.nn.Linear(3, 3), "seen": [], "pair": ()}, tmp_path / "first")
    assert torch.equal(found["model"].weight, expected["model"].weight) and found["seen"] == [1, 2]
    assert found["pair"][0].all() and load({"seen": []}, tmp_path / "second")["seen"] == [1, 2, 3]

    go.clear()
    dcp.async_save({"seen": [4]}, tmp_path / "second")
    monkeypatch.undo()
    threading.Timer(0.1, go.set).start()
    save({"seen": [5]}, tmp_path / "second")
    assert load({"seen": []}, tmp_path / "second")["seen"] == [5]


def test_a_background_failure_reaches_the_future_and_the_log(torch, stock, dcp, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert isinstance(failure_of(stock, dcp.async_save({"a": 1}, tmp_path / "file").result), FileExistsError)
    assert "pickle" in str(failure_of(stock, dcp.async_save({"a": threading.Lock()}, tmp_path).result))
    assert caplog.text.count("the save to") == 2 and os.listdir(tmp_path) == ["file"]
    assert dcp.async_save({"a": 1}, tmp_path).result().state_dict_metadata.keys() == {"a"}


def test_exit_waits_for_a_background_save_and_a_child_does_not(torch, load, tmp_path):
    code = """
    import atexit, torch
    from accelrt import dcp
    dcp.async_save({"a": torch.ones(1 << 24)}, sys.argv[1] + "/last")
    if not (child := os.fork()):
        os._exit(dcp.async_save({"a": 1}, sys.argv[1] + "/child").exception() is not None)
    assert os.waitpid(child, 0)[1] == 0
    dcp.async_save({"a": torch.ones(1 << 24)}, sys.argv[1] + "/last")
    atexit.register(dcp.async_save, {"a": torch.ones(1 << 24)}, sys.argv[1] + "/handler")
    """
    run_python(code, tmp_path, devices=False)
    for name in ("last", "handler"):
        assert load({"a": torch.zeros(1 << 24)}, tmp_path / name)["a"].all()


def stop_at_each_step(stop):
    import warnings

    import torch
    from support.system_calls import STOPS
    from torch.distributed import checkpoint

    from accelrt import dcp

    def save(value):
        try:
            checkpoint.save({"a": torch.full((99,), value), "step": value}, storage_writer=dcp.Writer("saved"))
        except checkpoint.CheckpointException as error:
            raise error.failures[0][0] from None

    warnings.simplefilter("ignore")
    save(old := 0)
    for number in range(1, 10_000):
        was_stopped, error = STOPS[stop](number, lambda value=number: save(value))
        checkpoint.load(found := {"a": torch.full((99,), -1), "step": -1}, checkpoint_id="saved")
        assert found["step"] in ((old, number) if error else (number,)) and (found["a"] == found["step"]).all()
        old = found["step"]
        if not was_stopped:
            break
        del error
    gc.collect()
    save(-1)
    assert number > 5 and len(os.listdir("saved")) == 2


@pytest.mark.parametrize("stop", ["interrupted", "failed", "killed"])
def test_a_save_that_stops_at_any_step_leaves_a_whole_checkpoint(run_with_faults, stop):
    run_with_faults(stop_at_each_step, stop)
