"""Name the cause where the runtime would say only that something is invalid."""

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from accelrt.errors import FormatError, NeuronError
from accelrt.neuron._generation import TARGETS, Generation, reported_generation
from accelrt.neuron._settings import LOGICAL_SIZE, has_logical_cores, logical_core_size
from accelrt.neuron._tensor import Tensor

if TYPE_CHECKING:
    from accelrt.neff import Neff

_ROOT = "NEURON_RT_ROOT_COMM_ID"


def inspected(source: Any, cause: BaseException | None) -> "Neff":
    from accelrt import neff

    try:
        return neff.inspect(source)
    except FormatError as error:
        raise error from cause


def _misfits(found: "Neff", world_size: int) -> Iterator[str]:
    machine, target = reported_generation(), TARGETS.get(found.target or "", Generation.UNKNOWN)
    if machine is not target and Generation.UNKNOWN not in (machine, target):
        yield f"the NEFF was compiled for {target.value} ({found.target}), but this machine is {machine.value}"
    elif machine is not Generation.UNKNOWN and found.logical_core_size not in (None, logical_core_size()):
        yield (
            f"the NEFF has a logical core size of {found.logical_core_size}, but the runtime's is "
            f"{logical_core_size()}: the compiler's --lnc and {LOGICAL_SIZE} must agree"
        )
    if world_size > 1 and not os.environ.get(_ROOT):
        yield f"collectives need {_ROOT}, which is not set: give each rank the same host:port before the runtime starts"


def explain_refusal(source: Any, error: NeuronError, world_size: int) -> None:
    """Raise a better error than the runtime's refusal to load, if there is one."""
    if causes := "; ".join(_misfits(inspected(source, error), world_size)):
        raise NeuronError(error.function, error.code, error.name, causes) from None


def check_cores(inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], core: int) -> str | None:
    """Refuse a tensor that the model cannot reach. Where only the runtime can tell, return a cause for it."""
    doubt = None
    for side, tensors in (("inputs", inputs), ("outputs", outputs)):
        for name, tensor in tensors.items():
            if tensor.core != core and tensor.nbytes:
                doubt = f"{side}[{name!r}] is on core {tensor.core}, but the model is on core {core}"
                # Two cores that are not joined into a logical one still share their memory.
                if not (abs(tensor.core - core) == 1 and has_logical_cores() and logical_core_size() == 1):
                    raise ValueError(f"{doubt}: make the tensor with core=model.core")
    return doubt
