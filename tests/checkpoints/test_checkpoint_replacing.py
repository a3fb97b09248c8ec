"""A save replaces the checkpoint that its folder loads, and nothing else."""

import json
import os
import random
import shutil
import stat
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import save_file
from support.queues import names_in
from support.system_calls import killed, pose_as

from accelrt import FormatError, cufile, safetensors
from accelrt.safetensors import numpy as drop_in

FILE, INDEX = "model.safetensors", "model.safetensors.index.json"
LAYOUTS = [None, 8, 16]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def version(value):
    return {name: np.full(1, value) for name in "abcd"}


def save(value, limit, path="."):
    safetensors.save(version(value), path, None, limit, sync=False)


def version_in(path):
    tensors = safetensors.load(path)
    (value,) = {tensor[0] for tensor in tensors.values()}
    assert len(tensors) == 4
    return value


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("limit", LAYOUTS)
@pytest.mark.parametrize("index", ["base.safetensors.index.json", "model.safetensors.index.fp16.json", "base.json"])
def test_the_shards_of_another_index_stay(index, limit):
    save(1, 8), os.rename(INDEX, index)
    theirs = contents()
    for value in (2, 3, 4):
        save(value, limit)
        assert (version_in(index), version_in(".")) == (1, value) and contents().items() >= theirs.items()
    assert len(os.listdir()) == len(theirs) + {None: 1, 8: 5, 16: 3}[limit]


@pytest.mark.parametrize("how", ["copy", "link", "damaged", "linked shards"])
def test_shards_that_another_index_may_need_stay(how):
    save(1, 8)
    shards, text, other = names_in(".")[:4], Path(INDEX).read_text(), Path("base.safetensors.index.json")
    other.write_text(text.replace("model-", "base-") if how == "linked shards" else text)
    for shard in shards if how == "linked shards" else ():
        os.symlink(shard, shard.replace("model", "base"))
    if how in ("link", "damaged"):
        os.remove(INDEX)
        os.symlink(other, INDEX) if how == "link" else other.write_text(text + ",")
    save(2, 8)
    assert (version_in(shards), version_in(".")) == (1, 2)


@pytest.mark.parametrize("limit", LAYOUTS)
def test_the_old_shards_go_whatever_they_are_called(limit):
    os.mkdir("shared")
    files = {"a": "model.safetensors-1.safetensors", "b": "shared/b.safetensors"}
    for name, file in files.items():
        save_file({name: np.ones(1)}, file)
    Path(INDEX).write_text(json.dumps({"weight_map": files}))
    save(2, limit)
    assert version_in(".") == 2 and [os.path.exists(file) for file in files.values()] == [False, True]


@pytest.mark.parametrize("limit", LAYOUTS[:2])
@pytest.mark.parametrize("named", ["other.safetensors", FILE, INDEX, 'other.safetensors",'])
def test_what_is_saved_is_what_loads_or_the_save_is_refused(named, limit):
    save(1, None), save(1, None, "other.safetensors")
    Path("config.json").write_text(f'{{"transformers_weights": "{named}' + ("}" if "," in named else '"}'))
    if named == (INDEX if limit else FILE):
        save(2, limit)
        assert version_in(".") == 2
        return
    before = contents()
    with pytest.raises(FormatError if "," in named else ValueError, match="config.json.*transformers_weights"):
        save(2, limit)
    assert contents() == before


def test_paths_that_would_not_load_again_are_refused():
    save(1, None, "models--a--b/snapshots/c/"), save(1, 8, "d"), save(1, None, "e/")
    Path("e/base.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": FILE}}))
    before = contents()
    for path, limit, cause in [
        (f"d/{FILE}", 8, "is a folder: pass d"),
        (f"d/{INDEX}", None, "loaded as an index"),
        ("models--a--b", None, "hub's cache"),
        ("e", 8, "base.safetensors.index.json needs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            save(2, limit, path)
    assert contents() == before


def test_a_folder_that_is_named_as_a_file_loads():
    save(1, 8, "d/weights.safetensors")
    assert version_in("d") == version_in("d/weights.safetensors") == 1


@pytest.mark.parametrize("old", LAYOUTS)
@pytest.mark.parametrize("new", LAYOUTS)
def test_a_private_checkpoint_stays_private(old, new):
    save(1, old)
    for name in os.listdir():
        os.chmod(name, 0o640)
    os.chmod(names_in(".")[0], 0o600)
    save(2, new)
    assert {mode(name) for name in os.listdir() if name != INDEX} == {0o600}
    assert not any(mode(name) & ~0o640 for name in os.listdir())


def save_with_no_hard_links():
    pose_as("no_tmpfile", "no_links")
    for value in range(4):
        save(value, 8)
        assert version_in(".") == value and len(os.listdir()) == 5 and (".new-" in names_in(".")[0]) == value % 2


def test_a_file_system_with_no_hard_links(run_with_faults):
    run_with_faults(save_with_no_hard_links)


def make_room_first(path, limit):
    save(1, 8)
    step = 0
    while sum(".new-" in name for name in os.listdir()) < 3:
        killed(step := step + 3, partial(save, 2, 8))
    write, seen = safetensors._writer.Contents.write, []
    safetensors._writer.Contents.write = lambda *given: seen.append(os.listdir()) or write(*given)
    save(3, limit, path)
    assert len([name for name in seen[0] if name[0] != "."]) == 5 and not [n for n in os.listdir() if n[0] == "."]


@pytest.mark.parametrize(("path", "limit"), [(".", 8), (".", None), ("other.safetensors", None)])
def test_a_dead_savers_shards_go_before_anything_is_written(run_with_faults, path, limit):
    run_with_faults(make_room_first, path, limit)


def match_a_model(seed, *lacks):
    """The model is the versions that the folder may load, the most that its files may allow, and others' files."""
    pose_as(*lacks)
    draw = random.Random(seed)
    versions, most, others = {0}, 0o666, {}
    save(0, draw.choice(LAYOUTS))

    def weights():
        return {info.file for info in safetensors.inspect(".").values()}

    for value in range(1, 80):
        action = draw.choice(["save", "save", "file", "path", "kill", "kill", "chmod", "other", "adopt"])
        write = {
            "file": partial(save, value, None, FILE),
            "path": lambda: cufile.default_queue().write([(FILE, drop_in.save(version(value)), 0)]).result(),  # noqa: B023
        }.get(action, partial(save, value, draw.choice(LAYOUTS)))
        if action == "kill":
            versions = {*versions, value} if killed(draw.randrange(1, 200), write)[0] else {value}
        elif action == "chmod":
            most = draw.choice([0o600, 0o640, 0o664])
            for path in weights():
                path.chmod(most)
        elif action == "other":
            name = draw.choice(["config.json", "vae.safetensors", "model.fp16-00001-of-00002.safetensors", ".hidden"])
            Path(name).write_text(f'{{"value": {value}}}')
            others[Path(name)] = Path(name).read_bytes()
        elif action == "adopt" and not os.path.exists(FILE):
            shutil.copy(INDEX, name := f"v{value}.safetensors.index.json")
            others |= {path: path.read_bytes() for path in (Path(name), *weights())}
        elif action != "adopt":
            most = most if action == "save" or os.path.exists(FILE) else 0o666  # a new name replaces nothing
            write()
            versions = {value}
        assert version_in(".") in versions and contents().items() >= others.items(), (value, action)
        versions = {version_in(".")}
        assert not any(mode(path) & ~most for path in weights()), (value, action)
        if action == "save":
            assert set(contents()) - {Path(INDEX)} == {*others, *weights()}, value


@pytest.mark.parametrize(("seed", "lacks"), [(0, ()), (1, ()), (2, ("no_tmpfile", "no_links"))])
def test_saves_writes_kills_and_other_tools_match_a_model(run_with_faults, seed, lacks):
    run_with_faults(match_a_model, seed, *lacks)


@pytest.mark.parametrize("old", ["shards", "diffusion_pytorch_model.safetensors"])
def test_what_outranks_a_private_checkpoint_is_private(tmp_path, old):
    tensors = {"a": np.ones(4), "b": np.ones(4)}
    safetensors.save(tensors, *((tmp_path, None, 32) if old == "shards" else (tmp_path / old,)))
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    safetensors.save(tensors, tmp_path / "model.safetensors" if old == "shards" else tmp_path)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_read_only_shards_are_not_removed(tmp_path, monkeypatch):
    safetensors.save({"a": np.ones(4), "b": np.ones(4)}, tmp_path, max_shard_bytes=32)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root may write anything
    with pytest.raises(PermissionError, match="read-only"):
        safetensors.save({"c": np.ones(4)}, tmp_path)
    assert list(safetensors.load(tmp_path)) == ["a", "b"]
