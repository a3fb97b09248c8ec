"""A copy of the tree, with the pack's wheels and models beside it, and the commands that run in it."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event

from tools.hardware import models, tree


@dataclass
class Ending:
    """`status` is None where the command was stopped."""

    status: int | None
    output: str

    def __str__(self) -> str:
        if self.status is None:
            return "was stopped before it ended"
        if self.status < 0:
            return f"was killed by a signal: {signal.strsignal(-self.status)}"
        return f"ended with exit status {self.status}"


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tree, self.packages, self.hub = folder / "tree", folder / "packages", folder / "hub"
        self.tree.mkdir(parents=True, exist_ok=True)
        self.interrupted = Event()
        self.preload: Path | None = None

    def copy_sources(self) -> None:
        """Unchanged files keep their times, so a kept workspace builds only what is new."""
        listing, sources = self.folder / "sources.json", list(map(str, tree.sources()))
        for gone in set(json.loads(listing.read_text()) if listing.exists() else ()) - set(sources):
            (self.tree / gone).unlink(missing_ok=True)
        listing.write_text(json.dumps(sources))
        for name in sources:
            content, copy = (tree.ROOT / name).read_bytes(), self.tree / name
            if not copy.exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)

    def unpack(self, pack: Path, wheels: list[Path]) -> None:
        for wheel in wheels:
            if not (marker := self.packages / f"{wheel.name}.unpacked").exists():
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(self.packages)
                marker.touch()
        models.unpack(pack / "models", self.hub)

    def _environment(self) -> dict[str, str]:
        # The search path, and not a virtual environment, which would hide the machine's NVIDIA wheels.
        paths = (self.tree, self.packages, os.environ.get("PYTHONPATH"))
        preloads = " ".join(str(path) for path in (os.environ.get("LD_PRELOAD"), self.preload) if path)
        return os.environ | {
            "LD_PRELOAD": preloads,
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "HF_HUB_CACHE": str(self.hub),
            "HF_HUB_OFFLINE": "1",
        }

    def run(self, *command: object, deadline: float) -> Ending:
        """Run a command until the monotonic clock's deadline. Whatever it started ends with it."""
        with TemporaryFile() as output:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.tree,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            while (status := process.poll()) is None and self.has_time(deadline):
                time.sleep(0.02)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # a process can be stuck inside a driver
                process.wait(2)
            output.seek(0)
            return Ending(status, output.read().decode(errors="replace"))

    def python(self, *arguments: object, deadline: float) -> Ending:
        return self.run(sys.executable, "-X", "faulthandler", *arguments, deadline=deadline)

    def has_time(self, deadline: float) -> bool:
        return time.monotonic() < deadline and not self.interrupted.is_set()
