"""The structures and constants of runtime/simulator.h."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p

MAX_WAVES = 32
SLOT_BYTES = 64
RESULT_SLOT = 3
ARGUMENT_BYTES = 8  # each argument of the kernel has a place of this size
MAX_FINDINGS = 64
MAX_MARKS = 16
INTERRUPTED = 2  # for Launch.must_stop
RELEASES_LDS, RELEASES_MEMORY, ACQUIRES_MEMORY = 1, 2, 4  # for Site.orders
RELEASES_DEVICE, ACQUIRES_DEVICE = 8, 16
WANTED_BYTES_OFFSET = (RESULT_SLOT + 1) * SLOT_BYTES  # in a lane
TOUCHES_BYTES = 24

UPDATES = (
    *("add", "min", "max", "fadd", "fmin", "fmax", "sub", "and", "or", "xor", "umin", "umax"),
    *("xchg", "cmpxchg"),
)

FORMATS = (
    *("f16", "bf16", "f32", "f64", "fp8", "bf8", "fp8fnuz", "bf8fnuz", "fp6", "bf6", "fp4"),
    *("i8", "u8", "i4", "u4", "i32"),
)


def _each(type_: type, names: str) -> list[tuple[str, type]]:
    return [(name, type_) for name in names.split()]


class Site(ctypes.Structure):
    _fields_ = (
        ("execute", c_void_p),
        *_each(c_uint32, "bytes alignment offset element_bytes pending axis"),
        *_each(c_uint32, "room orders has_wanted_bytes update is_poll"),
        *_each(c_uint32, "a_format b_format a_selector b_selector acc_format"),
        *_each(c_uint32, "size k half is_tied clamps is_scaled"),
    )


class Region(ctypes.Structure):
    _fields_ = _each(c_uint64, "begin end is_written")


class Shadow(ctypes.Structure):
    _fields_ = (*_each(c_uint64, "begin end"), *_each(c_void_p, "loads stores atomics"))


class Finding(ctypes.Structure):
    _fields_ = (
        ("kind", c_char_p),
        *_each(c_uint64, "workgroup address"),
        *_each(c_int32, "site wave lane other_site"),
        ("other", c_int64),
    )


class Suspect(ctypes.Structure):
    _fields_ = (("finding", Finding), *_each(c_uint32, "loaders storers"))


class Printed(ctypes.Structure):
    _fields_ = (*_each(c_uint64, "workgroup bits"), *_each(c_int32, "site position"))


class Launch(ctypes.Structure):
    _fields_ = (
        *_each(c_void_p, "kernel arguments sites regions shadows chosen released"),
        *_each(c_uint64, "workgroup_count next_workgroup"),
        ("grid", c_uint32 * 3),
        *_each(c_uint32, "shadow_count granule_bits"),
        *_each(c_uint32, "region_count waves lds_bytes stack_bytes is_checking must_stop"),
        *_each(c_uint32, "takes_turns clock idle_polls"),
        ("wave_order", c_uint32 * MAX_WAVES),
    )


class Worker(ctypes.Structure):
    _fields_ = (
        *_each(c_void_p, "stacks workgroup conflict_cycles printed suspects"),
        *_each(c_uint64, "printed_count printed_room"),
        *_each(c_uint32, "finding_count is_paused"),
        ("findings", Finding * MAX_FINDINGS),
    )
