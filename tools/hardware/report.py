"""What each part found, and the one file that holds it all."""

from dataclasses import dataclass, field
from pathlib import Path

_LINE_LIMIT = 150
_NAMED_IN_SUMMARY = 30


@dataclass
class Outcome:
    """`failures` maps the name of each thing that failed to its evidence."""

    summary: str = ""
    details: str = ""
    failures: dict[str, str] = field(default_factory=dict)
    seconds: float = 0


def shortened(text: str) -> str:
    lines = text.strip("\n").splitlines()
    if len(lines) > 2 * _LINE_LIMIT:
        lines[_LINE_LIMIT:-_LINE_LIMIT] = [f"[{len(lines) - 2 * _LINE_LIMIT} lines are left out]"]
    return "\n".join(lines)


class Report:
    """The file is written anew after each part, so a run that is killed still leaves what it had."""

    def __init__(self, path: Path, title: str, parts: list[str]) -> None:
        self.path, self.title, self.parts = path, title, parts
        self.outcomes: dict[str, Outcome] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        self._write()

    def add(self, part: str, outcome: Outcome) -> None:
        self.outcomes[part] = outcome
        self._write()

    @property
    def passed(self) -> bool:
        return all(part in self.outcomes and not self.outcomes[part].failures for part in self.parts)

    def row(self, part: str) -> str:
        if part not in self.outcomes:
            return f"{part:<11}NOT RUN"
        outcome = self.outcomes[part]
        verdict = "FAILED" if outcome.failures else "passed"
        return f"{part:<11}{verdict}{outcome.seconds:6.0f} s  {outcome.summary}".rstrip()

    def summary(self) -> str:
        failed = [f"FAILED {name}" for outcome in self.outcomes.values() for name in outcome.failures]
        if len(failed) > _NAMED_IN_SUMMARY:
            failed[_NAMED_IN_SUMMARY:] = [f"and {len(failed) - _NAMED_IN_SUMMARY} more"]
        seconds = sum(outcome.seconds for outcome in self.outcomes.values())
        verdict = f"The run {'passed' if self.passed else 'FAILED'}, in {seconds:.0f} s."
        return "\n".join([self.title, *map(self.row, self.parts), *failed, verdict])

    def _write(self) -> None:
        sections = [self.summary()]
        sections += [f"== {part}\n{outcome.details.strip()}" for part, outcome in self.outcomes.items()]
        for outcome in self.outcomes.values():
            sections += [f"== FAILED {name}\n{shortened(evidence)}" for name, evidence in outcome.failures.items()]
        self.path.write_text("\n\n".join(sections) + "\n", encoding="utf-8", errors="backslashreplace")
