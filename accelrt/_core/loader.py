"""Load each vendor library once: the policy, the cache and the check of its symbols."""

import os
from _thread import get_ident

from accelrt._core.libraries import LIBRARIES
from accelrt._core.setup_lock import setup_lock
from accelrt.errors import Busy, Error, LibraryForbidden, LibraryUnavailable, Unsupported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    _T = TypeVar("_T")

NAMES = tuple(LIBRARIES)
_ALIASES = {alias: name for name, entry in LIBRARIES.items() for alias in (entry.package, entry.toolkit_name) if alias}


class Library:
    """A loaded vendor library: its `name`, the `path` of its file and its `version`."""

    def __init__(self, name: str, path: str, handle: int) -> None:
        self.name = name
        self.path = path
        self._handle = handle

    @property
    def version(self) -> tuple[int, ...]:
        """The version that the library reports. Asking initialises no device."""
        from accelrt._core.versions import library_version

        return _beside_captures(self.name, lambda: library_version(self.name))

    @property
    def simulated(self) -> bool:
        """Whether this is a test double and not the vendor's library."""
        return self._has("accelrt_stand_in")

    def address(self, name: str) -> int:
        """The address of any of its functions, by the name that it exports, such as "cuMemAdvise_v2"."""
        from accelrt import _dl as dl

        if address := "\0" not in name and dl.find_symbol(self._handle, name):
            return address
        raise Unsupported(f"the {self.name} library in use, {self.path}, exports no {name!r}")

    def _explain(self, code: int) -> str:
        """Why its last call failed with that code. Only the simulator can say."""
        return explain_failure(self.name, code) if explain_failure and self.simulated else ""

    def _has(self, symbol: str) -> bool:
        from accelrt import _dl as dl

        return dl.find_symbol(self._handle, symbol) != 0

    def __repr__(self) -> str:
        return f"<accelrt.Library {self.name} from {self.path}>"


loaded: dict[str, Library] = {}
_failures: dict[str, LibraryUnavailable] = {}
_driver_only: bool | None = None
explain_failure: "Callable[[str, int], str] | None" = None
open_captures: dict[int, int] = {}  # the thread that began each capture, by the id of its graph
before_cuda_starts: "list[Callable[[], object]]" = []


def refuse_during_capture(what: str) -> None:
    if get_ident() in list(open_captures.values()):
        raise Busy(f"{what} cannot be opened while a graph is being captured: prepare it first, before the capture")


def _beside_captures(name: str, step: "Callable[[], _T]") -> "_T":
    """There can be a capture only if the driver is in the process, whoever opened it."""
    if not LIBRARIES[name].toolkit_name:
        return step()
    from accelrt._core.capture_mode import in_relaxed_mode
    from accelrt._core.search import in_process

    has_driver = "cuda" in loaded or (in_process("cuda") and is_available("cuda"))
    return in_relaxed_mode(step) if has_driver else step()


def set_driver_only(enabled: bool) -> None:
    """Forbid cublas, cublaslt, cudnn and nvrtc, or allow them again. This overrides ACCELRT_DRIVER_ONLY.

    It holds for libraries that are already loaded, but objects that exist keep working.
    """
    global _driver_only
    _driver_only = bool(enabled)


def _is_driver_only() -> bool:
    if _driver_only is not None:
        return _driver_only
    return os.environ.get("ACCELRT_DRIVER_ONLY", "").strip().lower() not in ("", "0", "false", "no", "off")


def load(name: str, retry: bool = False) -> Library:
    """Load "cuda", "cufile", "cublas", "cublaslt", "cudnn", "nvrtc" or "nrt", which may be called "neuron".

    Success and failure are both remembered; `retry=True` looks again after a failure.
    """
    name = _ALIASES.get(name, name)
    if name in NAMES and name != "nrt" and name not in loaded and (retry or name not in _failures):
        refuse_during_capture(f"the {name} library")
    return _load(name, retry)


def _load(name: str, retry: bool = False) -> Library:
    name = _ALIASES.get(name, name)
    if name not in NAMES:
        raise ValueError(f"name must be one of {', '.join(NAMES)}, not {name!r}")
    if LIBRARIES[name].computes and _is_driver_only():
        raise LibraryForbidden(name)
    if name in loaded:
        return loaded[name]
    with setup_lock():
        if name not in loaded and (retry or name not in _failures):
            from accelrt._core.search import Search

            search = Search(name)
            try:
                _beside_captures(name, lambda: adopt(name, search.run(), search.attempts))
            except LibraryUnavailable as failure:
                _failures[name] = failure.with_traceback(None)
        if name in loaded:
            return loaded[name]
        # A new exception each time, or its traceback would grow and keep callers' frames alive.
        raise LibraryUnavailable(*_failures[name].args)


def adopt(name: str, handle: int, attempts: list[tuple[str, str]]) -> None:
    """Make an open file the library `name`, if it has every required symbol. Call with the setup lock."""
    from accelrt import _dl as dl
    from accelrt._core import _tables, companions

    path = os.path.abspath(dl.library_path(handle))
    found = [
        (slot, symbol, optional, dl.find_symbol(handle, symbol))
        for slot, (owner, symbol, optional) in enumerate(_tables.SYMBOLS)
        if owner == name
    ]
    if missing := [symbol for _, symbol, optional, address in found if not address and not optional]:
        reason = f"opened, but it lacks {', '.join(missing)}"
        advice = f"Upgrade that library, or set ACCELRT_LIB_{name.upper()} to a newer file."
        raise LibraryUnavailable(name, [*attempts, (path, reason)], advice)
    library = Library(name, path, handle)
    if not library.simulated and (problem := companions.open_for(name, path)):
        raise LibraryUnavailable(
            name, [*attempts, (path, problem)], "Reinstall that library: its files are incomplete."
        )
    for slot, _, _, address in found:
        dl.fill_slot(slot, address)
    loaded[name] = library


def is_available(name: str) -> bool:
    """Whether the library can be loaded. It never raises, initialises no device, and may be asked in a capture."""
    try:
        _load(name)
    except (Error, ValueError):
        return False
    return True


def versions() -> dict[str, tuple[int, ...]]:
    """The version of each library that is in the process, whoever opened it. It opens no new one."""
    from accelrt._core.search import in_process

    return {name: loaded[name].version for name in NAMES if name in loaded or (in_process(name) and is_available(name))}
