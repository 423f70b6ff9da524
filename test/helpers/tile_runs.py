"""Runs a small tile kernel on arrays, whose types it takes from them."""

import inspect
import re

import numpy as np
import pytest
from chips import CHIPS

import mxir
from mxir import tile
from mxir.dialects.hardware.targets import TARGETS

on_every_family = pytest.mark.parametrize("chip", [*CHIPS, "sm_90"])
# Descriptors with and without unaligned loads, and plain addresses.
on_each_transport = pytest.mark.parametrize("chip", ["gfx1201", "gfx1250", "sm_90"])


def type_of(argument, **promises):
    if not isinstance(argument, np.ndarray):
        return "i32" if isinstance(argument, int) else "f32"
    dense = [axis for axis, stride in enumerate(argument.strides) if stride == argument.itemsize]
    strides = [1 if [axis] == dense[-1:] else None for axis in range(argument.ndim)]
    promises = {"align": 16, "compact": True} | promises
    steps = [
        argument.ctypes.data,
        *(x for x, known in zip(argument.strides, strides, strict=True) if not known),
    ]
    promises["align"] = int(np.gcd.reduce([promises["align"], *steps]))
    length = argument.shape[strides.index(1)] if 1 in strides else 1
    promises.setdefault("multiple", int(np.gcd(length, 8)))
    return tile.array(argument.dtype.name, (None,) * argument.ndim, strides, **promises)


def compiled(function, chip, *arguments, **promises):
    names = inspect.signature(function).parameters
    types = {name: type_of(x, **promises) for name, x in zip(names, arguments, strict=True)}
    return mxir.compile(tile.kernel(**types)(function), target=chip)


def launched(function, chip, *arguments, grid=1, **promises):
    kernel = compiled(function, chip, *arguments, **promises)
    mxir.launch(kernel, grid, *arguments)
    return kernel


def rows_of(chip, per_lane=4):
    """Four waves, which hold copies of any tile of fewer than 32 rows."""
    return tile.Blocked((1, per_lane), (TARGETS[chip].wave_size // 8, 8), (4, 1), (1, 0))


def access_bits(kernel, kind):
    """The widths of its "load" or "store" instructions for arrays."""
    if kernel.signature.target == "sm_90":
        name = {"load": "ld", "store": "st"}[kind]
        found = re.findall(rf"\b{name}\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", kernel.asm)
        return {int(count or 1) * int(bits) for count, bits in found}
    names = {"dword": 32, "dwordx2": 64, "dwordx4": 128, "short": 16, "ushort": 16, "u16": 16}
    found = re.findall(rf"\b(?:buffer|global)_{kind}_(?:d16_(?:hi_)?)?([a-z0-9]+)", kernel.asm)
    return {names.get(x) or int(x[1:]) for x in found}
