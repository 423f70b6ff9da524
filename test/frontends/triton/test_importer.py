"""The reader of LLVM IR, on forms that Triton's kernels have only now and then. It needs no Triton."""

import struct
from pathlib import Path

import numpy as np
import pytest

import mxir
from mxir.devices.arguments import Arguments, Region, bounds_of
from mxir.dialects.signature import Signature
from mxir.frontends.triton.importer import import_kernel


def run(body):
    """One wave of a kernel in which %lane stores to %mine."""
    text = f"""define amdgpu_kernel void @k(ptr addrspace(1) inreg captures(none) %y) #0 {{
      %lane = tail call range(i32 0, 1024) i32 @llvm.amdgcn.workitem.id.x()
      %mine = getelementptr inbounds nuw [8 x i8], ptr addrspace(1) %y, i32 %lane
      {body}
    }}"""
    lowered, y = import_kernel(text, 0, Path("/")).lowered, np.zeros(32, "i8")
    region = Region("y", *bounds_of(y), is_written=True)
    arguments = Arguments((struct.pack("Q", region.begin), bytes(8)), (region,))
    kernel = mxir.Kernel("k", b"", Signature("gfx1201", 1, ()), lowered)
    mxir.Simulator().run(kernel, (1, 1, 1), arguments)
    return y


def test_lanes_meet_again_whatever_the_order_of_blocks():
    """The exit stands before its loop, the loop has two back edges, and one of them comes early."""
    votes = run("""br label %head
    exit:
      %all = call i32 @llvm.amdgcn.ballot.i32(i1 true)
      %both = and i32 %all, %met
      store i32 %both, ptr addrspace(1) %mine, align 4
      ret void
    head:  ; preds = %0, %body, %"rare one"
      %i = phi i32 [ 0, %0 ], [ %next, %body ], [ %next, %"rare one" ]
      %before = phi i32 [ -1, %0 ], [ %met, %body ], [ %met, %"rare one" ]
      %active = call i32 @llvm.amdgcn.ballot.i32(i1 true)
      %met = and i32 %active, %before
      %next = add nuw nsw i32 %i, 1
      %ends = icmp samesign ugt i32 %i, 2
      br i1 %ends, label %exit, label %body
    "rare one":
      store i32 5, ptr addrspace(1) %mine, align 4
      br label %head
    body:
      switch i32 %lane, label %head [
        i32 3, label %"rare one"
        i32 7, label %"rare one"
      ]""")
    assert votes.tolist() == [0xFFFFFFFF] * 32


@pytest.mark.slow
def test_no_access_needs_more_than_16_bytes_of_alignment():
    body = """%next = getelementptr i8, ptr addrspace(1) %y, i64 16
      store <4 x i64> splat (i64 9), ptr addrspace(1) %y, align 32
      store <4 x i64> splat (i64 9), ptr addrspace(1) %next, align 32
      ret void"""
    assert run(body)[:7].tolist() == [9] * 6 + [0]


LITERALS = {
    "float 1.000000e-01": np.float32(0.1),
    "float 0x3FB99999A0000000": np.float32(0.1),
    "float f0xBF490FDB": np.float32(-np.pi / 4),
    "float -inf": np.float32(-np.inf),
    "float +qnan": np.float32(np.nan),
    "half 0xHC100": np.float16(-2.5),
    "double -0.000000e+00": np.float64(-0.0),
    "i64 -9223372036854775808": np.int64(-1 << 63),
    "<2 x i16> splat (i16 -2)": np.int16([-2, -2]),
    "<2 x half> <half poison, half 1.5>": np.float16([0, 1.5]),
}


@pytest.mark.slow
def test_literals_of_old_and_new_releases():
    lines = [
        f"%p{n} = getelementptr i64, ptr addrspace(1) %y, i64 {n}\n"
        f"store {text}, ptr addrspace(1) %p{n}, align 8"
        for n, text in enumerate(LITERALS)
    ]
    expected = b"".join(value.tobytes().ljust(8, b"\0") for value in LITERALS.values())
    assert run("\n".join([*lines, "ret void"])).tobytes().startswith(expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%x = alloca i32, align 4, addrspace(5)", "alloca is not known"),
        ("call void @elsewhere()", "elsewhere is not known"),
        ("%x = add i32 %lane,", "cannot read this LLVM IR"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(mxir.IRError, match=message):
        run(f"{line}\nret void")
