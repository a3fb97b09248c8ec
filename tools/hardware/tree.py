"""The checkout: where it is, which of its files are sources, and its commit."""

import os
import subprocess
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACK = ROOT / ".hardware"
_NOT_SOURCES = ("__pycache__", "build", "dist", "*.egg-info", "*.so", "_*.pxi", "_tables.py")


def bench_pack(pack: Path) -> Path:
    return pack.with_name(f"{pack.name}-bench")


def _is_source(name: str) -> bool:
    hidden = name.startswith(".") and name != ".ci"
    return not hidden and not any(fnmatch(name, pattern) for pattern in _NOT_SOURCES)


def sources() -> list[Path]:
    """Relative to the root. Git is not asked, since the tree may have travelled without it."""
    found = []
    for folder, folders, files in os.walk(ROOT):
        folders[:] = [name for name in folders if _is_source(name) and not Path(folder, name, "pyvenv.cfg").exists()]
        found += [Path(folder, name).relative_to(ROOT) for name in files if _is_source(name)]
    return sorted(path for path in found if (ROOT / path).is_file())


def commit() -> str | None:
    try:
        done = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout.strip() or None
