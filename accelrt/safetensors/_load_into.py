"""Read a checkpoint into arrays that exist."""

import sys
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from accelrt._core import dtypes
from accelrt._core.neuron_memory import NeuronMemory
from accelrt.errors import MismatchError
from accelrt.safetensors._allocator import Allocator
from accelrt.safetensors._checkpoint import Checkpoint, Paths
from accelrt.safetensors._folder import listed
from accelrt.safetensors._format import TORCH_F4
from accelrt.safetensors._header import Entry
from accelrt.safetensors._layout import Layout
from accelrt.safetensors._load import Progress, Slices, as_slices, new_reader, part_of
from accelrt.safetensors._reader import needs_conversion
from accelrt.safetensors._region import NeuronRegion, Region, is_tensor


class Unmatched(NamedTuple):
    """The names that the checkpoint lacks (`missing`), and those that only it has (`unexpected`)."""

    missing: list[str]
    unexpected: list[str]


class _Target(NamedTuple):
    region: Region
    shape: tuple[int, ...]  # of the whole, for a DTensor
    block: Any  # the index of the region in the whole, or None if it has no part of it


def _is_distributed(value: object) -> bool:
    return is_tensor(value) and hasattr(value, "placements")


def _target(name: str, array: Any) -> _Target:
    if isinstance(array, NeuronMemory):
        region: Region = NeuronRegion.of_tensor(array)
        return _Target(region, region.layout.shape, ...)
    if not _is_distributed(array):
        region = Region.of(array, name, writable=True)
        return _Target(region, region.layout.shape, ...)
    from accelrt.safetensors._torch_state import local_block

    local, block = local_block(array, name)
    return _Target(Region.of(local, name, writable=True), tuple(array.shape), block)


def _state_of(into: Any) -> tuple[Mapping[str, Any], set[str]]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(into, torch.nn.Module):
        from accelrt.safetensors._torch_state import split_state

        return split_state(into)
    if not isinstance(into, Mapping):
        raise TypeError(f"the target must be a torch module or a mapping of arrays, not {type(into).__name__}")
    return into, set()


def _tied_to(filled: list[Region], others: dict[str, Region]) -> set[str]:
    """Those of `others` whose memory is that of a filled region, or lies within one that has no gaps."""
    places = {(region.device, region.layout) for region in filled}
    tied = {name for name, region in others.items() if region.address and (region.device, region.layout) in places}
    for device in {region.device for region in others.values()}:
        bounds = sorted(r.layout.bounds() for r in filled if r.device == device and r.is_contiguous and r.layout.nbytes)
        starts, furthest = [start for start, _ in bounds], list(accumulate((end for _, end in bounds), max))
        for name, region in others.items():
            if region.device == device and region.layout.nbytes:
                start, end = region.layout.bounds()
                if (count := bisect_right(starts, start)) and furthest[count - 1] >= end:
                    tied.add(name)
    return tied


def _match(
    checkpoint: Checkpoint, state: Mapping[str, Any], targets: dict[str, _Target]
) -> tuple[dict[str, Entry], Unmatched]:
    """The tensor for each name. One that a save left out as tied is named by the metadata, or by shared memory."""
    entries, aliases = checkpoint.entries, checkpoint.metadata
    sources = {name: entries[name] for name in state if name in entries}

    def without_source() -> list[str]:
        others = {name: target.region for name, target in targets.items() if name not in sources}
        tied = _tied_to([targets[name].region for name in sources if name in targets], others) if others else set()
        return [name for name in state if name not in sources and name not in tied]

    sources |= {name: entries[aliases[name]] for name in without_source() if aliases.get(name) in entries}
    used = {entry.name for entry in sources.values()}
    return sources, Unmatched(without_source(), [name for name in entries if name not in used])


def _misfit(entry: Entry, source: Layout, target: _Target) -> str | None:
    dtype_name, layout = target.region.dtype_name, target.region.layout
    if source.shape != target.shape:
        return f"has the shape {source.shape} in the checkpoint, but {target.shape} in the target"
    if entry.bits < 8 or dtype_name == TORCH_F4:
        fits = dtype_name == (TORCH_F4 if entry.code == "F4" else None) or dtype_name == entry.dtype_name
    else:
        fits = entry.code != "C64" or dtype_name.startswith("complex")
    if not fits:
        return f"is {entry.code} in the checkpoint, which cannot be converted to {dtype_name}"
    if any(extent > 1 and not stride for extent, stride in zip(layout.shape, layout.strides, strict=True)):
        return "is an expanded view in the target, whose elements share memory" if layout.nbytes else None
    if needs_conversion(entry, target.region) and not is_tensor(target.region.array):
        for name in (entry.dtype_name, dtype_name):
            dtypes.to_numpy(name)  # fails now if it needs ml_dtypes
    return None


def _refuse(faults: list[str], unmatched: Unmatched, strict: bool) -> None:
    names = []
    if strict and unmatched.missing:
        names.append(f"it lacks {listed([repr(name) for name in unmatched.missing])}")
    if strict and unmatched.unexpected:
        names.append(f"it also has {listed([repr(name) for name in unmatched.unexpected])}")
    if names or faults:
        causes = "; ".join([*names, *faults[:10], *([f"and {len(faults) - 10} more"] if len(faults) > 10 else [])])
        raise MismatchError(f"the checkpoint does not fit, so nothing was loaded: {causes}", *unmatched)


def load_into(
    path: Paths,
    module_or_mapping: Any,
    slices: Slices = None,
    strict: bool = True,
    *,
    progress: Progress = None,
    backend: str = "auto",
    direct: bool = False,
    variant: str | None = None,
    cached: bool = False,
) -> Unmatched:
    """Read a checkpoint into the tensors of a torch module, or the arrays of a mapping. It takes what load() takes.

    They may be on the host, a GPU or Neuron, of another dtype, strided or tied. A DTensor gets this rank's shard.
    It returns the missing and the unexpected names. If `strict` and there are any, or if a shape differs, it raises
    MismatchError before it writes a byte.
    """
    (state, made_up), indexes = _state_of(module_or_mapping), as_slices(slices)
    with Checkpoint(path, None, variant, backend, direct) as checkpoint:
        checkpoint.require_names(name for name in indexes if name not in state)
        targets = {name: _target(name, array) for name, array in state.items() if name not in made_up}
        sources, unmatched = _match(checkpoint, state, targets)
        parts = {
            name: part_of(entry, indexes.get(name, indexes.get(entry.name, ...))) for name, entry in sources.items()
        }

        handed = {name: Allocator("torch", None).one(sources[name], parts[name].shape) for name in made_up & {*sources}}
        for name, tensor in handed.items():
            is_free = name.endswith("_extra_state") or not is_tensor(state[name])  # of any shape
            targets[name] = _target(name, tensor)._replace(shape=tuple((tensor if is_free else state[name]).shape))
        misfits = {name: _misfit(entry, parts[name], targets[name]) for name, entry in sources.items()}
        _refuse([f"tensor {name!r} {cause}" for name, cause in misfits.items() if cause], unmatched, strict)

        # Of names that are tied, the last is read, as it would win in load_state_dict.
        by_place = {
            (region.device, region.layout): (sources[name], parts[name].part(block), region)
            for name, (region, _, block) in targets.items()
            if name in sources and block is not None
        }
        reads = sorted(by_place.values(), key=lambda read: (read[0].shard.number, read[0].offset))
        reader = new_reader(sum(source.nbytes for _, source, _ in reads), progress, cached, direct)
        _mark_changed([state[name] for name in sources if name not in made_up])
        with reader:
            for read in reads:
                reader.read_part(*read)
    if handed:
        module_or_mapping.load_state_dict(handed, strict=False)
    return unmatched


def _mark_changed(arrays: list[Any]) -> None:
    if tensors := [array for array in arrays if is_tensor(array)]:
        from accelrt.safetensors._torch_state import mark_changed

        for tensor in tensors:
            mark_changed(tensor)
