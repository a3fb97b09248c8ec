"""Choose among a pack's wheels. The machine's own packages come first, since they were chosen to suit one another."""

import sys
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from zipfile import Path as ZipPath

from tools.hardware import tree

NEVER_PACKED = ("hf_xet", "numpy")  # the first serves only to download, and the machine's torch needs its own NumPy


def requirements_in(name: str) -> list[str]:
    lines = [line.partition("#")[0].strip() for line in (tree.ROOT / "requirements" / name).read_text().splitlines()]
    return [each for line in lines if line for each in (requirements_in(line[3:]) if line[:3] == "-r " else [line])]


@dataclass
class Choice:
    wheels: list[Path] = field(default_factory=list)
    unmet: dict[str, str] = field(default_factory=dict)  # for each requirement that cannot be had, what it lacks


def _needed(text: str, packed: dict[str, Path], taken: list[Path]) -> list[Path]:
    """`taken`, and the wheels that this requirement adds. It raises LookupError for one that nobody has."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    wanted = Requirement(text)
    name = canonicalize_name(wanted.name).replace("-", "_")
    if name == "hf_xet" or (wanted.marker and not wanted.marker.evaluate({"extra": ""})):
        return taken
    own = next(iter(metadata.distributions(name=name)), None)
    if packed.get(name) in taken or (own and wanted.specifier.contains(own.version, prereleases=True)):
        return taken
    if name not in packed:
        raise LookupError(text)
    taken = [*taken, packed[name]]
    (folder,) = (each for each in ZipPath(packed[name]).iterdir() if each.name.endswith(".dist-info"))
    for dependency in metadata.PathDistribution(folder).requires or ():
        taken = _needed(dependency, packed, taken)
    return taken


def choose(folder: Path, requirements: list[str]) -> Choice:
    packed = {wheel.name.partition("-")[0].lower(): wheel for wheel in folder.glob("*.whl")}
    if "packaging" in packed:
        sys.path.append(str(packed["packaging"]))
    choice = Choice()
    for text in requirements:
        try:
            choice.wheels = _needed(text, packed, choice.wheels)
        except LookupError as error:
            choice.unmet[text] = str(error)
    return choice
