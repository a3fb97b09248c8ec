"""Write a NEFF that has a signature and no code."""

import io
import json
import struct
from collections.abc import Mapping, Sequence
from math import prod

Tensors = Mapping[str, tuple[Sequence[int], str]]


def pack(members: Mapping[str, bytes], logical_core_size: int = 0) -> bytes:
    import gzip
    import tarfile

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    payload = gzip.compress(archive.getvalue(), 1, mtime=0)
    return struct.pack("<5Q512xI", 2, 1024, len(payload), 2, 0, logical_core_size).ljust(1024, b"\0") + payload


def make_neff(
    inputs: Tensors,
    outputs: Tensors,
    *,
    name: str = "model",
    target: str = "cayman",
    logical_core_size: int | None = None,
) -> bytes:
    """A NEFF for the simulator alone, from name -> (shape, dtype). `name` tells apart two with one signature."""
    from accelrt._core.dtypes import to_numpy

    variables: dict[str, object] = {}
    layouts = {}
    for kind, tensors in (("input", inputs), ("output", outputs)):
        for key, (shape, spec) in tensors.items():
            dtype = to_numpy(spec)
            variables[key] = {"type": kind, "size": prod(shape) * dtype.itemsize, "var_id": len(variables)}
            layouts[key] = {"kind": kind, "dtype": dtype.name, "tf_shape": list(shape)}
    documents = {
        "info.json": {"name": name},
        "kelf-0.json": {"target": target},
        "sg00/def.json": {"var": variables},
        "sg00/tensor_map.json": layouts,
    }
    return pack(
        {member: json.dumps(document).encode() for member, document in documents.items()}, logical_core_size or 0
    )
