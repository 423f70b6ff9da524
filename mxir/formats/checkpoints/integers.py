"""GPTQ's and AWQ's layers, and the way from any groups of integers to an `NBitsTensor`."""

from __future__ import annotations

import logging
from functools import partial

import numpy as np

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.layers import FLOATS, Layer, Scheme, ceil_div
from mxir.formats.checkpoints.settings import Settings, matches
from mxir.formats.groups import group_order, permuted_codes
from mxir.formats.nbits import MAX_BLOCK, NBitsTensor
from mxir.formats.packing import Array, pack, unpack

BITS = (2, 4, 8)

_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]  # where a word holds each of its eight columns
_AWQ_STRIP = 256  # values of K at a time, which keeps the temporaries small


def group_size(settings: Settings) -> int | None:
    """`None` for one group in each row."""
    size = settings.get("group_size", int)
    if size != -1 and (size <= 0 or size % 16):
        raise Error(f"group_size must be -1 or a multiple of 16, not {size}")
    return None if size == -1 else size


def group_count(k: int, group: int | None) -> int:
    return ceil_div(k, group) if group else 1


def grouped(
    layer: Layer,
    codes: Array,
    scales: Array,
    zero_points: Array | None,
    g_idx: Array | None,
    *,
    k: int,
    bits: int,
    group: int | None,
) -> NBitsTensor:
    """`codes` has a row of bytes for each row, and the next two a number for each of its groups.

    A group whose size is no power of two becomes several blocks.
    """
    if group is None or group >= k:
        block, group = min(max(k & -k, 32), MAX_BLOCK), max(k, 1)
    else:
        block = min(group & -group, MAX_BLOCK)
    blocks, blob = ceil_div(k, block), block * bits // 8
    groups = np.arange(blocks) * block // group

    if g_idx is not None:
        for place in np.flatnonzero((g_idx < 0) | (g_idx >= scales.shape[1]))[:1]:
            raise Error(f"g_idx[{place}] is {g_idx[place]}, but it has {scales.shape[1]} groups")
        is_in_order = np.array_equal(g_idx, np.arange(k) // group)
        g_idx = None if is_in_order else _block_indices(g_idx, group, block, blocks)
    if blocks != scales.shape[1]:
        scales = scales[:, groups]
        zero_points = None if zero_points is None else zero_points[:, groups]
    if zero_points is not None:
        is_packable = zero_points.max(initial=0) < 1 << bits
        zero_points = pack(zero_points, bits) if is_packable else zero_points.astype(np.float16)
        zero_points = np.ascontiguousarray(zero_points)
    if (spare := blocks * blob - codes.shape[1]) > 0:
        codes = np.pad(codes, ((0, 0), (0, spare)))
    codes = codes[:, : blocks * blob]
    order = None if g_idx is None else group_order(g_idx, block)
    if order is not None:  # as `sorted_by_group` would, but an outline is spared the work
        g_idx, codes = (
            None,
            layer.rearranged(codes.shape, partial(permuted_codes, codes, order, bits)),
        )
    data, scales = codes.reshape(len(codes), blocks, blob), np.ascontiguousarray(scales)
    return NBitsTensor(data, scales, zero_points, g_idx, order, k=k, bits=bits, block_size=block)


def _block_indices(g_idx: Array, group: int, block: int, blocks: int) -> Array:
    """Deals the members of each group to its blocks, in order."""
    order, rank = np.argsort(g_idx, kind="stable"), np.empty(len(g_idx), int)
    rank[order] = np.arange(len(g_idx)) - np.searchsorted(g_idx[order], g_idx[order])
    share = max(group // block, 1)
    indices = g_idx * share + np.minimum(rank // block, share - 1)
    return np.minimum(indices, blocks - 1).astype(np.int32)


def transposed_stream(words: Array) -> Array:
    """The bytes of the bit stream in each column of `words`, by rows."""
    return words.T.copy().view(np.uint8)


def _read_gptq(layer: Layer, settings: Settings) -> NBitsTensor:
    settings = _with_overrides(settings, layer.name_of(""))
    version = settings.choice("checkpoint_format", ("gptq", "gptq_v2"), "gptq")
    if settings.get("is_marlin_format", bool, False):
        raise Error("Marlin's order of GPTQ's codes is not supported")
    bits, group = settings.choice("bits", BITS), group_size(settings)
    words = layer.read(".qweight", "int32", (None, None))
    k, rows = len(words) * 32 // bits, words.shape[1]
    groups = group_count(k, group)
    scales = layer.read(".scales", FLOATS, (groups, rows))
    zeros = layer.read(".qzeros", "int32", (groups, ceil_div(rows * bits, 32)))
    g_idx = None
    if ".g_idx" in layer.parts or (groups > 1 and settings.get("desc_act", bool, False)):
        g_idx = layer.read(".g_idx", ("int32", "int64"), (k,))

    zero_points = unpack(zeros.view(np.uint8), bits, rows).T.astype(np.int16) + (version == "gptq")
    should_be_symmetric = settings.get("sym", bool, False)
    if not layer.is_outline and (doubt := _doubt_about(zero_points, bits, should_be_symmetric)):
        logging.getLogger("mxir").warning("%s %s", layer.name_of(".qzeros"), doubt)
    is_symmetric = should_be_symmetric and (zero_points == 1 << bits - 1).all()
    codes = layer.rearranged((rows, 4 * len(words)), lambda: transposed_stream(words))
    given = None if is_symmetric else zero_points
    return grouped(layer, codes, scales.T, given, g_idx, k=k, bits=bits, group=group)


def _doubt_about(zero_points: Array, bits: int, should_be_symmetric: bool) -> str | None:
    if should_be_symmetric and (abs(zero_points - (1 << bits - 1)) == 1).all():
        return "is one off the middle, though sym is true; is checkpoint_format right?"
    if zero_points.max(initial=0) >> bits:
        return (
            f"has fields of all ones, which mxir and auto-round read as the zero point "
            f"{1 << bits}, and GPTQModel as 0"
        )
    return None


def _with_overrides(settings: Settings, name: str) -> Settings:
    """GPTQModel's `dynamic` has other settings for the layers that a pattern matches."""
    rules = settings.section("dynamic")
    for pattern in rules.fields:
        if not pattern.startswith("-:") and matches(pattern.removeprefix("+:"), name):
            return Settings({**settings.fields, **rules.section(pattern).fields})
    return settings


def _read_awq(layer: Layer, settings: Settings) -> NBitsTensor:
    settings.choice("format" if "version" not in settings.fields else "version", ("gemm",), "gemm")
    if settings.get("backend", str, "") == "llm-awq":
        raise Error("the order of codes that the backend llm-awq uses is not supported")
    settings.choice("bits", (4,))
    words, group = layer.read(".qweight", "int32", (None, None)), group_size(settings)
    k, rows = len(words), words.shape[1] * 8
    scales = layer.read(".scales", FLOATS, (group_count(k, group), rows))
    zero_points = _awq_columns(layer.read(".qzeros", "int32", (len(scales), rows // 8)))
    codes = layer.rearranged((rows, ceil_div(k, 2)), lambda: _awq_rows(words))
    return grouped(layer, codes, scales.T, zero_points.T, None, k=k, bits=4, group=group)


def _awq_columns(words: Array) -> Array:
    """A byte for each code of `[..., N / 8]` words."""
    shifts = 4 * np.array(_AWQ_NIBBLES, np.int32)
    codes = (words[..., None] >> shifts).astype(np.uint8) & 15
    return codes.reshape(len(words), words.shape[1] * 8)


def _awq_rows(words: Array) -> Array:
    codes = np.zeros((words.shape[1] * 8, ceil_div(len(words), 2)), np.uint8)
    for start in range(0, len(words), _AWQ_STRIP):
        strip = _awq_columns(words[start : start + _AWQ_STRIP])
        pairs = strip[0::2]
        pairs[: len(strip) // 2] |= strip[1::2] << 4
        codes[:, start // 2 : start // 2 + len(pairs)] = pairs.T
    return codes


GPTQ = Scheme((".qweight", ".qzeros", ".scales", ".g_idx"), _read_gptq)
AWQ = Scheme((".qweight", ".qzeros", ".scales"), _read_awq)
