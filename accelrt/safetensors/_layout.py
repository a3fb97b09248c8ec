"""Where the elements of an array lie, in a file or in memory."""

from collections.abc import Sequence
from itertools import product
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

# Runs that are narrower and closer than these cost less to read together, with the gaps between them.
NARROW_BYTES = 64
_NEAR_BYTES = 4096


def is_basic(index: object) -> bool:
    """Whether NumPy would give a view for it."""
    return all(
        item is None
        or item is ...
        or type(item) is slice
        or (isinstance(item, Integral) and not isinstance(item, bool))
        for item in (index if isinstance(index, tuple) else (index,))
    )


class Runs(NamedTuple):
    """Stretches of `width` bytes: `rows` of them, `pitch` apart, from each start."""

    first: int
    width: int
    rows: int
    pitch: int
    outer: list[tuple[int, int]]  # the extent and the stride of each axis that makes the starts
    packed: "Layout"  # of the elements, once the runs stand one after another

    @property
    def total_rows(self) -> int:
        return self.rows * prod(extent for extent, _ in self.outer)

    def starts(self) -> list[int]:
        steps = [[position * stride for position in range(extent)] for extent, stride in self.outer]
        return [self.first + sum(offsets) for offsets in product(*steps)]


class Layout(NamedTuple):
    """`start` is the offset or the address of the first element. Strides are in bytes."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def contiguous(cls, start: int, shape: tuple[int, ...], itemsize: int) -> "Layout":
        return cls(start, shape, tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))), itemsize)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.itemsize

    @property
    def is_contiguous(self) -> bool:
        width = self.itemsize
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent > 1 and stride != width:
                return False
            width *= extent
        return True

    @property
    def is_dense(self) -> bool:
        """Whether it has no gaps, in some order of its axes."""
        return self.transposed(sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])).is_contiguous

    def bounds(self) -> tuple[int, int]:
        """Its lowest byte, and the one after its highest. It must not be empty."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.start + below, self.start + above + self.itemsize

    def part(self, index: Any) -> "Layout":
        """As NumPy's basic indexing."""
        if not is_basic(index):
            raise TypeError(f"an index may hold integers, slices, None and ..., but not {index!r:.200}")
        start, axis, shape, strides = self.start, 0, [], []
        for item in self.spelled_out(index):
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            positions, stride = range(self.shape[axis]), self.strides[axis]
            if type(item) is slice:
                positions = positions[item]
                start += positions.start * stride if positions else 0
                shape.append(len(positions))
                strides.append(positions.step * stride)
            elif -len(positions) <= item < len(positions):
                start += positions[item] * stride
            else:
                raise IndexError(f"index {item} is out of range for dimension {axis} of the shape {self.shape}")
            axis += 1
        return Layout(start, tuple(shape), tuple(strides), self.itemsize)

    def spelled_out(self, index: Any) -> list[Any]:
        items = list(index) if isinstance(index, tuple) else [index]
        unnamed = len(self.shape) - sum(item is not None and item is not ... for item in items)
        if unnamed < 0 or items.count(...) > 1:
            raise IndexError(f"the index {index!r:.200} has too many parts for the shape {self.shape}")
        at = items.index(...) if ... in items else len(items)
        return items[:at] + [slice(None)] * unnamed + items[at + 1 :]

    def transposed(self, axes: Sequence[int]) -> "Layout":
        shape, strides = tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes)
        return self._replace(shape=shape, strides=strides)

    def halves(self) -> tuple["Layout", "Layout"]:
        """Its first elements and its last, in C order. It must have at least two."""
        axis = next(axis for axis, extent in enumerate(self.shape) if extent > 1)
        before, middle = (slice(None),) * axis, self.shape[axis] // 2
        return self.part((*before, slice(middle))), self.part((*before, slice(middle, None)))

    def flips(self) -> tuple[slice, ...]:
        """The index that makes every stride positive."""
        return tuple(slice(None, None, -1 if stride < 0 else 1) for stride in self.strides)

    def runs(self, with_gaps: bool) -> Runs:
        """It must have elements, and no negative stride."""
        width, inner = self.itemsize, len(self.shape)
        while inner:
            extent, stride = self.shape[inner - 1], self.strides[inner - 1]
            is_close = with_gaps and width < NARROW_BYTES and stride < _NEAR_BYTES
            if not (extent == 1 or stride == width or is_close):
                break
            width, inner = width + (extent - 1) * stride, inner - 1
        outer: list[tuple[int, int]] = []
        for extent, stride in zip(self.shape[:inner], self.strides[:inner], strict=True):
            if outer and outer[-1][1] == extent * stride:
                outer[-1] = (outer[-1][0] * extent, stride)
            elif extent > 1:
                outer.append((extent, stride))
        rows, pitch = outer.pop() if outer else (1, width)
        packed_strides = Layout.contiguous(0, self.shape[:inner], width).strides + self.strides[inner:]
        return Runs(self.start, width, rows, pitch, outer, Layout(0, self.shape, packed_strides, self.itemsize))
