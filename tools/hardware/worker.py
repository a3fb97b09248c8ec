"""A pytest plugin. Several processes share one list of tests, and each runs those that it claims first.

A test's record is a file that exists from its claim on, so one that never gets an outcome has ended its process.
A process also stops after a failure, since an error on a device can spoil the context for every later test.
"""

import hashlib
import json
import os
import signal
import time
from pathlib import Path

import pytest

_SECONDS_TO_EXIT = 30
_NOTES = ("answer", "figures")  # the user properties that go into the report


class Worker:
    def __init__(self, records: Path, name: str) -> None:
        self.records, self.name = records, name
        self.reports: list[pytest.TestReport] = []

    def _claim(self, test: str) -> Path | None:
        path = self.records / f"{hashlib.sha256(test.encode()).hexdigest()}.test"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return None
        self._write(path, test=test)
        return path

    def _write(self, path: Path, **record: object) -> None:
        (draft := self.records / f"{self.name}.draft").write_text(json.dumps({"worker": self.name, **record}))
        draft.replace(path)

    def _run(self, item: pytest.Item, path: Path) -> bool:
        self.reports.clear()
        began, process = time.monotonic(), os.getpid()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        if os.getpid() != process:  # a test's forked child failed before it could exit
            os._exit(1)
        outcome, text = "passed", ""
        if failed := [report for report in self.reports if report.failed]:
            captured = [f"-- {title}\n{content}" for title, content in self.reports[-1].sections]
            outcome, text = "failed", "\n".join([*(report.longreprtext for report in failed), *captured])
        elif skipped := [report.longrepr for report in self.reports if report.skipped]:
            outcome, text = "skipped", skipped[0][2] if isinstance(skipped[0], tuple) else "an expected failure"
        notes = {kind: [value for name, value in item.user_properties if name == kind] for kind in _NOTES}
        seconds = time.monotonic() - began
        self._write(path, test=item.nodeid, outcome=outcome, text=text, seconds=seconds, **notes)
        return not failed

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and (path := self._claim(report.nodeid)):
            self._write(path, test=report.nodeid, outcome=report.outcome, text=report.longreprtext)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._write(self.records / "collected", tests=[item.nodeid for item in session.items])
        for item in session.items:
            if (path := self._claim(item.nodeid)) and not self._run(item, path):
                break
        return True

    def pytest_unconfigure(self) -> None:
        signal.alarm(_SECONDS_TO_EXIT)  # a hang at exit would otherwise use up the whole part's time


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--records", type=Path, help="the folder that the workers share")
    parser.addoption("--worker", help="this process's name in the records")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Worker(config.getoption("--records"), config.getoption("--worker")))
