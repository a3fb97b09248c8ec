"""Time contenders side by side, and set each target's ratio beside its aim."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from timeit import Timer


@dataclass
class Comparison:
    title: str
    unit: str
    seconds: dict[str, float]  # for one operation
    verdicts: list[str] = field(default_factory=list)
    speedups: dict[str, float] = field(default_factory=dict)

    def judge(self, text: str, met: bool) -> None:
        self.verdicts.append(f"{'met   ' if met else 'MISSED'} {text}")

    def best(self, names: Iterable[str]) -> str:
        return min(names, key=self.seconds.__getitem__)

    def faster(self, ours, peer, aim=None):
        ratio = self.speedups[f"{ours} / {peer}"] = self.seconds[peer] / self.seconds[ours]
        if aim is None:
            self.verdicts.append(f"       {ours} is {ratio:.2f}x the speed of {peer}")
        else:
            self.judge(f"{ours} is {ratio:.2f}x the speed of {peer} (aim: {aim:g}x)", ratio >= aim)

    def within(self, ours, peer, aim):
        ratio = self.seconds[ours] / self.seconds[peer]
        self.judge(f"{ours} takes {ratio:.2f}x the time of {peer} (aim: {aim:g}x at most)", ratio <= aim)

    def agrees(self, ours: str, peer: str, factor: float) -> None:
        ratio = self.seconds[ours] / self.seconds[peer]
        text = f"{ours} gives {ratio:.2f}x the time of {peer} (aim: within {factor:g}x, either way)"
        self.judge(text, 1 / factor <= ratio <= factor)

    def within_nanoseconds(self, ours, peer, aim):
        extra = (self.seconds[ours] - self.seconds[peer]) * 1e9
        self.judge(f"{ours} takes {extra:.2f} ns more than {peer} (aim: {aim:g} at most)", extra <= aim)

    def times(self) -> dict[str, float]:
        scale = {"ns": 1e9, "us": 1e6, "ms": 1e3}[self.unit]
        return {name: seconds * scale for name, seconds in self.seconds.items()}

    def lines(self):
        yield self.title
        yield from (f"  {time:10.1f} {self.unit}  {name}" for name, time in self.times().items())
        yield from (f"  {verdict}" for verdict in self.verdicts)

    def row(self) -> str:
        """For a table in Markdown."""
        times = "; ".join(f"{name} {time:,.1f} {self.unit}" for name, time in self.times().items())
        verdicts = [f"**missed: {each[7:]}**" if each.startswith("MISSED") else each[7:] for each in self.verdicts]
        return f"| {self.title} | {times} | {'; '.join(verdicts)} |"


def statement(code, names, number=20_000):
    """The time of one execution, with the loop's own few nanoseconds in it, as in a user's loop."""
    timer = Timer(code, "; ".join(f"{name} = _names[{name!r}]" for name in names), globals={"_names": names})
    return lambda: timer.timeit(number) / number


def timed(
    function: Callable[[], object], operations: int = 1, before: Callable[[], object] | None = None
) -> Callable[[], float]:
    def measure() -> float:
        if before:
            before()
        began = time.perf_counter()
        _result = function()  # freed after the clock stops
        return (time.perf_counter() - began) / operations

    return measure


def compare(benchmark, title, contenders, unit, rounds):
    """Each round runs every contender once, so a slow spell of the machine falls on all. The median round counts."""
    samples = {name: [] for name in contenders}

    def one_round():
        for name, measure in contenders.items():
            samples[name].append(measure())

    benchmark.pedantic(one_round, rounds=rounds, warmup_rounds=1)
    seconds = {name: statistics.median(times[1:] or times) for name, times in samples.items()}
    benchmark.extra_info.update(seconds)
    return Comparison(title, unit, seconds)
