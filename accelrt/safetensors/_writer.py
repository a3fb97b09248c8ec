"""Write arrays as one safetensors file, byte for byte as the safetensors package would."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from accelrt._io.replacement import Replacement
from accelrt.safetensors._format import CODES, DTYPES, HEADER_LIMIT, LENGTH_BYTES, METADATA, TORCH_F4
from accelrt.safetensors._memory import wait_for
from accelrt.safetensors._region import Region, is_distributed, is_tensor

_PIECE_BYTES = 8 << 20  # of a strided array, packed at a time
_GROUP_BYTES = 16 << 20  # written before the disk is told to start on them
_CODES = {**CODES, TORCH_F4: "F4"}
_RANKS = {code: rank for rank, code in enumerate(DTYPES)}

Metadata = Mapping[str, str] | None
Stretch = tuple[Any, int, int]  # an array, a size and an offset in the array


def _plain(array: Any) -> Any:
    """An array whose memory has its values."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(array, (numpy.ndarray, numpy.generic)):
        array = numpy.asanyarray(array)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    return array.resolve_conj().resolve_neg() if is_tensor(array) else array


def regions_of(tensors: Mapping[str, Any]) -> dict[str, Region]:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"tensors must map names to arrays, as a state_dict() does, not be {type(tensors).__name__}")
    regions = {}
    for name, array in tensors.items():
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a string, not {name!r:.100}")
        if name == METADATA:
            raise ValueError(f"a tensor cannot be named {METADATA}, which the format reserves")
        if is_distributed(array) or hasattr(array, "local_shards"):
            raise ValueError(
                f"tensor {name!r} is a {type(array).__name__}, of which this rank has only a part: gather it on every "
                "rank, as full_tensor() does, and save on one rank alone; or use torch.distributed.checkpoint"
            )
        region = regions[name] = Region.of(_plain(array), name, writable=False)
        if region.dtype_name not in _CODES:
            raise TypeError(f"tensor {name!r} has a dtype that safetensors cannot hold: {region.dtype_name}")
        if region.dtype_name == TORCH_F4 and not region.layout.shape:
            raise ValueError(f"tensor {name!r} is a scalar of {TORCH_F4}, which safetensors cannot hold")
    return regions


class Contents:
    """A file's `header`, with its length, and the `regions` that follow it. Making it checks everything."""

    def __init__(self, regions: dict[str, Region], metadata: Metadata) -> None:
        header: dict[str, Any] = {}
        if metadata is not None:
            if not isinstance(metadata, Mapping):
                raise TypeError(f"metadata must map strings to strings, not be {type(metadata).__name__}")
            for key, text in metadata.items():
                if not (isinstance(key, str) and isinstance(text, str)):
                    raise TypeError(f"metadata must map strings to strings, but has {key!r:.100}: {text!r:.100}")
            header[METADATA] = dict(metadata)
        names = sorted(sorted(regions), key=lambda name: _RANKS[_CODES[regions[name].dtype_name]])
        self.regions = [regions[name] for name in names]
        end = 0
        for name, region in zip(names, self.regions, strict=True):
            code, shape, begin = _CODES[region.dtype_name], region.layout.shape, end
            end += region.layout.nbytes
            declared = (*shape[:-1], shape[-1] * 2) if code == "F4" else shape
            header[name] = {"dtype": code, "shape": declared, "data_offsets": (begin, end)}
        encoded = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
        encoded += b" " * (-len(encoded) % 8)
        if len(encoded) > HEADER_LIMIT:
            raise ValueError(f"the names and the metadata take {len(encoded)} bytes; the limit is {HEADER_LIMIT}")
        self.header = len(encoded).to_bytes(LENGTH_BYTES, "little") + encoded
        self._nbytes = len(self.header) + end

    def to_bytes(self) -> bytes:
        return b"".join([self.header, *(piece.data for region in self.regions for piece in _packed(region))])

    def _stretches(self) -> Iterator[Stretch]:
        yield self.header, len(self.header), 0
        for region in self.regions:
            yield from stretches_of(region.array, region.layout.nbytes) if region.is_contiguous else gathered(region)

    def write(self, replacement: Replacement, sync: bool) -> None:
        """The caller publishes it."""
        replacement.reserve(self._nbytes)
        write_in_turn(replacement, self._stretches(), sync)


def stretches_of(array: Any, nbytes: int) -> list[Stretch]:
    """Of a contiguous array."""
    return [(array, min(nbytes - start, _GROUP_BYTES), start) for start in range(0, nbytes, _GROUP_BYTES)]


def gathered(region: Region) -> Iterator[Stretch]:
    """Of a strided array."""
    return ((piece, piece.nbytes, 0) for piece in _packed(region))


def write_in_turn(
    replacement: Replacement, stretches: Iterable[Stretch], sync: bool, group_bytes: float | None = None
) -> int:
    """From the start of the file, with one call for each `group_bytes`. Returns the size of them all."""
    group, written, end = [], 0, 0
    for array, size, start in stretches:
        group.append((array, end, size, start))
        end += size
        if end - written >= (_GROUP_BYTES if group_bytes is None else group_bytes):
            replacement.file.write_many(group)
            group, written = [], end
            if sync:
                replacement.start_sync()
    replacement.file.write_many(group)
    return end


def _packed(region: Region) -> Iterator[Any]:
    """Its bytes in C order, on the host, a piece at a time."""
    if region.layout.nbytes > _PIECE_BYTES:
        for half in region.halves():
            yield from _packed(half)
    elif region.layout.nbytes:
        wait_for(region.array)
        yield region.get().reshape(-1).view("uint8")
