"""Give a checkpoint's tensors the names that a model has for them."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping

Rename = Mapping[str, str] | Callable[[str], str] | None


class Renaming:
    def __init__(self, rename: Rename, ignore: Iterable[str] | None) -> None:
        if not (rename is None or isinstance(rename, Mapping) or callable(rename)):
            raise TypeError(f"rename must be a mapping of names or a function, not {type(rename).__name__}")
        patterns = list(ignore) if isinstance(ignore, Iterable) else [] if ignore is None else [ignore]
        if isinstance(ignore, str) or not all(isinstance(pattern, str) for pattern in patterns):
            raise TypeError(f"ignore must be a list of patterns, such as ['*.position_ids'], not {ignore!r:.100}")
        self._rename, self._ignored_names = rename, set(patterns)  # a name may hold what a pattern takes for a set
        self._ignored = re.compile("|".join(map(fnmatch.translate, patterns))) if patterns else None

    def _new_name(self, name: str) -> str:
        if self._rename is None:
            return name
        new = self._rename.get(name, name) if isinstance(self._rename, Mapping) else self._rename(name)
        if not isinstance(new, str):
            raise TypeError(f"rename gives {new!r:.100} for {name!r}, and not a name: to leave it out, use ignore")
        return new

    def of(self, names: Iterable[str]) -> dict[str, str]:
        """The checkpoint's name for each of the model's."""
        old_names: dict[str, str] = {}
        for name in names:
            if self._ignored is not None and (name in self._ignored_names or self._ignored.match(name)):
                continue
            if (other := old_names.setdefault(new := self._new_name(name), name)) != name:
                raise ValueError(f"with rename, both {other!r} and {name!r} would be {new!r}: ignore one of them")
        return old_names
