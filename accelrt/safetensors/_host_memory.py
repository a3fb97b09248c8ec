"""How much more of the host's memory this process can take."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
# By the controller's name in /proc/self/cgroup, which is empty in version 2: the limit's file, and what counts as used.
_CONTROLLERS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def _figure(path: Path, name: str) -> int:
    return int(dict(re.findall(r"^(\w+):? +(\d+)", path.read_text(), re.MULTILINE))[name])


def _rooms_in_cgroups() -> Iterator[int]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents) if controller in _CONTROLLERS else ():
            place, (limit, used) = _CGROUPS / controller / folder.relative_to("/"), _CONTROLLERS[controller]
            with suppress(OSError, KeyError, ValueError):  # it is outside this container, or its limit is "max"
                yield int((place / limit).read_text()) - _figure(place / "memory.stat", used)


def available_bytes() -> int:
    """The page cache counts as free. It is 0 if the system will not say."""
    try:
        return min([_figure(Path("/proc/meminfo"), "MemAvailable") << 10, *_rooms_in_cgroups()])
    except (OSError, KeyError):
        return 0
