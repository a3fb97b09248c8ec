"""Run pytest in several processes, and go on past a test that fails, crashes or hangs."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tools.hardware.report import Outcome
from tools.hardware.workspace import Ending, Workspace

Record = dict[str, Any]
_SLOWEST_SHOWN = 8


def _read(folder: Path) -> list[Record]:
    texts = (path.read_text() for path in folder.glob("*.test"))
    return sorted((json.loads(text) for text in texts if text), key=lambda record: record["test"])


def _unclaimed(folder: Path, records: list[Record]) -> list[str]:
    listing = folder / "collected"
    collected = json.loads(listing.read_text())["tests"] if listing.exists() else []
    return sorted(set(collected) - {record["test"] for record in records})


def _figures(records: list[Record]) -> Iterator[str]:
    """A table for docs/performance.md, as it is."""
    if figures := [each for record in records for each in record.get("figures", ())]:
        yield f"## On {figures[0][0]}\n\n| Work | Times | Result |\n|---|---|---|"
        yield from (row for _, row in figures)
        yield ""


def _details(records: list[Record]) -> Iterator[str]:
    yield from _figures(records)
    for question, found in (each for record in records for each in record.get("answer", ())):
        yield f"Q: {question}\nA: {found}\n"
    reasons = Counter(record["text"] for record in records if record.get("outcome") == "skipped")
    yield from (f"{times:4} x {reason}" for reason, times in reasons.most_common())
    timed = [(record["seconds"], record["test"]) for record in records if "seconds" in record]
    yield "The slowest:"
    yield from (f"{seconds:6.1f} s  {test}" for seconds, test in sorted(timed, reverse=True)[:_SLOWEST_SHOWN])


def _outcome(records: list[Record], unclaimed: list[str], endings: dict[str, Ending]) -> Outcome:
    failures = {record["test"]: record["text"] for record in records if record.get("outcome") == "failed"}
    unfinished = {record["worker"]: record["test"] for record in records if "outcome" not in record}
    failed_in = {record["worker"] for record in records if record.get("outcome") == "failed"}
    for worker, ending in endings.items():
        if worker in unfinished:
            failures[unfinished[worker]] = f"Its process {ending}.\n{ending.output}"
        elif ending.status != 0 and not (ending.status == 1 and (failed_in or unfinished)):
            failures[f"pytest {ending}, outside any test"] = ending.output
    counts = Counter(record.get("outcome", "crashed or hung") for record in records)
    if unclaimed:
        counts["not run"] = len(unclaimed)
        failures[f"{len(unclaimed)} tests were not run"] = "\n".join(unclaimed)
    if not counts["passed"] and not failures:
        failures["no test passed"] = "Every selected test was skipped."
    summary = ", ".join(f"{times} {outcome}" for outcome, times in counts.most_common())
    return Outcome(summary, "\n".join(_details(records)), failures)


def run_suite(
    workspace: Workspace, arguments: Sequence[str], *, jobs: int, seconds_each: float, deadline: float
) -> Outcome:
    endings: dict[str, Ending] = {}
    with TemporaryDirectory(dir=workspace.folder) as name:
        folder = Path(name)
        command = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-p", "tools.hardware.worker"]
        command += ["-o", f"faulthandler_timeout={seconds_each}", "-o", "faulthandler_exit_on_timeout=true"]

        def keep_a_worker_going(job: int) -> None:
            for worker in (f"{job}-{attempt}" for attempt in count()):
                own = [f"--records={folder}", f"--worker={worker}", f"--basetemp={folder / worker}"]
                endings[worker] = workspace.python(*command, *own, *arguments, deadline=deadline)
                records = _read(folder)
                made_progress = any(record["worker"] == worker for record in records)
                if not (made_progress and _unclaimed(folder, records) and workspace.has_time(deadline)):
                    return

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(keep_a_worker_going, range(jobs)))
        records = _read(folder)
        return _outcome(records, _unclaimed(folder, records), endings)
