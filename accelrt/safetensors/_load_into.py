"""Read a checkpoint into arrays that exist."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from accelrt._core import dtypes
from accelrt._core.scope import Scope, scoped
from accelrt.safetensors._checkpoint import Checkpoint, Paths
from accelrt.safetensors._filler import Filler, Target
from accelrt.safetensors._fit import CASTS, Unmatched, Unread, Verdict, misfit, stride_fault, tied_to
from accelrt.safetensors._load import Progress, Slices, as_slices, check_caching, part_of
from accelrt.safetensors._reader import needs_conversion
from accelrt.safetensors._region import is_tensor
from accelrt.safetensors._renaming import Rename, Renaming


def _fault(source: Unread, target: Target, cast: str) -> str | None:
    region = target.region
    fault = misfit(source, target.shape, region.dtype_name, cast) or stride_fault(*region.layout[1:3])
    if fault is None and needs_conversion(source.entry, region) and not is_tensor(region.array):
        for name in (source.entry.dtype_name, region.dtype_name):
            dtypes.to_numpy(name)  # fails now if it needs ml_dtypes
    return fault


def _fill_mapping(
    arrays: Mapping[str, Any], sources: dict[str, Unread], filler: Filler, strict: bool, cast: str
) -> Unmatched:
    targets = {name: Target.of(array, name) for name, array in arrays.items()}
    matched = {name: target for name, target in targets.items() if name in sources}
    others = {name: target.place for name, target in targets.items() if name not in sources}
    tied = tied_to([target.place for target in matched.values()], others) if others else set()
    faults = {name: _fault(sources[name], target, cast) for name, target in matched.items()}
    unmatched = Verdict(
        [name for name in others if name not in tied],
        [name for name in sources if name not in targets],
        [f"tensor {name!r} {fault}" for name, fault in faults.items() if fault],
    ).require_fit(strict)
    for name, target in matched.items():
        filler.add(sources[name], target)
    filler.finish()
    return unmatched


def load_into(
    path: Paths,
    module_or_mapping: Any,
    slices: Slices = None,
    strict: bool = True,
    *,
    device: object = None,
    cast: str = "same_kind",
    rename: Rename = None,
    ignore: Iterable[str] | None = None,
    progress: Progress = None,
    backend: str = "auto",
    direct: bool = False,
    variant: str | None = None,
    cached: bool = False,
) -> Unmatched:
    """Fill a torch module as load_state_dict would, or the arrays of a mapping. It takes what load() takes.

    They may be on the host, a GPU or Neuron, strided or tied. A DTensor gets this rank's shard. Parameters on the meta
    device get their memory on `device`. `cast` is NumPy's "no", "same_kind" or "unsafe", for a dtype that differs.
    `ignore` leaves out the checkpoint's names that match its patterns, such as `*.position_ids`. `rename` is a mapping
    or a function that then gives the target's name for each of the rest.

    It returns the missing and the unexpected names. If `strict` and there are any, or if a shape differs, it raises
    MismatchError: before it writes a byte, unless only a module's own code can tell.
    """
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(module_or_mapping, torch.nn.Module)
    if not (is_module or isinstance(module_or_mapping, Mapping)):
        kind = type(module_or_mapping).__name__
        raise TypeError(f"the target must be a torch module or a mapping of arrays, not {kind}")
    if device is not None and not is_module:
        raise ValueError("device is for a module's parameters on the meta device; a mapping is filled where it is")
    if cast not in CASTS:
        raise ValueError(f"cast must be one of {', '.join(CASTS)}, not {cast!r}")
    check_caching(cached, direct)
    indexes, renaming = as_slices(slices), Renaming(rename, ignore)

    def fill(scope: Scope) -> Unmatched:
        checkpoint = Checkpoint(scope, path, None, variant, backend, direct)
        if unknown := dict.fromkeys(name for name in indexes if name not in checkpoint.entries):
            own = module_or_mapping.state_dict() if is_module else module_or_mapping
            checkpoint.require_names(name for name in unknown if name not in own)
        sources = {}
        for name, old_name in renaming.of(checkpoint.entries).items():
            entry, key = checkpoint.entries[old_name], old_name if old_name in indexes or name not in unknown else name
            sources[name] = Unread(entry, part_of(entry, indexes.get(key, ...)))
        filler = Filler(scope, sum(source.layout.nbytes for source in sources.values()), progress, cached)
        if not is_module:
            return _fill_mapping(module_or_mapping, sources, filler, strict, cast)
        from accelrt.safetensors._torch_module import ModuleLoad

        return ModuleLoad(scope, module_or_mapping, filler, strict, cast, device).run(sources)

    return scoped(fill)
