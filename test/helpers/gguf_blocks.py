"""Random blocks of GGUF's types, and their values by the gguf package."""

import gguf
import numpy as np

# Where each type has its f16 scales, in bytes.
HALVES = {
    **dict.fromkeys(("Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS"), (0,)),
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
    "MXFP4": (),
}


def sizes(name):
    """The weights and the bytes of a block."""
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]


def random_bytes(rng, name, *shape):
    weights, size = sizes(name)
    return rng.integers(0, 256, (*shape[:-1], shape[-1] // weights * size), "uint8")


def random_blocks(rng, name, *shape):
    """Random bytes, but with scales that keep every weight well within f16's range."""
    data = random_bytes(rng, name, *shape)
    blocks = data.reshape(-1, sizes(name)[1])
    for start in HALVES[name]:
        scales = rng.uniform(-0.01, 0.01, (len(blocks), 1)).astype("<f2")
        blocks[:, start : start + 2] = scales.view("uint8")
    if name == "MXFP4":
        blocks[:, 0] = rng.integers(118, 130, len(blocks))
    return data


def oracle(data, name):
    with np.errstate(all="ignore"):
        return gguf.quants.dequantize(np.ascontiguousarray(data), gguf.GGMLQuantizationType[name])
