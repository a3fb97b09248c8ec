"""Whether a checkpoint's tensor fits its target, and what to say where it does not."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from accelrt.errors import MismatchError
from accelrt.safetensors._folder import listed
from accelrt.safetensors._format import TORCH_F4
from accelrt.safetensors._header import Entry
from accelrt.safetensors._layout import Layout

CASTS = ("no", "same_kind", "unsafe")
_KINDS = {"bool": 0, "uint": 1, "int": 2, "float": 3, "bfloat": 3, "complex": 4}  # NumPy's order

Place = tuple[object, Layout]  # of an array: what tells its device from others, and its addresses there


class Unmatched(NamedTuple):
    """The names that the checkpoint lacks (`missing`), and those that only it has (`unexpected`)."""

    missing: list[str]
    unexpected: list[str]


class Unread(NamedTuple):
    """A tensor that is still in its file, or a slice of one."""

    entry: Entry
    layout: Layout

    def dtype_beside(self, target: str) -> str:
        """Packed elements are bytes, unless the target has their own dtype."""
        return target if target == TORCH_F4 and self.entry.code == "F4" else self.entry.dtype_name


@dataclass
class Verdict:
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    on_meta: list[str] = field(default_factory=list)  # those of `missing` that no checkpoint could fill

    def require_fit(self, strict: bool, outcome: str = "so nothing was loaded") -> Unmatched:
        causes = []
        if strict and (lacking := [repr(name) for name in self.missing if name not in self.on_meta]):
            causes.append(f"it lacks {listed(lacking)}")
        if strict and self.unexpected:
            causes.append(f"it also has {listed([repr(name) for name in self.unexpected])}")
        if strict and (on_meta := [repr(name) for name in self.missing if name in self.on_meta]):
            causes.append(f"it cannot fill {listed(on_meta)}, which would stay on the meta device: compute those first")
        causes += self.faults[:10] + ([f"and {len(self.faults) - 10} more"] if len(self.faults) > 10 else [])
        if causes:
            message = f"the checkpoint does not fit, {outcome}: {'; '.join(causes)}"
            raise MismatchError(message, self.missing, self.unexpected)
        return Unmatched(self.missing, self.unexpected)


def _kind(dtype_name: str) -> int | None:
    return next((kind for start, kind in _KINDS.items() if dtype_name.startswith(start)), None)


def cast_fault(source: str, target: str, cast: str, is_packed: bool = False) -> str | None:
    if source == target:
        return None
    kinds = _kind(source), _kind(target)
    if is_packed or TORCH_F4 in (source, target) or kinds[0] == _KINDS["complex"] != kinds[1]:
        return f"is {'packed in ' * is_packed}{source} in the checkpoint, which cannot be converted to {target}"
    loses_kind = kinds[0] is not None and kinds[1] is not None and kinds[0] > kinds[1]
    if cast == "no" or (cast == "same_kind" and loses_kind):
        return f"is {source} in the checkpoint but {target} in the target, which needs cast={CASTS[1 + loses_kind]!r}"
    return None


def shape_fault(source: tuple[int, ...], target: tuple[int, ...]) -> str | None:
    """As in load_state_dict, one element will do for a scalar."""
    if source == target or (source == (1,) and not target):
        return None
    return f"has the shape {source} in the checkpoint, but {target} in the target"


def stride_fault(shape: tuple[int, ...], strides: tuple[int, ...]) -> str | None:
    if 0 in strides and all(shape) and any(n > 1 and not stride for n, stride in zip(shape, strides, strict=True)):
        return "is an expanded view in the target, whose elements share memory"
    return None


def misfit(source: Unread, shape: tuple[int, ...], dtype_name: str, cast: str) -> str | None:
    """The rest of a sentence that begins with the tensor's name, or None."""
    is_packed = source.entry.bits < 8
    return shape_fault(source.layout.shape, shape) or cast_fault(
        source.dtype_beside(dtype_name), dtype_name, cast, is_packed
    )


def tied_to(filled: list[Place], others: dict[str, Place]) -> set[str]:
    """Those of `others` whose memory is that of a filled array, or lies within one that has no gaps."""
    places = set(filled)
    tied = {name for name, place in others.items() if place[1].start and place in places}
    for device in {device for device, _ in others.values()}:
        bounds = sorted(
            layout.bounds() for its, layout in filled if its == device and layout.nbytes and layout.is_dense
        )
        starts, furthest = [start for start, _ in bounds], list(accumulate((end for _, end in bounds), max))
        for name, (its, layout) in others.items():
            if its == device and layout.nbytes:
                start, end = layout.bounds()
                if (count := bisect_right(starts, start)) and furthest[count - 1] >= end:
                    tied.add(name)
    return tied
