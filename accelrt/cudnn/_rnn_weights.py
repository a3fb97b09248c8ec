"""Sort an RNN's weights from PyTorch's layout into cuDNN's order. The gates are in the same order in both."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

GATES = {"lstm": 4, "gru": 3}


class Weight(NamedTuple):
    """The matrices, or the biases, of all the gates of one side of one layer and direction."""

    name: str
    array: Any
    pseudo_layer: int
    recurrent: bool
    is_bias: bool


def arrange(weights: Mapping[str, Any] | Iterable[Any], layers: int, directions: int) -> list[Weight]:
    """`weights` is a module's state_dict(), or its values in order."""
    given = dict(weights) if isinstance(weights, Mapping) else list(weights)
    if not 1 <= layers <= len(given):
        raise ValueError(f"layers is {layers}, but weights has {len(given)} arrays")
    with_biases = len(given) > 2 * layers * directions
    slots = [
        Weight(f"{kind}_{side}_l{layer}{suffix}", None, layer * directions + direction, side == "hh", kind == "bias")
        for layer in range(layers)
        for direction, suffix in enumerate(("", "_reverse")[:directions])
        for kind in ("weight", "bias")[: 1 + with_biases]
        for side in ("ih", "hh")
    ]
    names = [slot.name for slot in slots]
    if isinstance(given, list):
        if len(given) != len(names):
            raise ValueError(f"weights has {len(given)} arrays, but these are needed: {', '.join(names)}")
        given = dict(zip(names, given, strict=True))
    if given.keys() != set(names):
        raise ValueError(
            f"weights does not fit layers={layers}, bidirectional={directions == 2}: "
            f"it lacks {sorted(set(names) - given.keys())} and has {sorted(given.keys() - set(names))} too many"
        )
    return [slot._replace(array=given[slot.name]) for slot in slots]


def shape_for(weight: Weight, cell: str, input_size: int, hidden: int, directions: int) -> tuple[int, ...]:
    rows = GATES[cell] * hidden
    if weight.is_bias:
        return (rows,)
    if weight.recurrent:
        return rows, hidden
    return rows, input_size if weight.pseudo_layer < directions else hidden * directions
