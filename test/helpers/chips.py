"""One chip of each family."""

from mxir.dialects.elements import F32
from mxir.dialects.hardware.targets import TARGETS
from mxir.dialects.layouts.encodings import matrix_encoding

RADEON = ["gfx1100", "gfx1201"]
DATA_CENTRE = ["gfx942", "gfx950", "gfx1250"]
CHIPS = RADEON + DATA_CENTRE
FAMILIES = [*CHIPS, "sm_90"]


def accumulator_encoding(chip, waves, **fields):
    plain = matrix_encoding(TARGETS[chip].generation, waves, F32)
    return type(plain)(plain.version, waves, **fields)
