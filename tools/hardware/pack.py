"""Put what `make hardware` needs in one folder, and what `make hardware-bench` needs in another. It uses the network.

Each is small enough to travel with the tree.
"""

import argparse
import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.hardware import models, tree, wheels

LIMIT = 64 << 20
_GLIBC_MINORS = range(17, 29)  # pip matches each tag exactly


def download_wheels(target: Path, python: str, machine: str, requirements: str, *flags: str) -> None:
    tags = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in _GLIBC_MINORS)]
    command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--dest={target}", *flags]
    command += [f"--python-version={python}", *(f"--platform={tag}" for tag in tags)]
    done = subprocess.run([*command, "-r", tree.ROOT / "requirements" / requirements], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"pip could not download the wheels of {requirements}:\n{done.stderr}")
    for wheel in [wheel for name in wheels.NEVER_PACKED for wheel in target.glob(f"{name}-*")]:
        wheel.unlink()


def install(staged: Path, target: Path, limit: int = LIMIT) -> int:
    """Put the staged pack in place of an older one, if it fits. Return its size with the tree's."""
    files = [*(tree.ROOT / path for path in tree.sources()), *(path for path in staged.rglob("*") if path.is_file())]
    total = sum(path.stat().st_size for path in files)
    if total >= limit:
        sys.exit(f"The pack and the tree take {total / 2**20:.1f} MiB, and must stay under {limit / 2**20:g} MiB.")
    if (target / "manifest.json").exists():
        shutil.rmtree(target)
    elif target.exists():
        sys.exit(f"{target} exists and is not a pack, so it is left alone.")
    shutil.copytree(staged, target)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(prog="make hardware-pack", description=__doc__)
    parser.add_argument("--python", default="3.12", help="the other machine's Python (default %(default)s)")
    parser.add_argument("--machine", default=platform.machine(), help="its processor (default %(default)s)")
    parser.add_argument(
        "--kvikio", action=argparse.BooleanOptionalAction, default=True, help="bring KvikIO, which needs CUDA 13 there"
    )
    parser.add_argument("--pack", type=Path, default=tree.PACK, help="the first folder to make (default .hardware)")
    options = parser.parse_args()
    manifest = {"python": options.python, "machine": options.machine, "commit": tree.commit()}
    with TemporaryDirectory() as scratch:
        for_tests, for_benchmarks = Path(scratch, "tests"), Path(scratch, "benchmarks")
        download_wheels(for_tests / "wheels", options.python, options.machine, "hardware.txt")
        (for_tests / "manifest.json").write_text(json.dumps(manifest))
        shutil.copytree(for_tests, for_benchmarks)
        download_wheels(for_benchmarks / "wheels", options.python, options.machine, "hardware-peers.txt", "--no-deps")
        for wheel in [] if options.kvikio else list(for_benchmarks.glob("wheels/*kvikio*")):
            wheel.unlink()
        models.pack(for_tests / "models", list(models.FILES))
        models.pack(for_benchmarks / "models", models.FOR_BENCHMARKS)
        for staged, target in ((for_tests, options.pack), (for_benchmarks, tree.bench_pack(options.pack))):
            total = install(staged, target)
            print(f"Packed {target} for Python {options.python}. With the tree it takes {total / 2**20:.1f} MiB.")


if __name__ == "__main__":
    main()
