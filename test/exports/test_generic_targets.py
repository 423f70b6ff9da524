"""gfx11-generic and gfx12-generic: their code objects, and which chip gets which kernels."""

import ctypes
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hip_stand_in import STATUSES
from support import HIP_HEADERS, HIP_LIBRARIES, exact, needs, poisoned, random, relative_error

import mxir
from mxir import tile
from mxir.dialects.hardware.targets import TARGETS

# LLVM 22's AMDGPUUsage: the chips of each, and its number in an ELF header.
GENERIC = {
    "gfx11-generic": ([f"gfx11{x}{y}" for x in "05" for y in "0123"], 0x54),
    "gfx12-generic": (["gfx1200", "gfx1201"], 0x59),
}


def marking(name, target):
    """A kernel that writes the place of its target in the table."""

    def mark(x):
        encoding = tile.Blocked((1, 1), (1, 32), (1, 1), order=(1, 0))
        x.store(tile.full((1, 32), list(TARGETS).index(target), "i32", encoding), (0, 0))

    mark.__name__ = name
    return mxir.compile(tile.kernel(x=tile.array("i32", (1, 32), (32, 1)))(mark), target=target)


@pytest.fixture(scope="module")
def kernels():
    pairs = ("one", "gfx11-generic"), ("one", "gfx1151"), ("two", "gfx11-generic")
    return [marking(*pair) for pair in (*pairs, ("one", "gfx12-generic"))]


@pytest.fixture(scope="module")
def folder(kernels, tmp_path_factory):
    mxir.export(kernels, folder := tmp_path_factory.mktemp("generic"))
    return folder


CHOICES = [
    ("gfx1151", {"one": "gfx1151", "two": "gfx11-generic"}),
    ("gfx1102", {"one": "gfx11-generic", "two": "gfx11-generic"}),
    ("gfx1200", {"one": "gfx12-generic"}),
]


@pytest.mark.parametrize("name", GENERIC)
def test_a_generic_target_fits_the_least_of_its_chips(name):
    generic, chips = TARGETS[name], [TARGETS[x] for x in GENERIC[name][0]]
    assert generic.chips == tuple(chip.name for chip in chips)
    assert generic.vgprs_per_simd == min(chip.vgprs_per_simd for chip in chips)
    assert generic.lds_bytes == min(chip.lds_bytes for chip in chips)


def test_only_generic_code_has_version_6(kernels):
    for kernel in kernels:
        abi_version, machine, generic_version = (kernel.hsaco[x] for x in (8, 48, 51))
        if (target := kernel.signature.target) in GENERIC:
            assert (abi_version, machine, generic_version) == (4, GENERIC[target][1], 1)
        else:
            assert (abi_version, generic_version) == (3, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "chip"), [("gfx11-generic", "gfx1103"), ("gfx12-generic", "gfx1200")]
)
def test_a_gemm_for_a_generic_target_runs_on_its_chips(name, chip, hip, rng):
    hip.chips = ["gfx942", chip]
    a, b = random(rng, (40, 72), "f2"), random(rng, (72, 24), "f2", "c")
    d = mxir.gemm(a, b, out=poisoned((40, 24), "f4"), target=name)
    assert relative_error(d, exact(a) @ exact(b)) < 1e-6
    assert [(x.gpu, x.kernel.signature.target) for x in hip.launches] == [(1, name)]
    with pytest.raises(mxir.Error, match=f"the target is {name}, but the GPU is hip:0"):
        mxir.gemm(a, b, target=name, device="hip:0")


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERIC)
def test_a_large_gemm_keeps_to_the_registers_that_llvm_counts(name):
    a = np.zeros((4096, 4096), "f2")
    report = mxir.plan(a, a.T, target=name, device="sim").kernels[0].report
    own = mxir.plan(a, a.T, target=TARGETS[name].chips[-1], device="sim").kernels[0].report
    assert (report.spills, report.loop.cyc) == (0, own.loop.cyc)
    assert report.occupancy == own.occupancy


@pytest.mark.parametrize(("chip", "chosen"), CHOICES, ids=["own", "generic", "other family"])
def test_python_takes_a_chips_own_kernel_and_else_the_generic_one(folder, hip, chip, chosen):
    hip.chips = [chip]
    for export in (mxir.load(folder), mxir.load(folder, target=chip, device="sim")):
        assert (list(export), export.target) == (list(chosen), chosen["one"])
        for name, target in chosen.items():
            export[name](1, x := poisoned((1, 32), "i4"))
            assert (x == list(TARGETS).index(target)).all()
    assert len(hip.launches) == len(chosen)


def test_a_generic_target_can_be_asked_for_and_covers_no_other_chip(folder, hip):
    hip.chips = ["gfx1250", "gfx1151"]
    mxir.load(folder, target="gfx11-generic")["one"](1, x := poisoned((1, 32), "i4"))
    assert (x == list(TARGETS).index("gfx11-generic")).all()
    with pytest.raises(mxir.Error, match=r"but the GPU is hip:0 \(gfx1250\)"):
        mxir.load(folder, device="hip:0")


def test_a_runtime_that_refuses_generic_code_is_explained(folder, hip):
    hip.fail("hipModuleLoadData", STATUSES["NoBinaryForGpu"])
    with pytest.raises(mxir.Error, match=r"NoBinaryForGpu; code for gfx12-generic needs ROCm 6\.4"):
        mxir.load(folder)["one"](1, poisoned((1, 32), "i4"))


@needs(HIP_HEADERS and shutil.which("cc"), "a C compiler and HIP's headers")
@pytest.mark.slow
def test_the_c_chooses_likewise(folder, hip, tmp_path):
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    inputs = ["-isystem", HIP_HEADERS, folder / "mxir.c", hip.library]
    subprocess.run(["cc", *flags, *inputs, "-o", tmp_path / "kernels.so"], check=True)
    library, handle = ctypes.CDLL(str(tmp_path / "kernels.so")), ctypes.c_void_p()
    for chip, chosen in CHOICES:
        hip.chips = [chip]
        assert library.mxir_open(ctypes.byref(handle), bytes(folder)) == 0
        assert len(hip.modules) == len(chosen)
        for name in ("one", "two"):
            x = hip.array(poisoned((1, 32), "i4"))
            problem = (ctypes.c_int64 * 8)(1, 1, 1, 1, 32, x.address, 32, 1)
            status = library[f"mxir_{name}"](handle, problem, None)
            assert status == (0 if name in chosen else STATUSES["InvalidValue"])
            assert status or (x.get() == list(TARGETS).index(chosen[name])).all()
        assert library.mxir_close(handle) == 0
    for hip.chips in (["gfx1250"], ["gfx1170"]):
        assert library.mxir_open(ctypes.byref(handle), bytes(folder)) == STATUSES["NoBinaryForGpu"]


COMGR = """
import ctypes, json, sys
from ctypes import byref, c_size_t, c_uint64
comgr = ctypes.CDLL(sys.argv[1])

def call(name, *arguments):
    assert comgr["amd_comgr_" + name](*arguments) == 0, name

def text(name, handle):
    call(name, handle, byref(size := c_size_t()), None)
    call(name, handle, byref(size), found := ctypes.create_string_buffer(size.value))
    return found.value.decode()

image = open(sys.argv[2], "rb").read()
call("create_data", 8, byref(data := c_uint64()))  # an executable
call("set_data", data, c_size_t(len(image)), image)
facts = {"isa": text("get_data_isa_name", data)}
call("get_isa_metadata", facts["isa"].encode(), byref(metadata := c_uint64()))
for key in ("TotalNumVGPRs", "VGPRAllocGranule", "LocalMemorySize"):
    call("metadata_lookup", metadata, key.encode(), byref(value := c_uint64()))
    facts[key] = int(text("get_metadata_string", value))
print(json.dumps(facts))
"""


@needs(HIP_LIBRARIES, "AMD's HIP runtime")
@pytest.mark.slow
@pytest.mark.parametrize("name", GENERIC)
def test_amds_code_object_manager_reads_it_and_agrees_with_the_table(name, folder):
    """HIP asks that library for a code object's target. It needs no GPU."""
    paths = HIP_LIBRARIES / "libamd_comgr.so", next(folder.glob(f"{name}-*.hsaco"))
    preloaded = {"LD_PRELOAD": " ".join(map(str, HIP_LIBRARIES.glob("libstdc++.so.6")))}
    output = subprocess.check_output(
        [sys.executable, "-c", COMGR, *paths], env=os.environ | preloaded
    )
    assert json.loads(output) == {
        "isa": f"amdgcn-amd-amdhsa--{name}",
        "TotalNumVGPRs": TARGETS[name].vgprs_per_simd,
        "VGPRAllocGranule": TARGETS[name].vgpr_granule,
        "LocalMemorySize": TARGETS[name].lds_bytes,
    }
