"""Put the wheels and the models that `make hardware` needs in one folder. This step needs the network."""

import argparse
import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.hardware import models, tree

LIMIT = 64 << 20
_GLIBC_MINORS = range(17, 29)  # pip matches each tag exactly


def download_wheels(target: Path, python: str, machine: str, requirements: str, *flags: str) -> None:
    tags = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in _GLIBC_MINORS)]
    command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--dest={target}", *flags]
    command += [f"--python-version={python}", *(f"--platform={tag}" for tag in tags)]
    done = subprocess.run([*command, "-r", tree.ROOT / "requirements" / requirements], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"pip could not download the wheels of {requirements}:\n{done.stderr}")
    # The machine's torch needs the machine's NumPy, and hf_xet serves only to download.
    for wheel in (*target.glob("numpy-*"), *target.glob("hf_xet-*")):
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
    parser.add_argument("--kvikio", action="store_true", help="bring KvikIO as a peer; it needs CUDA 13 there")
    parser.add_argument("--pack", type=Path, default=tree.PACK, help="the folder to make (default .hardware)")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        staged = Path(scratch, "pack")
        download_wheels(staged / "wheels", options.python, options.machine, "hardware.txt")
        if options.kvikio:
            download_wheels(staged / "wheels", options.python, options.machine, "hardware-kvikio.txt", "--no-deps")
        models.pack(staged / "models")
        manifest = {"python": options.python, "machine": options.machine, "commit": tree.commit()}
        (staged / "manifest.json").write_text(json.dumps(manifest))
        total = install(staged, options.pack)
    print(f"Packed {options.pack} for Python {options.python}. With the tree it takes {total / 2**20:.1f} MiB.")


if __name__ == "__main__":
    main()
