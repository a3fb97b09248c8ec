"""Split an index that has lists, arrays or masks into what to read, and how to index that.

NumPy and torch order the axes of such a result differently, so the second step is left to them.
"""

from typing import Any, NamedTuple

from accelrt.safetensors._layout import NARROW_BYTES, Layout, is_basic
from accelrt.safetensors._region import is_tensor

_NEAR_BYTES = 1024  # narrow rows that are closer than this on average cost more to list than to read with their gaps


class Rows(NamedTuple):
    """Stretches of a file, and where the elements lie once those stand one after another."""

    offsets: Any
    width: int
    packed: Layout


class Selection(NamedTuple):
    """Indexing the elements of `source` with `index` gives the result."""

    source: Layout | Rows
    index: Any


def _as_item(item: Any, for_torch: bool) -> Any:
    """A basic item, or an array of integers or booleans with at least one axis. False if it is neither."""
    import numpy

    if not isinstance(item, tuple) and is_basic(item):
        return item
    if is_tensor(item) and not for_torch and item.numel() == 1:  # which NumPy takes for an integer
        return False
    try:
        array = item.cpu().numpy() if is_tensor(item) else numpy.asarray(item)
    except (RuntimeError, TypeError, ValueError):
        return False
    if not array.size and isinstance(item, (list, tuple, range)):
        return array.astype("int64")
    if for_torch and array.dtype == "uint8":
        array = array.astype(bool)
    if array.dtype.kind in "iu":
        return array if array.ndim else int(array)
    return array if array.dtype.kind == "b" and array.ndim and array.size else False


def _may_stand_for_a_tuple(index: Any) -> bool:
    """Whether torch takes a short list of sequences for a tuple depends on its version."""
    return isinstance(index, list) and len(index) < 32 and any(getattr(x, "__len__", None) for x in index)


def _axes_of(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return int(item.ndim) if not is_basic(item) and item.dtype == bool else 1


def _from_zero(positions: Any, axis: int, shape: tuple[int, ...]) -> Any:
    extent = shape[axis]
    for position in (int(positions.min()), int(positions.max())) if positions.size else ():
        if not -extent <= position < extent:
            raise IndexError(f"index {position} is out of range for dimension {axis} of the shape {shape}")
    positions = positions.astype("int64")
    positions[positions < 0] += extent
    return positions


def _separate(whole: Layout, items: list[Any]) -> tuple[Layout, list[Any], dict[int, int]]:
    """The part that the basic items leave, with all its axes; the index into it; and the place there of each array."""
    unnamed = len(whole.shape) - sum(map(_axes_of, items))
    if unnamed < 0 or sum(item is ... for item in items) > 1:
        raise IndexError(f"the index has too many parts for the shape {whole.shape}")
    slices: list[slice] = []
    index: list[Any] = []
    places: dict[int, int] = {}
    for item in items:
        axis = len(slices)
        if item is None or item is ...:
            slices += [slice(None)] * (unnamed if item is ... else 0)
            index.append(item)
        elif type(item) is slice:
            slices.append(item)
            index.append(slice(None))
        elif is_basic(item):
            whole.part((*[slice(None)] * axis, item))  # which checks its range
            slices.append(slice(int(item), int(item) + 1 or None))
            index.append(0)
        elif item.dtype == bool and item.shape != whole.shape[axis : axis + item.ndim]:
            raise IndexError(f"a mask of the shape {item.shape} does not fit dimension {axis} of {whole.shape}")
        else:
            for positions in item.nonzero() if item.dtype == bool else [item]:
                places[len(slices)] = len(index)
                slices.append(slice(None))
                index.append(positions)
    return whole.part(tuple(slices)), index, places


def select(whole: Layout, index: Any, for_torch: bool) -> Selection:
    """An index that is not understood here selects all, so that the framework gives its own result or error."""
    import numpy

    items = [_as_item(item, for_torch) for item in (index if isinstance(index, tuple) else (index,))]
    if any(item is False for item in items) or (for_torch and _may_stand_for_a_tuple(index)):
        return Selection(whole, index)
    part, rest, places = _separate(whole, items)
    try:
        arrays = numpy.broadcast_arrays(*(rest[place] for place in places.values()))
    except ValueError:
        shapes = [rest[place].shape for place in places.values()]
        raise IndexError(f"arrays of the shapes {shapes} cannot be broadcast together") from None
    for (axis, place), positions in zip(places.items(), arrays, strict=True):
        rest[place] = _from_zero(positions, axis, whole.shape)
    if not places or not part.nbytes:
        return Selection(part, tuple(rest))
    return _only_picked(part, rest, places)


def _only_picked(part: Layout, index: list[Any], places: dict[int, int]) -> Selection:
    """Each place that the arrays name is read once. Those places are numbered along the first of the arrays' axes."""
    import numpy

    first, depth = min(places), max(places) + 1
    cell = Layout(0, part.shape[depth:], part.strides[depth:], part.itemsize)
    runs = cell.part(cell.flips()).runs(with_gaps=True)
    steps = [
        numpy.arange(1 if axis in places else part.shape[axis], dtype="int64") * part.strides[axis]
        for axis in range(depth)
    ]
    row_count = index[places[first]].size * runs.total_rows * numpy.prod([float(len(step)) for step in steps])
    lowest, highest = part.bounds()
    if runs.width < NARROW_BYTES and row_count * _NEAR_BYTES > highest - lowest:
        return Selection(part, tuple(index))
    picked = sum(index[place] * part.strides[axis] for axis, place in places.items())
    steps[first], numbers = numpy.unique(picked, return_inverse=True)
    for axis, place in places.items():
        index[place] = numbers.reshape(index[place].shape) if axis == first else numpy.zeros_like(index[place])
    within_cell = numpy.add.outer(runs.starts(), numpy.arange(runs.rows) * runs.pitch).reshape(-1)
    offsets = numpy.ravel(sum(numpy.ix_(*steps, part.start + within_cell)))
    cells = Layout.contiguous(0, tuple(map(len, steps)), runs.total_rows * runs.width)
    inner = runs.packed.part(cell.flips())
    packed = Layout(inner.start, cells.shape + inner.shape, cells.strides + inner.strides, part.itemsize)
    return Selection(Rows(offsets, runs.width, packed), tuple(index))
