"""Indices that mix lists, arrays and masks with the basic kinds."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

SHAPE = (4, 3, 5, 20)


@st.composite
def mixed_indices(draw, negative_steps=True):
    """For an array of SHAPE. Each position is in range, but the arrays may not broadcast together."""
    items, axis, has_ellipsis = [], 0, False
    while axis < len(SHAPE) and (has_ellipsis or not items or draw(st.integers(0, 3))):
        extent, axes = SHAPE[axis], 1
        positions = st.integers(-extent, extent - 1)
        kind = draw(st.sampled_from(["list", "array", "mask", "slice", "integer", "new axis", "ellipsis"]))
        if kind == "list":
            items.append(draw(st.lists(positions, max_size=2)))
        elif kind == "array":
            items.append(draw(arrays("int64", st.sampled_from([(), (1,), (2,), (3, 1), (3, 2)]), elements=positions)))
        elif kind == "mask":
            axes = draw(st.integers(1, len(SHAPE) - axis))
            items.append(draw(arrays(np.dtype(bool), SHAPE[axis : axis + axes])))
        elif kind == "slice":
            items.append(draw(st.slices(extent).filter(lambda item: negative_steps or (item.step or 1) > 0)))
        elif kind == "integer":
            items.append(draw(positions))
        elif kind == "ellipsis" and not has_ellipsis:
            axes, has_ellipsis = draw(st.integers(0, len(SHAPE) - axis)), True
            items.append(...)
        else:
            axes = 0
            items.append(None)
        axis += axes
    return tuple(items)
