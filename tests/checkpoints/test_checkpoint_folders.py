"""Folders as transformers, diffusers and the hub's cache leave them, and files that change or are extreme."""

import json
import os
import sys

import numpy as np
import pytest
from support import run_python, safetensors_content, sanitized, save_file

from accelrt import FormatError, safetensors

UNET = "diffusion_pytorch_model"


def lay_out(folder, *names):
    """Each file has one tensor, named as the file. An index names the shards that follow it."""
    folder.mkdir(parents=True, exist_ok=True)
    for position, name in enumerate(names):
        if name.endswith(".safetensors"):
            save_file({name: np.ones(1)}, folder / name)
        else:
            shards = [shard for shard in names[position + 1 : position + 3] if "-of-" in shard]
            (folder / name).write_text(json.dumps({"weight_map": {shard: shard for shard in shards}}))
    return folder


def sharded(index, pattern):
    return [index, *(pattern.format(f"-0000{number}-of-00002") + ".safetensors" for number in (1, 2))]


MODEL = sharded("model.safetensors.index.json", "model{}")
MODEL_FP16 = sharded("model.safetensors.index.fp16.json", "model.fp16{}")
DIFFUSION = sharded(f"{UNET}.safetensors.index.json", UNET + "{}")
DIFFUSION_FP16 = sharded(f"{UNET}.safetensors.index.fp16.json", UNET + ".fp16{}")
LEGACY_FP16 = sharded(f"{UNET}.safetensors.fp16.index.json", UNET + "{}.fp16")


@pytest.mark.parametrize(
    ("names", "variant", "loaded"),
    [
        (["model.safetensors", *MODEL], None, ["model.safetensors"]),
        ([f"{UNET}.safetensors", *DIFFUSION], None, DIFFUSION[1:]),
        (["consolidated.safetensors", "model-00001-of-00005.safetensors", *MODEL], None, MODEL[1:]),
        ([*MODEL, *MODEL_FP16], None, MODEL[1:]),
        ([*MODEL, *MODEL_FP16], "fp16", MODEL_FP16[1:]),
        ([*DIFFUSION, *DIFFUSION_FP16], "fp16", DIFFUSION_FP16[1:]),
        ([*DIFFUSION, *LEGACY_FP16], "fp16", LEGACY_FP16[1:]),
        (DIFFUSION_FP16, None, DIFFUSION_FP16[1:]),
        ([f"{UNET}.safetensors", f"{UNET}.fp16.safetensors"], None, [f"{UNET}.safetensors"]),
        ([f"{UNET}.safetensors", f"{UNET}.fp16.safetensors"], "fp16", [f"{UNET}.fp16.safetensors"]),
        (["vae.safetensors", "vae.fp16.safetensors"], None, ["vae.safetensors"]),
        (["vae.safetensors", "vae.fp16.safetensors"], "fp16", ["vae.fp16.safetensors"]),
        (["vae.safetensors", *sharded("vae.safetensors.index.fp16.json", "vae.fp16{}")], None, ["vae.safetensors"]),
        (["llama-3.1.safetensors", "._llama-3.1.safetensors"], None, ["llama-3.1.safetensors"]),
        (["model-00001-of-00001.safetensors"], None, ["model-00001-of-00001.safetensors"]),
    ],
)
def test_a_folder_loads_what_its_tool_would(tmp_path, names, variant, loaded):
    assert list(safetensors.load(lay_out(tmp_path, *names), variant=variant)) == loaded


@pytest.mark.parametrize(
    ("names", "variant", "error", "cause"),
    [
        (["model-00001-of-00003.safetensors"], None, FileNotFoundError, "index.*00002-of-00003.*00003-of-00003"),
        (MODEL[1:], None, FileNotFoundError, "lacks their index"),
        (MODEL_FP16[1:2], "fp16", FileNotFoundError, "model.fp16-00002-of-00002"),
        (MODEL, "fp16", FileNotFoundError, "variant 'fp16'.*model.safetensors.index.json"),
        (["a.safetensors", "b.safetensors"], None, ValueError, "a.safetensors, b.safetensors"),
        (["model_index.json"], None, FileNotFoundError, "diffusers pipeline"),
        (["pytorch_model.bin"], None, FileNotFoundError, "pytorch_model.bin"),
        ([], None, FileNotFoundError, "no safetensors file"),
    ],
)
def test_a_folder_says_what_it_lacks(tmp_path, names, variant, error, cause):
    with pytest.raises(error, match=cause):
        safetensors.load(lay_out(tmp_path, *names), variant=variant)


def test_every_missing_shard_is_named(tmp_path):
    lay_out(tmp_path, *MODEL)
    for name in MODEL[1:]:
        (tmp_path / name).unlink()
    (tmp_path / MODEL[1]).symlink_to("an unfinished download")
    with pytest.raises(FileNotFoundError, match=f"{MODEL[1]}, {MODEL[2]}"):
        safetensors.inspect(tmp_path)


def test_the_configuration_may_name_the_weights(tmp_path):
    lay_out(tmp_path, "model.safetensors", "other.safetensors")
    for text, loaded in [('{"x": NaN, "transformers_weights": "other.safetensors"}', "other"), ("{", "model")]:
        (tmp_path / "config.json").write_text(text)
        assert list(safetensors.load(tmp_path)) == [f"{loaded}.safetensors"]


def test_a_models_folder_in_the_hubs_cache(tmp_path):
    model = tmp_path / "models--someone--name"
    lay_out(model / "snapshots/abc", "old.safetensors"), lay_out(model / "snapshots/def", "new.safetensors")
    with pytest.raises(ValueError, match="abc, def"):
        safetensors.load(model)
    (model / "refs").mkdir(), (model / "refs/main").write_text("def")
    assert list(safetensors.load(model)) == ["new.safetensors"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_as_editors_save_it(tmp_path, encoding):
    save_file({"é": np.ones(1)}, tmp_path / "mödel.safetensors")
    index = json.dumps({"weight_map": {"é": "mödel.safetensors"}}, ensure_ascii=False, indent="\t")
    (tmp_path / MODEL[0]).write_text(index, encoding, newline="\r\n")
    assert list(safetensors.load(tmp_path)) == ["é"]


def test_a_list_of_files(tmp_path, open_descriptors):
    names = [f"{number}.safetensors" for number in range(100)]
    paths, most, before = [lay_out(tmp_path, name) / name for name in names], [], open_descriptors()
    assert list(safetensors.load(iter(paths), progress=lambda *_: most.append(open_descriptors()))) == names
    assert max(most) - before < 40
    save_file({names[0]: np.ones(1)}, tmp_path / "again")
    for path, variant, cause in [([paths[0], tmp_path / "again"], None, "also in"), ([], None, "empty")]:
        with pytest.raises(ValueError, match=cause):
            safetensors.load(path, variant=variant)
    with pytest.raises(ValueError, match="is a file"):
        safetensors.load(paths[0], variant="fp16")


@pytest.mark.parametrize("count", [1, 20])
def test_a_file_that_is_replaced_during_a_load(tmp_path, count):
    paths = [tmp_path / f"{number}.safetensors" for number in range(count)]
    for path in paths:
        save_file({path.stem: np.arange(9.0)}, path)
    save_file({"a longer name": np.ones(3), paths[-1].stem: np.zeros(9)}, tmp_path / "new")

    def load():
        return safetensors.load(paths, progress=lambda done, _: done or os.replace(tmp_path / "new", paths[-1]))

    if count == 1:
        np.testing.assert_equal(load(), {"0": np.arange(9.0)})
    else:  # too many to hold open
        with pytest.raises(FormatError, match="replaced"):
            load()


@pytest.mark.parametrize("new", [{"a": np.zeros(9)}, {"b": np.zeros(99)}, {}])
def test_a_file_that_is_rewritten_during_a_load(tmp_path, new):
    save_file({"a": np.arange(9.0)}, path := tmp_path / "file")
    os.utime(path, (1, 1))
    with pytest.raises(FormatError, match="during the load"):
        safetensors.load(path, progress=lambda done, _: done or save_file(new, path))


def test_a_folder_that_is_saved_again_between_two_headers(tmp_path, monkeypatch):
    safetensors.save({"a": np.zeros(1), "b": np.zeros(1)}, tmp_path, max_shard_bytes=8)
    read_header = safetensors._shard.Shard.read_header

    def read_and_save(shard):
        safetensors.save({"a": np.ones(1), "b": np.ones(1)}, tmp_path, max_shard_bytes=8)
        return read_header(shard)

    monkeypatch.setattr(safetensors._shard.Shard, "read_header", read_and_save)
    with pytest.raises(FormatError, match="replaced during the load"):
        safetensors.load(tmp_path)


def test_deep_json_on_a_small_stack(tmp_path):
    entry = b'{"x":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"more":%s}}'
    for number, deep in enumerate([b"[" * 100_000, b'{"a":' * 100_000]):
        (tmp_path / f"{number}.safetensors").write_bytes(safetensors_content(entry % deep))
        (tmp_path / f"{number}.json").write_bytes(b'{"metadata":' + deep)
    code = """
        def load_all():
            for name in os.listdir():
                print(pytest.raises(accelrt.FormatError, safetensors.load, name).match("nested past the limit"))
        threading.stack_size(int(sys.argv[1]))
        threading.Thread(target=load_all).start()
    """
    stack = 1 << 20 if sanitized else 128 << 10 if sys.version_info >= (3, 14) else 64 << 10
    assert run_python(code, stack, devices=False, cwd=tmp_path).stdout == "True\n" * 4


@pytest.mark.skipif(sanitized, reason="a sanitizer needs more address space than the cap")
def test_vast_json_costs_little_more_than_its_size(tmp_path):
    lists = b"[" + b"[]," * 3_000_000 + b"[]]"
    (tmp_path / "0").write_bytes(safetensors_content(lists))
    (tmp_path / "1").write_bytes(safetensors_content(b'{"x":%s}' % lists))
    (tmp_path / "2").write_bytes(safetensors_content(b'{"__metadata__":{"x":%s}}' % lists))
    (tmp_path / "3.json").write_bytes(b'{"weight_map":%s}' % lists)
    code = """
        from support import cap_memory
        cap_memory(80 << 20)
        causes = {"0": "not a JSON object", "1": "unknown dtype", "2": "map from text", "3.json": "weight_map"}
        for name, cause in causes.items():
            print(pytest.raises(accelrt.FormatError, safetensors.load, name).match(cause))
    """
    assert run_python(code, devices=False, cwd=tmp_path).stdout == "True\n" * 4


@pytest.mark.parametrize(
    "text",
    [
        b'{"transformers_weights": "other.safetensors",}',
        b"{'transformers_weights': 'absent.safetensors'}",
        b'{"name": "caf\xe9", "transformers_weights": "other.safetensors"}',
        '// mine\n{"transformers_weights": "other.safetensors"}'.encode("utf-16"),
        b'{"transformers_weights": "oth',
        b"version https://git-lfs.github.com/spec/v1",
    ],
)
def test_a_damaged_configuration_that_might_choose_the_weights(tmp_path, text):
    (lay_out(tmp_path, "model.safetensors", "other.safetensors") / "config.json").write_bytes(text)
    with pytest.raises(FormatError, match="config.json"):
        safetensors.load(tmp_path)
    assert list(safetensors.load(tmp_path / "other.safetensors")) == ["other.safetensors"]


@pytest.mark.parametrize("text", ['{"transformers_weights": "model.safetensors",}', "version https://git-lfs", ""])
def test_a_damaged_configuration_that_can_choose_nothing_else(tmp_path, text):
    (lay_out(tmp_path, "model.safetensors") / "config.json").write_text(text)
    assert list(safetensors.load(tmp_path)) == ["model.safetensors"]


def test_a_tensor_that_the_index_lacks_is_named(tmp_path):
    save_file({MODEL[2]: np.ones(1), "mtp.weight": np.ones(1)}, lay_out(tmp_path, *MODEL) / MODEL[2])
    with pytest.warns(UserWarning, match=f"does not list 'mtp.weight' in {MODEL[2]}"):
        assert list(safetensors.load(tmp_path)) == MODEL[1:]


def test_an_empty_path_is_not_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path, *MODEL))
    for call in (safetensors.load, lambda path: safetensors.save({}, path), lambda p: safetensors.save({}, p, None, 8)):
        with pytest.raises(ValueError, match="empty"):
            call("")
    assert list(safetensors.load(".")) == MODEL[1:]


def test_a_load_that_a_save_overtakes_starts_again(tmp_path, monkeypatch):
    safetensors.save({"a": np.zeros(1), "b": np.zeros(1)}, tmp_path, max_shard_bytes=8)
    read_header = safetensors._shard.Shard.read_header

    def read_and_save(shard):
        monkeypatch.undo()
        safetensors.save({"a": np.ones(1), "b": np.ones(1)}, tmp_path)
        return read_header(shard)

    monkeypatch.setattr(safetensors._shard.Shard, "read_header", read_and_save)
    np.testing.assert_equal(safetensors.load(tmp_path), {"a": [1], "b": [1]})
