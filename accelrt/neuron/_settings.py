"""The environment variables that the runtime reads, and what its failure to start can mean."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import index

from accelrt.errors import Unsupported
from accelrt.neuron._generation import Generation, reported_generation
from accelrt.neuron._probe import core_count

_ASYNC = "NEURON_RT_ASYNC_EXEC_MAX_INFLIGHT_REQUESTS"
_COUNT = "NEURON_RT_NUM_CORES"
_VISIBLE = "NEURON_RT_VISIBLE_CORES"
FAIL_ON_NAN = "NEURON_FAIL_ON_NAN"
LOGICAL_SIZE = "NEURON_LOGICAL_NC_CONFIG"


def has_logical_cores() -> bool:
    return reported_generation() in (Generation.TRN2, Generation.TRN3)


def logical_core_size() -> int:
    """How many physical cores make a logical one."""
    return 2 if has_logical_cores() and os.environ.get(LOGICAL_SIZE, "").strip() != "1" else 1


def refuse_async_execution(version: tuple[int, ...]) -> None:
    setting = os.environ.get(_ASYNC, "").strip()
    if setting.strip("0") and version < (2, 34):  # later runtimes ignore it
        raise Unsupported(f"{_ASYNC} is {setting}, so nrt_execute would return before its outputs exist: unset it")


def for_cores(cores: int | Iterable[int] | None) -> dict[str, str]:
    if cores is None:
        return {}
    try:
        chosen = [index(core) for core in cores] if isinstance(cores, Iterable) else index(cores)
    except TypeError:
        raise TypeError(f"cores must be a count or a range of core numbers, not {cores!r}") from None
    if isinstance(chosen, int):
        if chosen < 1:
            raise ValueError(f"cores must be at least 1, not {chosen}")
        if os.environ.get(_VISIBLE):
            raise ValueError(f"cores is a count, which the runtime ignores while {_VISIBLE} is set: pass a range")
        return {_COUNT: str(chosen)}
    if not chosen or chosen[0] < 0 or chosen != list(range(chosen[0], chosen[0] + len(chosen))):
        raise ValueError(f"cores must be consecutive and ascending, such as range(2, 4), not {chosen}")
    return {_VISIBLE: f"{chosen[0]}-{chosen[-1]}" if len(chosen) > 1 else str(chosen[0])}


def as_ranges(settings: dict[str, str]) -> list[dict[str, str]]:
    """After Trn1 the runtime takes a count only of one core or of whole devices. It takes any range."""
    if _COUNT not in settings or not has_logical_cores():
        return []
    count, rest = int(settings[_COUNT]), {name: value for name, value in settings.items() if name != _COUNT}
    return [rest | for_cores(range(first, first + count)) for first in range(0, core_count() - count + 1, count)]


@contextmanager
def applied(settings: dict[str, str]) -> Iterator[None]:
    """Only for the length of nrt_init, so that child processes do not inherit a claim to the same cores."""
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def why_init_failed(status_name: str) -> str:
    """The runtime gives its reason only to its own log."""
    total = core_count()
    if total == 0:
        return "no Neuron device was found: there is none, or its driver is not loaded"
    count = os.environ.get(_COUNT, "").strip()
    is_counted = count.isdecimal() and 1 < int(count) < total and not os.environ.get(_VISIBLE)
    if status_name == "NRT_INVALID" and is_counted and has_logical_cores():
        return f"{_COUNT} is {count}, but after Trn1 it must be 1 or whole devices: use neuron.init(cores={count})"
    if status_name == "NRT_INVALID":
        return f"the machine has {total} cores, so the cores asked for do not exist or the driver is of another release"
    return f"the machine has {total} cores, which are probably busy: try again once another process has let them go"
