"""The runner of `make hardware`. CI rehearses the whole of it; these are its ways of failing."""

import json
import platform
import sys
import time
import zipfile
from pathlib import Path

import pytest
from support import ROOT, compile_library, run

from tools.hardware import pack, tree, wheels
from tools.hardware.report import Outcome, Report
from tools.hardware.suite import run_suite
from tools.hardware.workspace import Workspace

pytestmark = pytest.mark.simulator

TROUBLE = """
import os, time
import pytest

spoiled = []

def test_crash(): os.abort()
def test_hang(): time.sleep(1000)
def test_failure(): spoiled.append(1); assert 1 + 1 == 3
def test_skip(): pytest.skip("not today")
def test_after_them(record_property):
    record_property("figures", ("an H100", "| a launch | 12 ns | |")), record_property("answer", ("Why?", "So."))
    assert not spoiled
"""


@pytest.fixture
def workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Workspace:
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    return Workspace(tmp_path / "workspace")


def run_tests(workspace: Workspace, source: str, jobs: int = 1) -> Outcome:
    (workspace.tree / "test_it.py").write_text(source)
    return run_suite(workspace, [], jobs=jobs, seconds_each=3, deadline=time.monotonic() + 100)


@pytest.mark.parametrize("jobs", [1, 2])
def test_it_goes_on_past_a_crash_a_hang_and_a_failure(workspace: Workspace, tmp_path: Path, jobs: int) -> None:
    (workspace.tree / "test_broken.py").write_text("import a_module_that_is_absent")
    outcome = run_tests(workspace, TROUBLE, jobs)
    assert set(outcome.summary.split(", ")) == {"1 passed", "2 failed", "2 crashed or hung", "1 skipped"}
    evidence = {name.removeprefix("test_it.py::"): text for name, text in outcome.failures.items()}
    assert set(evidence) == {"test_crash", "test_hang", "test_failure", "test_broken.py"}
    assert "Aborted" in evidence["test_crash"] and "in test_crash" in evidence["test_crash"]
    assert "Timeout" in evidence["test_hang"] and "in test_hang" in evidence["test_hang"]

    report = Report(tmp_path / "report.txt", "A title", ["tests", "benchmarks"])
    report.add("tests", outcome)
    notes = "## On an H100\n\n| Work | Times | Result |\n|---|---|---|\n| a launch | 12 ns | |\n", "Q: Why?\nA: So."
    for expected in ("tests      FAILED", "benchmarks NOT RUN", *notes, "not today", "(1 + 1) == 3", "is_absent"):
        assert expected in report.path.read_text()
    assert not report.passed


def test_a_command_is_stopped_at_its_deadline(workspace: Workspace) -> None:
    assert workspace.run("sleep", 1000, deadline=time.monotonic() + 0.1).status is None


def test_a_run_that_is_stopped_names_what_was_not_run(workspace: Workspace, monkeypatch: pytest.MonkeyPatch) -> None:
    source = "import os, time\ndef test_slow(): os.mkdir('begun'); time.sleep(1000)\ndef test_next(): pass"
    monkeypatch.setattr(workspace, "has_time", lambda deadline: not (workspace.tree / "begun").exists())
    failures = run_tests(workspace, source).failures
    assert "was stopped" in failures["test_it.py::test_slow"]
    assert failures["1 tests were not run"] == "test_it.py::test_next"


@pytest.mark.parametrize(
    ("source", "failure"),
    [
        ("import os; os.abort()", "Aborted, outside any test"),
        ("import atexit, os; atexit.register(os.abort)\ndef test_it(): pass", "Aborted, outside any test"),
        ("import pytest\ndef test_it(): pytest.skip()", "no test passed"),
    ],
)
def test_a_failure_that_belongs_to_no_test(workspace: Workspace, source: str, failure: str) -> None:
    (name,) = run_tests(workspace, source).failures
    assert name.endswith(failure)


def test_with_no_gpu_it_says_so_and_builds_nothing(tmp_path: Path) -> None:
    manifest = {"python": "{}.{}".format(*sys.version_info), "machine": platform.machine(), "commit": "abc"}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    compile_library("int cuInit(int flags) { return 100; }", tmp_path / "libcuda.so.1")
    command = [sys.executable, "-m", "tools.hardware.run", "--pack", tmp_path, "--report", tmp_path / "report.txt"]
    output = run(command, env={"LD_LIBRARY_PATH": tmp_path}, status=1).stdout
    assert "there is no GPU" in output and "build      NOT RUN" in output
    assert "status 100" in (tmp_path / "report.txt").read_text()


def test_packing_refuses_too_much_and_replaces_only_a_pack(tmp_path: Path) -> None:
    staged, target = tmp_path / "staged", tmp_path / "pack"
    staged.mkdir()
    (staged / "manifest.json").write_text("{}")
    assert pack.install(staged, target) == 2 + sum((ROOT / path).stat().st_size for path in tree.sources())
    with pytest.raises(SystemExit, match="is not a pack"):
        pack.install(staged, tmp_path)
    with (staged / "large").open("wb") as file:
        file.truncate(pack.LIMIT - 100)
    with pytest.raises(SystemExit, match="must stay under 64 MiB"):
        pack.install(staged, target)
    assert [path.name for path in target.iterdir()] == ["manifest.json"]


def test_a_wheel_is_taken_only_where_the_machine_has_nothing_that_will_do(tmp_path: Path) -> None:
    needs = {"pytest": [], "pluggy": [], "absent": ["pluggy", "helper", "other; extra == 'all'"], "helper": []}
    for name, requirements in (needs | {"peer": ["helper", "cupy-for-nobody"]}).items():
        with zipfile.ZipFile(tmp_path / f"{name}-999-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}-999.dist-info/METADATA", "".join(f"Requires-Dist: {r}\n" for r in requirements))

    def chosen(*requirements):
        choice = wheels.choose(tmp_path, list(requirements))
        return [wheel.name.partition("-")[0] for wheel in choice.wheels], choice.unmet

    assert chosen("pytest>=9", "absent") == (["absent", "helper"], {})
    assert chosen("pytest>=999", "peer") == (["pytest"], {"peer": "cupy-for-nobody"})
