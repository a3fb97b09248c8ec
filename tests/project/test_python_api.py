"""The Python API and the command line may grow, and may not change. `make snapshots` adds what is new."""

import argparse
import importlib.util
import sys
from pathlib import Path

import pytest
from support import python_api

SNAPSHOT = Path(__file__).with_name("python_api.txt")
TORCH_SNAPSHOT = Path(__file__).with_name("python_api_torch.txt")

MODULE = """
import enum
class Error(ValueError): ...
class Mode(enum.Enum):
    FAST = 1
class _Base:
    def close(self): ...
class File(_Base):
    def __init__(self, path, mode="r"):
        self.path = path
    def __len__(self): ...
    def read(self, buf, offset=0, *, size=None): ...
def load(name, retry=False): ...
"""


def test_nothing_that_was_promised_has_changed() -> None:
    assert python_api.broken(SNAPSHOT.read_text().splitlines(), python_api.facts()) == []


@pytest.mark.torch
def test_nor_has_what_needs_torch(torch) -> None:
    assert python_api.broken(TORCH_SNAPSHOT.read_text().splitlines(), python_api.torch_facts()) == []


def broken_by(old: str, new: str, folder: Path, monkeypatch: pytest.MonkeyPatch) -> list[str]:
    facts = []
    assert MODULE.count(old) == 1
    for file, source in (("before.py", MODULE), ("after.py", MODULE.replace(old, new))):
        (folder / file).write_text(source)
        spec = importlib.util.spec_from_file_location("accelrt_sample", folder / file)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        facts.append(set(python_api.module_facts([module])))
    return python_api.broken(*facts)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("def load(name, retry=False): ...", "", "load("),
        ("def load(", "def open(", "load("),
        ("name, retry", "library, retry", "load("),
        ("retry=False", "retry=True", "load("),
        ("retry=False", "retry", "load("),
        ("name, retry", "name, /, retry", "load("),
        ("name, retry", "name, *, retry", "load("),
        ("buf, offset=0", "offset=0, buf=None", "File.read("),
        ("buf, offset=0", "buf, stream=None, offset=0", "File.read("),
        ("size=None", "size=None, stream", "File.read("),
        ('mode="r"', 'mode="w"', "File(path"),
        ("self.path = path", "self._path = path", "File.path"),
        ("File(_Base)", "File", "File.close("),
        ("__len__", "length", "__len__"),
        ("FAST = 1", "FAST = 2", "Mode.FAST"),
        ("Error(ValueError)", "Error(Exception)", "ValueError"),
    ],
)
def test_a_change_is_caught(old: str, new: str, named: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (promise,) = broken_by(old, new, tmp_path, monkeypatch)
    assert named in promise


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def load(", "def save(): ...\ndef load("),
        ("retry=False", "retry=False, timeout=None"),
        ("size=None", "stream=None, size=None"),
        ("buf, offset=0", "buf=None, offset=0"),
        ("class _Base:", "class _Root: ...\nclass _Base(_Root):"),
        ("FAST = 1", "FAST = 1\n    SAFE = 2"),
    ],
)
def test_growth_is_allowed(old: str, new: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    assert broken_by(old, new, tmp_path, monkeypatch) == []


def test_a_changed_flag_or_key_is_caught() -> None:
    def facts(flag: str, default: int, report: object) -> list[str]:
        parser = argparse.ArgumentParser()
        parser.add_argument(flag, default=default)
        return [*python_api.flag_facts(parser), *python_api.key_paths(report)]

    promised = facts("--size", 1, {"rows": [{"name": 0}]})
    assert python_api.broken(promised, facts("--size", 1, {"rows": [{"name": 0, "more": 0}]})) == []
    assert python_api.broken(promised, facts("--size", 1, {"rows": [{"label": 0}]})) == [".rows[].name"]
    for flag, default in (("--bytes", 1), ("--size", 2)):
        current = facts(flag, default, {"rows": [{"name": 0}]})
        assert python_api.broken(promised, current) == ["`accelrt` --size defaults to 1"]


if __name__ == "__main__":
    snapshot, current = (
        (TORCH_SNAPSHOT, python_api.torch_facts()) if "--torch" in sys.argv else (SNAPSHOT, python_api.facts())
    )
    snapshot.touch()
    promised = snapshot.read_text().splitlines()
    # A signature that has grown replaces its old line. A broken promise stays, so that the test goes on failing.
    snapshot.write_text("".join(f"{line}\n" for line in sorted({*python_api.broken(promised, current), *current})))
