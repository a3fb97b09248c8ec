"""Steer the simulator, and look inside it."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelrt._core import libraries, loader
from accelrt.errors import Error
from accelrt.testing import _native
from accelrt.testing._kernels import Kernels, Launch, read_launch

LIBRARIES = tuple(name for name, entry in libraries.LIBRARIES.items() if entry.simulated_soname)
_PERMANENT = ("primary context", "default stream")


class Simulator:
    """The one simulator of this process, which start() returns.

    `errors` collects the exceptions of registered host functions, which the caller sees as vendor errors.
    """

    def __init__(self, devices: int) -> None:
        from accelrt.testing._models import Models

        self.errors: list[BaseException] = []
        self._settings = settings = _native.Settings.in_dll(_native.core(), "sim")
        self._kernels, self._models = Kernels(self.errors), Models(settings, self.errors)
        settings.devices = devices
        settings.describe_module = _native.DescribeModule(self._kernels.describe_module)
        settings.describe_kernel = _native.DescribeKernel(self._kernels.describe_kernel)
        settings.run_kernel = _native.RunKernel(self._kernels.run)
        settings.describe_model = _native.DescribeModel(self._models.describe)
        settings.run_model = _native.RunModel(self._models.run)
        loader.explain_failure = self._explain
        self.reset()

    def reset(self) -> None:
        """Forget every injected fault, count, violation and pose. Registered functions stay."""
        with _native.locked() as core:
            core.sim_clear_rules()
            core.sim_settle()
            core.sim_clear_counts()
            core.sim_clear_violations()
        self.errors.clear()
        self.limit_transfers(0)
        self.pose_as_device()
        self.pose_as_cufile()
        self.pose_as_neuron()

    def _add_rule(
        self,
        function: str | None,
        *,
        fails: bool = False,
        code: int = 0,
        after: int = 0,
        times: int = 0,
        seconds: float = 0,
        holds: bool = False,
    ) -> int:
        from accelrt._core._tables import SYMBOLS

        if function is not None and all(
            symbol != function or library not in LIBRARIES for library, symbol, _ in SYMBOLS
        ):
            raise ValueError(
                f"function must be the exported name of a simulated call, such as 'cuMemAlloc_v2', not {function!r}"
            )
        with _native.locked() as core:
            rule: int = core.sim_add_rule(
                (function or "").encode(), fails, code, after, times, int(seconds * 1e6), holds
            )
        if rule < 0:
            raise Error("the simulator has too many rules: call reset()")
        return rule

    def _explain(self, library: str, code: int) -> str:
        """The reason of the failure that this thread was just given, or "" if it has none, as an injected one."""
        return _native.take_reason(library, code)

    def fail(self, function: str | None = None, code: int = 0, *, after: int = 0, times: int = 1) -> None:
        """Let `after` calls of a vendor function pass, and fail the next `times` with `code`, or with a usual one.

        With no function it counts every call. One that frees or waits does its work, and then reports the failure.
        cuFileRead and cuFileWrite put a positive code in errno, and return a negative one.
        """
        self._add_rule(function, fails=True, code=code, after=after, times=times)

    def delay(self, function: str, seconds: float) -> None:
        """Make each call of a vendor function take that long."""
        self._add_rule(function, seconds=seconds)

    @contextmanager
    def hold(self, function: str) -> Iterator[None]:
        """Keep each thread that calls a vendor function inside it, until the block ends."""
        rule = self._add_rule(function, holds=True)
        try:
            yield
        finally:
            with _native.locked() as core:
                core.sim_lift_rule(rule)

    def held(self, at_least: int = 0, timeout: float = 20) -> int:
        """How many threads hold() is keeping, once there are `at_least` that many."""
        deadline = time.monotonic() + timeout
        while True:
            with _native.locked() as core:
                count: int = core.sim_waiting()
            if count >= at_least:
                return count
            if time.monotonic() > deadline:
                raise TimeoutError(f"{count} threads are held, not {at_least}")
            time.sleep(0.001)

    def limit_transfers(self, nbytes: int) -> None:
        """Make cuFile move no more than this in one call; 0 lifts the limit."""
        with _native.locked():
            self._settings.transfer_limit = nbytes

    def pose_as_device(self, *, can_use_host_pointer: bool = True) -> None:
        """Choose whether kernels and batches of copies reach registered memory by the host's address. WSL2's do not."""
        with _native.locked():
            self._settings.registered_aliases = not can_use_host_pointer

    def pose_as_cufile(
        self, version: tuple[int, int] = (1, 20), *, direct: bool = True, allow_compat_mode: bool = True
    ) -> None:
        """Choose cuFile's version, and whether it reports GPUDirect Storage or, if not `direct`, compatibility mode.

        What files have found out is kept while the driver is open, so call cufile.driver_close() first.
        """
        with _native.locked():
            self._settings.cufile_version = 1000 * version[0] + 10 * version[1]
            self._settings.cufile_direct, self._settings.cufile_may_fall_back = direct, allow_compat_mode

    def pose_as_neuron(self, version: tuple[int, int] = (2, 30), *, cores: int = 2, family: str = "TRN2") -> None:
        """Choose the runtime's version, such as (2, 29), its cores and its family. Call neuron.shutdown() first."""
        from accelrt._core._tables import ENUMS

        number = ENUMS["accelrt_nrt_family"][f"NRT_INSTANCE_{family.upper()}"]
        with _native.locked():
            self._settings.nrt_minor, self._settings.nrt_cores, self._settings.nrt_family = version[1], cores, number

    def register_kernel(self, name: str, signature: str, function: Callable[..., object]) -> None:
        """Run `function(grid, block, *arguments)` for each launch of that kernel.

        A pointer arrives as a flat NumPy array, which reaches to the end of its allocation, and a tensor map as an
        array of the tensor's shape. Do not keep either. A struct arrives as a tuple.
        """
        self._kernels.register(name, signature, function)

    def variable(self, name: str, dtype: str) -> Any:
        """For a registered function: a variable of the module whose kernel is running, as a flat NumPy array."""
        return self._kernels.variable(name, dtype)

    @contextmanager
    def record_launches(self) -> Iterator[list[Launch]]:
        """Give a list, which gets a Launch for each kernel that the driver is given in the block, by anyone."""
        launches: list[Launch] = []
        with _native.locked():
            self._settings.note_launch = _native.NoteLaunch(lambda *given: launches.append(read_launch(*given)))
        try:
            yield launches
        finally:
            with _native.locked():
                self._settings.note_launch = _native.NoteLaunch()

    def register_source(
        self,
        source: str,
        *,
        options: Iterable[str] = (),
        headers: Mapping[str, str] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        """Run the kernels of this CUDA C++ on the CPU, whenever one of their names is launched. It needs g++.

        Pass it what nvrtc.compile was given. It raises Unsupported for what it cannot run.
        """
        from accelrt.testing._sources import Source

        self._kernels.register_source(Source(source, options, headers or {}, include_dirs))

    def register_model(self, neff: str | os.PathLike[str] | bytes, function: Callable[..., object] | None) -> None:
        """Run function(inputs) -> outputs, both dicts of NumPy arrays, for each execution of that NEFF.

        With None, a model that is loaded later executes at once and leaves its outputs as they are.
        """
        self._models.register(neff if isinstance(neff, bytes) else Path(neff).read_bytes(), function)  # type: ignore[arg-type]

    @property
    def calls(self) -> dict[str, int]:
        """How often each vendor function was called since reset()."""
        return _native.table("sim_each_count")

    @property
    def failed(self) -> list[str]:
        """The calls that fail() has made fail since reset()."""
        with _native.locked() as core:
            return list(core.sim_failed().decode().splitlines())

    @property
    def violations(self) -> list[str]:
        """Mistakes since reset() that hardware would punish, such as a stale handle, a missing context or a race.

        Each is listed once. After the first hundred, a last line counts the rest.
        """
        with _native.locked() as core:
            return list(core.sim_violations().decode().splitlines())

    @property
    def context_depth(self) -> int:
        """How many contexts are on this thread's stack."""
        return int(_native.core().sim_context_depth())

    @property
    def live(self) -> dict[str, int]:
        """How many handles and allocations of each kind exist, apart from what accelrt keeps for good or for reuse."""
        counts = _native.table("sim_each_tally")
        if contexts := sys.modules.get("accelrt.cuda._context"):
            counts["stream"] = counts.get("stream", 0) - contexts.primary_count()
        if spares := sys.modules.get("accelrt.cuda._dispose"):
            for kind, count in spares.counts().items():
                counts[kind] = counts.get(kind, 0) - count
        if evidence := sys.modules.get("accelrt.cufile._devices"):
            counts["device memory"] = counts.get("device memory", 0) - evidence.buffer_count()
        return {kind: count for kind, count in counts.items() if count and kind not in _PERMANENT}

    def leaks(self) -> dict[str, int]:
        """What is live once submitted transfers end, garbage is collected, and buffers kept for reuse are given up."""
        from accelrt._io import outcome
        from accelrt._io.engines import staging
        from accelrt.cuda import _dispose
        from accelrt.cuda._order import capture, ledger
        from accelrt.cufile import _devices, driver_close

        outcome.await_all()
        if awaiting := sys.modules.get("accelrt.cuda._awaiting"):
            awaiting.release_finished()
        while True:  # what one round frees can make more garbage
            before = self.live
            gc.collect()
            capture.release_foreign()
            ledger.release_foreign()
            if self.live == before:
                break
        _dispose.destroy_handles()
        staging.release_idle()
        _devices.release_buffers()
        driver_close()
        return self.live

    @contextmanager
    def no_leaks(self) -> Iterator[None]:
        """Raise AssertionError if the block leaves a handle, an allocation or a pushed context behind."""
        before, depth = self.leaks(), self.context_depth
        yield
        grown = {
            kind: count - before.get(kind, 0) for kind, count in self.leaks().items() if count > before.get(kind, 0)
        }
        if self.context_depth != depth:
            grown["pushed context"] = self.context_depth - depth
        if grown:
            raise AssertionError(f"leaked: {grown}")
