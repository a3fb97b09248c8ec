"""list the tensors of a NEFF or safetensors file"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelrt.cli._text import size_text, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a NEFF, or a safetensors file, index or folder")


def _is_neff(path: Path) -> bool:
    if path.suffix.lower() == ".neff" or not path.is_file():
        return path.suffix.lower() == ".neff"
    with path.open("rb") as file:
        return file.read(16)[8:] == (1024).to_bytes(8, "little")  # where safetensors has the start of its JSON


def run(options: argparse.Namespace) -> dict[str, Any]:
    from accelrt import neff, safetensors

    report: dict[str, Any] = {"file": str(options.file)}
    if _is_neff(options.file):
        model = neff.inspect(options.file)
        report |= {"format": "neff", "target": model.target}
        report |= {"logical_core_size": model.logical_core_size, "aliases": model.aliases}
        groups = {"input": model.inputs, "output": model.outputs}
    else:
        report |= {"format": "safetensors"}
        groups = {"tensor": safetensors.inspect(options.file)}
    report["tensors"] = [
        dict(name=info.name, kind=kind, dtype=info.dtype_name, shape=info.shape, nbytes=info.nbytes, note=info.note)
        for kind, tensors in groups.items()
        for info in tensors.values()
    ]
    return report


def describe(report: dict[str, Any]) -> Iterator[str]:
    tensors = report["tensors"]
    target = f" for {report['target']}" if report.get("target") else ""
    if report.get("logical_core_size"):
        target += f" with a logical core size of {report['logical_core_size']}"
    total = size_text(sum(tensor["nbytes"] for tensor in tensors))
    yield f"{report['file']}: {report['format']}{target}, {len(tensors)} tensors, {total}"
    yield from table(
        ("name", "kind", "dtype", "shape", "size", ""),
        [(t["name"], t["kind"], t["dtype"], t["shape"], size_text(t["nbytes"]), t["note"] or "") for t in tensors],
    )
    for source, output in report.get("aliases", {}).items():
        yield f"The input {source} and the output {output} are one tensor."
