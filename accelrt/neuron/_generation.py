"""Which generation of chip this machine has."""

import os
import re
from enum import Enum

from accelrt.neuron._probe import family_name


class Generation(Enum):
    """A generation of Neuron chip. Inferentia2 has Trainium1's cores, and counts as TRN1."""

    UNKNOWN = "unknown"
    INF1 = "inf1"
    TRN1 = "trn1"
    TRN2 = "trn2"
    TRN3 = "trn3"


# The compiler's names for them, which a NEFF has as its target.
TARGETS = {"sunda": Generation.TRN1, "cayman": Generation.TRN2, "mariana": Generation.TRN3}


def _named(instance_type: str) -> Generation:
    match = re.match(r"(?:ml\.)?(inf[12]|trn[123])(?!\d)", instance_type.strip().lower())
    return Generation(match[1].replace("inf2", "trn1")) if match else Generation.UNKNOWN


def reported_generation() -> Generation:
    return _named(family_name())


def generation() -> Generation:
    """What NEURON_INSTANCE_TYPE names, such as "trn2.48xlarge", or else what the runtime says. It reserves no core."""
    hinted = _named(os.environ.get("NEURON_INSTANCE_TYPE", ""))
    return hinted if hinted is not Generation.UNKNOWN else reported_generation()
