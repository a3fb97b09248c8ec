"""Slices, streams, existing arrays and memory, with no torch."""

import io
import os
import sys
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
import support
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from support import filled, run_python, save_file, strided
from support.batches import watch_batches

from accelrt import MismatchError, cuda, cufile, safetensors
from accelrt._io.engines.system_calls import is_uncached

MIB = 1 << 20


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.safetensors"


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.numpy()


def bytes_read():
    return cufile.default_queue().stats()["bytes_read"]


@pytest.mark.parametrize("device", [None, 0])
@given(shape=array_shapes(min_dims=0, max_dims=4, min_side=0), last=st.sampled_from([(), (600,)]), data=st.data())
def test_slices_are_numpys(file, monkeypatch, device, shape, last, data):
    monkeypatch.setattr("accelrt.safetensors._reader._PIECE_BYTES", data.draw(st.sampled_from([3000, MIB])))
    whole = np.arange(np.prod(shape + last), dtype="float64").reshape(shape + last)
    index = data.draw(basic_indices(whole.shape, allow_newaxis=True))
    save_file({"before": np.ones(3, "uint8"), "x": whole}, file)
    loaded = on_host(safetensors.load(file, device, slices={"x": index})["x"])
    np.testing.assert_array_equal(loaded, whole[index], strict=True)


def test_a_slice_reads_little_more_than_itself(file, random):
    save_file({"x": (whole := random.random((512, 512)))}, file)
    for index in (np.s_[128:256], np.s_[:, 128:256]):
        before, reports = bytes_read(), []
        part = safetensors.load(file, slices={"x": index}, progress=lambda *done: reports.append(done))["x"]  # noqa: B023
        assert (part == whole[index]).all() and reports[-1] == (part.nbytes, part.nbytes)
        assert part.nbytes <= bytes_read() - before < part.nbytes + 4096


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"slices": {"y": 0}}, KeyError, "no tensor named 'y'"),
        ({"slices": {"x": 2}}, IndexError, "tensor 'x': index 2"),
        ({"slices": {"x": (0, 0, 0)}}, IndexError, "too many"),
        ({"slices": {"x": [0]}}, TypeError, "tensor 'x'"),
        ({"slices": {"x": np.s_[::0]}}, ValueError, "tensor 'x'"),
        ({"slices": np.s_[:1]}, TypeError, "slices must map"),
        ({"device": "gpu"}, ValueError, "device must be"),
        ({"device": 0, "framework": "numpy"}, ValueError, "NumPy array cannot"),
        ({"framework": "jax"}, ValueError, "framework must be"),
        ({"cached": True, "direct": True}, ValueError, "exclude"),
    ],
)
@pytest.mark.parametrize("function", [safetensors.load, safetensors.iterate])
def test_bad_arguments(file, function, options, error, cause):
    save_file({"x": np.ones((2, 2))}, file)
    with pytest.raises(error, match=cause):
        function(file, **options)


def test_spellings_of_a_device(file):
    save_file({"x": np.ones(2)}, file)
    assert type(safetensors.load(file, "cpu")["x"]) is np.ndarray
    assert [safetensors.load(file, device)["x"].device for device in ("cuda", "cuda:0", cuda.Device(0))] == [0] * 3


def test_places_and_metadata(file, random):
    safetensors.save(tensors := {"a": random.random(5), "b": random.random(3)}, file)
    assert safetensors.metadata(file) == {}
    safetensors.save(tensors, file.parent / "shards", {"note": "é"}, max_shard_bytes=40)
    assert safetensors.metadata(file.parent / "shards") == {"note": "é"}
    for name, info in safetensors.inspect(file.parent / "shards").items():
        assert info.file.read_bytes()[info.offset :] == tensors[name].tobytes()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_bar_is_shown_on_a_terminal(file, monkeypatch, is_terminal):
    save_file({"x": np.ones(250_000)}, file)
    monkeypatch.setattr(sys, "stderr", type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})())
    safetensors.load(file, progress=True)
    assert sys.stderr.getvalue().split("\r")[-1] == (f"[{'#' * 30}] 2 of 2 MB\n" if is_terminal else "")


def evict(path):
    """Whether the file system then says that it is not cached. A fast disk may answer before it is asked."""
    said = []
    with path.open("rb") as opened:
        os.fsync(opened.fileno())
        for offset in range(1, 9):
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            said.append(is_uncached(opened.fileno(), offset << 16))
    return any(said)


@pytest.mark.parametrize("state", ["warm", "cold", "direct"])
@pytest.mark.parametrize(("shape", "columns"), [((9000, 130), 33), ((70, 2000), 200), ((40, 5000), 1500)])
def test_rows_of_every_width(file, random, state, shape, columns, backend):
    save_file({"before": np.ones(3, "uint8"), "x": (whole := random.random(shape))}, file)
    if state == "cold":
        evict(file)
    index = np.s_[:, -columns:]
    loaded = safetensors.load(file, slices={"x": index}, direct=state == "direct", backend=backend)
    np.testing.assert_array_equal(loaded["x"], whole[index])


def test_rows_of_a_file_that_is_truncated(file):
    save_file({"x": np.ones((4000, 128))}, file)
    code = """
        shorten = lambda done, _: done or os.truncate(sys.argv[1], 1 << 20)
        safetensors.load(sys.argv[1], slices={"x": np.s_[:, :32]}, progress=shorten)
    """
    assert "truncated during the load" in run_python(code, file, devices=False, status=1).stderr


def test_only_what_is_not_cached_is_read_directly(file, random, monkeypatch):
    save_file(expected := {"x": random.random(4 * MIB)}, file)
    submit, directs = safetensors._reader.submit_rows, []
    monkeypatch.setattr(safetensors._reader, "submit_rows", lambda *given: directs.append(given[2]) or submit(*given))
    for is_cold, cached, is_direct in [(False, False, False), (True, False, True), (True, True, False)]:
        for _ in range(10):  # a sampled page can arrive before the thread runs again, and a cached one can be evicted
            if is_cold and not evict(file):
                pytest.skip("the file system keeps its files in memory, or will not say")
            directs.clear()
            np.testing.assert_equal(safetensors.load(file, cached=cached), expected)
            if directs == [is_direct] or cached:
                break
        assert directs == [is_direct]


@pytest.mark.parametrize(("ahead_bytes", "batches"), [(0, 32), (MIB, 16), (4 * MIB, 4), (1 << 30, 1)])
@pytest.mark.parametrize("is_cold", [True, False])
def test_iterate_batches_and_bypasses_the_cache_as_load_does(file, random, monkeypatch, ahead_bytes, batches, is_cold):
    save_file(expected := {f"t{number:02}": random.random(MIB // 32) for number in range(32)}, file)
    directs, looks = watch_batches(monkeypatch, is_cold)
    np.testing.assert_equal(dict(safetensors.iterate(file, ahead_bytes=ahead_bytes)), expected)
    assert directs == [is_cold] * batches and len(looks) == 8  # each look brings a page into the cache


def test_a_kept_array_holds_only_its_own_memory(file, simulator):
    sizes = [3 * MIB, 8192] * 6
    save_file({f"t{number}": np.full(size, number, "uint8") for number, size in enumerate(sizes)}, file)
    safetensors.load(file, 0)
    before = cuda.Device(0).free_memory
    kept = {name: x for name, x in safetensors.load(file, 0).items() if x.nbytes < MIB}
    assert before - cuda.Device(0).free_memory <= 2 * MIB
    assert all(x.ptr % 256 == 0 and (x.numpy() == int(name[1:])).all() for name, x in kept.items())


@pytest.mark.parametrize("device", [None, 0])
@pytest.mark.parametrize("ahead_bytes", [0, 2500, 1 << 30])
def test_iterate_yields_all_in_file_order(tmp_path, random, device, ahead_bytes):
    tensors = {f"t{number:02}": random.random((number % 7, 20)) for number in range(30)}
    safetensors.save(tensors, tmp_path, max_shard_bytes=3000)
    found = safetensors.iterate(tmp_path, device, ahead_bytes=ahead_bytes, slices={"t03": np.s_[:, 1::2]})
    tensors["t03"] = tensors["t03"][:, 1::2]
    np.testing.assert_equal([(name, on_host(tensor)) for name, tensor in found], list(tensors.items()))


@pytest.mark.skipif(support.sanitized, reason="a child may inherit a sanitizer's locks while they are held")
def test_a_forked_child_drops_an_unfinished_iterator_quietly(file):
    save_file({f"t{number}": np.ones(MIB) for number in range(8)}, file)
    code = """
        import warnings
        warnings.simplefilter("ignore")  # of a fork beside threads
        tensors = safetensors.iterate(sys.argv[1])
        next(tensors)
        if os.fork():
            print(os.wait()[1], len(list(tensors)))
    """
    done = run_python(code, file, devices=False)
    assert (done.stdout, done.stderr) == ("0 7\n", "")


def test_iterate_reads_ahead_within_its_limit(file):
    save_file({f"t{number}": np.full(MIB, number, "uint8") for number in range(24)}, file)
    tracemalloc.start()
    tensors = safetensors.iterate(file, ahead_bytes=4 * MIB)
    first = weakref.ref(next(tensors)[1])
    held, _ = tracemalloc.get_traced_memory()
    assert first() is None and [tensor[-1] for _, tensor in tensors] == list(range(1, 24))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held > 2.9 * MIB and peak < 5.5 * MIB


@pytest.mark.parametrize("stop", ["close", "drop", "raise"])
def test_stopping_early_leaves_nothing_in_flight(file, monkeypatch, open_descriptors, stop):
    monkeypatch.setattr("accelrt.safetensors._load._GROUP_BYTES", 4 * MIB)
    save_file({f"t{number}": np.ones(4 * MIB, "uint8") for number in range(12)}, file)
    safetensors.load(file, keys=["t0"], direct=True)
    before = open_descriptors()
    if stop == "raise":
        with pytest.raises(ZeroDivisionError):
            safetensors.load(file, direct=True, progress=lambda done, _: done and 1 / 0)
    else:
        next(tensors := safetensors.iterate(file, direct=True))
        if stop == "close":
            tensors.close()
        else:
            del tensors
        assert open_descriptors() == before
    stats = cufile.default_queue().stats()
    assert stats["in_flight"] == 0 and stats["submitted"] == stats["completed"] + stats["cancelled"] + stats["failed"]


VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "columns": lambda x: x[:, 1:3],
    "reversed steps": lambda x: x[::-1, :, ::-3],
    "one element": lambda x: x[1, 2, 3, ...],
}


@pytest.mark.parametrize("device", [None, 0])
@pytest.mark.parametrize("dtype", ["float32", "float64", ml_dtypes.bfloat16])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_load_into_any_layout_and_dtype(file, random, monkeypatch, device, dtype, view):
    monkeypatch.setattr("accelrt.safetensors._reader._PIECE_BYTES", 100)
    expected = np.zeros((3, 4, 10), "float32")
    values = np.asarray(random.random(view(expected).shape)).astype(dtype)
    safetensors.save({"x": values}, file)
    base = expected.copy() if device is None else cuda.to_device(expected)
    view(expected)[...] = values
    assert safetensors.load_into(file, {"x": view(base) if device is None else strided(base, view)}) == ([], [])
    np.testing.assert_array_equal(on_host(base), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_load_into_waits_for_a_stream(file, stream, dtype):
    save_file({"x": np.full(1000, 2, dtype)}, file)
    (target := filled(1000, 0)).fill_async(1, stream)
    safetensors.load_into(file, {"x": target})
    assert (target.numpy() == 2).all()


def test_load_into_makes_no_second_copy(file, monkeypatch):
    monkeypatch.setattr("accelrt.safetensors._reader._PIECE_BYTES", MIB // 4)
    monkeypatch.setattr("accelrt.safetensors._reader._STAGED_BYTES", MIB)
    save_file({name: np.ones((2048, 1024), "float32") for name in "abc"}, file)
    targets = {
        "a": np.zeros((2048, 1024), "f4"),
        "b": np.zeros((1024, 2048), "f4").T,
        "c": np.zeros((2048, 1024), "f2"),
    }
    tracemalloc.start()
    safetensors.load_into(file, targets)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * MIB and all(target.all() for target in targets.values())


@pytest.mark.parametrize(
    ("targets", "error", "cause"),
    [
        ({}, MismatchError, "also has 'z'"),
        ({"z": np.zeros(2, "c8"), "y": np.zeros(2)}, MismatchError, "lacks 'y'"),
        ({"z": np.zeros(3, "c8")}, MismatchError, r"'z' has the shape \(2,\) in the checkpoint, but \(3,\)"),
        ({"z": np.zeros(2)}, MismatchError, "cannot be converted to float64"),
        ({"z": np.lib.stride_tricks.as_strided(np.zeros(1, "c8"), (2,), (0,))}, MismatchError, "expanded"),
        ({"z": np.frombuffer(bytes(16), "c8")}, ValueError, "'z' is read-only"),
        ({"z": [0, 0]}, TypeError, "'z' must be an array"),
    ],
)
def test_load_into_checks_all_before_it_writes(file, targets, error, cause):
    safetensors.save({"a": np.ones(2), "z": np.ones(2, "c8")}, file)
    with pytest.raises(error, match=cause):
        safetensors.load_into(file, {"a": (first := np.zeros(2)), **targets})
    assert not first.any()


def test_load_into_returns_the_unmatched_names(file):
    save_file({"a": np.arange(4.0), "b": np.ones(2)}, file)
    targets = {"a": np.zeros(2), "c": np.zeros(2), "empty": np.zeros(0)}
    with pytest.raises(MismatchError) as caught:
        safetensors.load_into(file, targets)
    error = caught.value
    result = safetensors.load_into(file, targets, {"a": np.s_[2:]}, strict=False)
    assert (result.missing, result.unexpected) == (error.missing, error.unexpected) == (["c", "empty"], ["b"])
    assert targets["a"].tolist() == [2, 3]
    with pytest.raises(KeyError, match="typo"):
        safetensors.load_into(file, targets, {"typo": 0})


def test_only_shared_memory_excuses_a_missing_name(file):
    safetensors.save({"embed": np.arange(4.0)}, file, {"head": "embed", "half": "embed"})
    shared, apart = np.zeros(4), np.zeros(4)
    assert safetensors.load_into(file, {"embed": shared, "unnamed": shared, "half": shared[:2]}) == ([], [])
    assert safetensors.load_into(file, {"embed": shared, "head": apart}, strict=False) == (["head"], [])
    assert shared.tolist() == [0, 1, 2, 3] and not apart.any()


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_of_targets_that_overlap_the_later_wins(file, order):
    values = {"a": np.full(MIB, 1.0), "b": np.full(MIB, 2.0)}
    safetensors.save(values, file)
    found, expected = np.zeros(MIB + 9), np.zeros(MIB + 9)
    places = {"a": np.s_[:-9], "b": np.s_[9:]}
    safetensors.load_into(file, {name: found[places[name]] for name in order})
    for name in order:
        expected[places[name]] = values[name]
    assert (found == expected).all()


@pytest.mark.parametrize("source", ["?", "u1", "i1", "i8", "f2", "f8"])
@pytest.mark.parametrize("target", ["?", "u1", "u4", "i2", "f4", "c8"])
@pytest.mark.parametrize("cast", ["no", "same_kind", "unsafe"])
def test_casts_are_numpys(file, source, target, cast):
    safetensors.save({"x": np.ones(2, source)}, file)
    array, options = np.zeros(2, target), {} if cast == "same_kind" else {"cast": cast}
    if np.can_cast(source, target, cast):
        assert safetensors.load_into(file, {"x": array}, **options) == ([], []) and array.all()
    else:
        with pytest.raises(MismatchError, match="'x' is .* needs cast="):
            safetensors.load_into(file, {"x": array}, **options)
        assert not array.any()


@pytest.mark.parametrize("change", ["chdir", "link", "save", "fewer shards", "move"])
def test_an_iteration_over_many_shards_goes_on_or_says_why(tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    old = {f"t{number:02}": np.full(9, number) for number in range(20)}
    safetensors.save(old, "step", max_shard_bytes=1, sync=False)
    os.symlink("step", "latest")
    found = dict([next(tensors := safetensors.iterate("latest", ahead_bytes=0))])
    if change in ("chdir", "link"):
        os.chdir("/") if change == "chdir" else os.remove("latest")
        np.testing.assert_equal(found | dict(tensors), old)
        return
    if change == "move":
        os.rename("step", "elsewhere")
    else:
        safetensors.save({name: -x for name, x in old.items()}, "step", max_shard_bytes=1 if change == "save" else 999)
    with pytest.raises(safetensors.FormatError, match="during the load"):
        for name, tensor in tensors:
            assert (tensor == old[name]).all()


def test_rename_and_ignore_act_on_the_files_names(tmp_path):
    names = ["old.a", "b", "c", "x.position_ids", "odd[0]"]
    safetensors.save({name: np.full(4, number) for number, name in enumerate(names)}, tmp_path)
    rename, ignore = {"old.a": "a", "b": "c", "c": "b", "absent": "d"}, ["*.position_ids", "odd[0]", "a"]
    for way, sliced in ((rename, "old.a"), (lambda name: rename[name], "a")):
        target = {"a": np.full(2, 9), "b": np.full(4, 9), "c": np.full(4, 9)}
        assert safetensors.load_into(tmp_path, target, {sliced: np.s_[:2]}, rename=way, ignore=ignore) == ([], [])
        assert [array[0] for array in target.values()] == [0, 2, 1]
    unmatched = safetensors.load_into(tmp_path, {"b": target["b"]}, strict=False, rename={"c": "z"}, ignore=["[box]*"])
    assert unmatched == (["b"], ["z"])


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"rename": {"a": "b"}}, ValueError, "both 'a' and 'b'"),
        ({"rename": {}.get}, TypeError, "None for 'a'"),
        ({"rename": "a"}, TypeError, "rename must"),
        ({"ignore": "*.bias"}, TypeError, "list of patterns"),
        ({"ignore": 3}, TypeError, "list of patterns"),
    ],
)
def test_a_bad_rename_or_ignore_loads_nothing(tmp_path, options, error, text):
    safetensors.save({"a": np.ones(1), "b": np.ones(1)}, tmp_path)
    with pytest.raises(error, match=text):
        safetensors.load_into(tmp_path, {"b": (target := np.zeros(1))}, **options)
    assert not target.any()


def test_iterate_can_follow_the_order_of_its_keys(tmp_path):
    safetensors.save({name: np.full(9, ord(name)) for name in "abcd"}, tmp_path, max_shard_bytes=150)
    found = safetensors.iterate(tmp_path, keys=list("dacb"), order="keys")
    assert [(name, chr(array[0])) for name, array in found] == [(name, name) for name in "dacb"]
    with pytest.raises(ValueError, match="order"):
        safetensors.iterate(tmp_path, order="keys")
