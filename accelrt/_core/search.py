"""Find and open the file of a vendor library, keeping a record of each attempt."""

import os
import sys
from glob import escape, glob

from accelrt import _dl as dl
from accelrt._core import elf
from accelrt._core.libraries import LIBRARIES
from accelrt.errors import LibraryUnavailable


def in_process(name: str) -> int:
    """The handle of a copy of the library that is already in the process, or 0."""
    for soname in LIBRARIES[name].sonames:
        try:
            return dl.open_library(soname, already_loaded=True)
        except OSError:
            continue
    return 0


class Search:
    def __init__(self, name: str) -> None:
        self.name = name
        self.entry = LIBRARIES[name]
        self.attempts: list[tuple[str, str]] = []

    def run(self) -> int:
        """The handle of the first file that opens."""
        variable = f"ACCELRT_LIB_{self.name.upper()}"
        if override := os.environ.get(variable):
            handle = self._open(os.path.abspath(override) if os.path.exists(override) else override)
            advice = f"{variable} is set, so nothing else was tried."
        else:
            handle = in_process(self.name) or self._ask_pathfinder() or self._try_usual_places()
            advice = f"Install {self.entry.install}, or set {variable} to the library's file."
        if not handle:
            raise LibraryUnavailable(self.name, self.attempts, advice)
        return handle

    def _files_in(self, patterns: list[str]) -> list[str]:
        return [
            path
            for folder in patterns
            for soname in self.entry.sonames
            for path in sorted(glob(os.path.join(folder, soname)))
        ]

    def _is_whole(self, path: str) -> bool:
        folder = escape(os.path.dirname(path))
        for file in [path, *(found for name in self.entry.needs for found in glob(os.path.join(folder, name)))]:
            if damage := elf.truncation(file):
                if (file, damage) not in self.attempts:
                    self.attempts.append((file, damage))
                return False
        return True

    def _open(self, candidate: str) -> int:
        if os.sep in candidate:
            files = [candidate]
        else:
            files = [path for folder in dl.search_folders() if os.path.exists(path := os.path.join(folder, candidate))]
        if files and not self._is_whole(files[0]):
            return 0
        try:
            return dl.open_library(candidate)
        except OSError as error:
            self.attempts.append((candidate, str(error)))
            return 0

    def _wheel_folders(self) -> list[str]:
        return [os.path.join(escape(entry), "nvidia", "*", "lib") for entry in sys.path if isinstance(entry, str)]

    def _ask_pathfinder(self) -> int:
        if not self.entry.toolkit_name:
            return 0
        # It opens what it finds, so the file that it would choose is checked beforehand.
        conda = [os.path.join(escape(prefix), "lib")] if (prefix := os.environ.get("CONDA_PREFIX")) else []
        likely = self._files_in([*self._wheel_folders(), *conda, *map(escape, dl.search_folders())])
        if likely and not self._is_whole(likely[0]):
            return 0
        try:
            from cuda.pathfinder import load_nvidia_dynamic_lib

            path = load_nvidia_dynamic_lib(self.entry.toolkit_name).abs_path
        except (ImportError, OSError, RuntimeError) as error:
            self.attempts.append(("cuda-pathfinder", str(error).partition("\n")[0][:300]))
            return 0
        return self._open(path) if path else in_process(self.name)

    def _try_usual_places(self) -> int:
        # pathfinder misses wheels on PYTHONPATH, and drops the dynamic loader's messages.
        folders = [*(self._wheel_folders() if self.entry.toolkit_name else []), *self.entry.folders]
        for candidate in [*self.entry.sonames, *self._files_in(folders)]:
            if handle := self._open(candidate):
                return handle
        return 0
