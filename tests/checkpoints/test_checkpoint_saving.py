import json
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support import filled, run_python, strided

from accelrt import cuda, safetensors
from accelrt.safetensors import numpy as ours

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", ">i4", ml_dtypes.bfloat16]


@pytest.fixture
def theirs():
    return pytest.importorskip("safetensors.numpy")


def version(value, count=4):
    return {f"t{number}": np.full(1000, float(value)) for number in range(count)}


@pytest.mark.parametrize("metadata", [None, {}, {'a "b"\n': "\x01 ü 🙂 \\"}])
def test_the_bytes_are_the_packages(tmp_path, random, theirs, metadata):
    tensors = {f"é{dtype}": random.integers(2, size=(3, 5)).astype(dtype) for dtype in DTYPES}
    tensors |= {"": np.zeros((0, 2)), "scalar": np.array(3.0), "🙂": np.ones(1), "\uffff": np.ones(1)}
    safetensors.save(tensors, tmp_path / "file", metadata)
    assert (tmp_path / "file").read_bytes() == ours.save(tensors, metadata) == theirs.save(tensors, metadata)


@pytest.mark.parametrize("device", [None, 0])
def test_any_strides(tmp_path, random, monkeypatch, device):
    monkeypatch.setattr("accelrt.safetensors._writer._PIECE_BYTES", 200)
    monkeypatch.setattr("accelrt.safetensors._writer._GROUP_BYTES", 333)
    views = [np.s_[...], np.s_[:, 1:3], np.s_[::-1, :, ::-3], np.s_[1, 2, 3, ...], np.s_[:0]]
    views = [lambda x, index=index: x[index] for index in views]
    views += [lambda x: x.transpose(2, 0, 1), lambda x: np.broadcast_to(x[:, :1], (2, 3, 5, 10))]
    array = cuda.to_device(host := random.random((3, 4, 10)))
    tensors = {str(n): view(host) if device is None else strided(array, view) for n, view in enumerate(views)}
    safetensors.save(tensors, tmp_path / "file")
    np.testing.assert_equal(safetensors.load(tmp_path / "file"), {str(n): view(host) for n, view in enumerate(views)})


def test_a_strided_array_is_packed_a_piece_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("accelrt.safetensors._writer._PIECE_BYTES", 1 << 18)
    monkeypatch.setattr("accelrt.safetensors._writer._GROUP_BYTES", 1 << 19)
    tensors = {"x": np.ones((1024, 1024)).T}
    tracemalloc.start()
    safetensors.save(tensors, tmp_path / "file")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 << 20


def test_save_waits_for_a_stream(tmp_path, stream):
    (array := filled(1000, 0)).fill_async(1, stream)
    safetensors.save({"x": array}, tmp_path / "file")
    assert safetensors.load(tmp_path / "file")["x"].all()


@pytest.mark.parametrize(
    ("tensors", "options", "error", "cause"),
    [
        ([np.ones(1)], {}, TypeError, "must map names"),
        ({1: np.ones(1)}, {}, TypeError, "name must be a string"),
        ({"__metadata__": np.ones(1)}, {}, ValueError, "reserves"),
        ({"\ud800": np.ones(1)}, {}, ValueError, "surrogate"),
        ({"x": np.ones(1, "c16")}, {}, TypeError, "'x'.*complex128"),
        ({"x": np.array(["text"])}, {}, TypeError, "'x'.*cannot hold"),
        ({"x": 1.0}, {}, TypeError, "'x' must be an array"),
        ({}, {"metadata": {"step": 1}}, TypeError, "'step': 1"),
        ({}, {"max_shard_bytes": 0}, ValueError, "max_shard_bytes"),
        ({}, {"max_shard_bytes": "5GB"}, TypeError, "max_shard_bytes"),
    ],
)
def test_bad_input_makes_nothing(tmp_path, tensors, options, error, cause):
    for sharding in ({}, {"max_shard_bytes": 8}):
        with pytest.raises(error, match=cause):
            safetensors.save(tensors, tmp_path / "new", **(sharding | options))
    assert not os.listdir(tmp_path)


def test_shards_and_their_index(tmp_path, theirs):
    tensors = {"c": np.ones(2), "b": np.ones(1), "large": np.ones(9), "a": np.ones(1)}
    safetensors.save(tensors, folder := tmp_path / "new/folder", max_shard_bytes=24)
    shards = [f"model-0000{number}-of-00003.safetensors" for number in (1, 1, 2, 3)]
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    assert index == {"metadata": {"total_size": 104}, "weight_map": dict(zip(tensors, shards, strict=True))}
    np.testing.assert_equal(
        {name: theirs.load_file(folder / s)[name] for name, s in index["weight_map"].items()}, tensors
    )


def test_a_folder_that_is_saved_again_keeps_only_the_new(tmp_path):
    others = ["config.json", "model.fp16-00001-of-00002.safetensors", "model-00001-of-00002.fp16.safetensors"]
    for name in others:
        (tmp_path / name).write_text("{}")
    for value, count in enumerate([4, 4, 2, None, 1, 4]):
        safetensors.save(version(value), tmp_path, max_shard_bytes=count and 32000 // count)
        shards = [f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count or 0)]
        main = "model.safetensors.index.json" if count else "model.safetensors"
        assert sorted(os.listdir(tmp_path)) == sorted([*others, *shards, main])
        np.testing.assert_equal(safetensors.load(tmp_path), version(value))


def test_a_link_is_replaced_and_its_blob_is_kept(tmp_path):
    (tmp_path / "blob").write_text("shared"), (tmp_path / "file").symlink_to("blob")
    safetensors.save(version(1), tmp_path / "file")
    assert (tmp_path / "blob").read_text() == "shared" and len(safetensors.load(tmp_path / "file")) == 4


def test_saves_into_one_folder_do_not_mix(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda value: safetensors.save(version(value), tmp_path, None, 8000, sync=False), range(12)))
    assert len({tensor[0] for tensor in safetensors.load(tmp_path).values()}) == 1 and len(os.listdir(tmp_path)) == 5


def test_a_full_disk_leaves_the_old_checkpoint_and_nothing_else(tmp_path):
    code = """
        import resource
        from test_checkpoint_saving import version
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        for path, limit in [("file", None), ("folder", 16000)]:
            safetensors.save(version(1), path, None, limit)
            before = list(os.walk("."))
            error = pytest.raises(OSError, safetensors.save, {"a": np.ones(9), "b": np.ones(9999)}, path, None, limit)
            np.testing.assert_equal(safetensors.load(path), version(1))
            print(error.value.filename.startswith(path), before == list(os.walk(".")))
    """
    assert run_python(code, devices=False, cwd=tmp_path).stdout == "True True\n" * 2
