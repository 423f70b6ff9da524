"""Faults in Triton's kernels are found at their line, and what only looks like one is not."""

from pathlib import Path

import pytest
import torch
import triton
import triton_programs as programs

import mxir

pytestmark = pytest.mark.slow
LINES = Path(programs.__file__).read_text().splitlines()


@pytest.fixture(params=["gfx1100", "gfx1201", "gfx942"])
def chip(request):
    with mxir.triton.simulate(request.param):
        yield request.param


def mark_at(position):
    assert position.file == programs.__file__
    return LINES[position.line - 1].partition("  # ")[2]


def findings(kernel, *arguments, **options):
    with pytest.raises(mxir.SimulationError) as raised:
        kernel(*arguments, **options)
    return {(x.kind, mark_at(x.position)) for x in raised.value.findings}


def integers(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def test_a_load_with_no_mask(chip):
    x, y = torch.rand(1024)[:300], torch.zeros(300)
    assert findings(programs.copy[(2,)], x, y, 300, False) == {("load-outside", "loads x")}
    programs.copy[(2,)](x, y, 300, True)
    assert torch.equal(x, y)


def test_a_barrier_that_the_source_lacks(chip):
    x, box, y = torch.rand(3, 256)
    assert findings(programs.reverse[(1,)], x, box, y, False) == {
        ("load-after-store", "loads the box")
    }
    programs.reverse[(1,)](x, box, y, True)
    assert torch.equal(y, x.flip(0))


def test_a_barrier_deleted_from_the_compiled_code(chip, monkeypatch):
    arguments = (*torch.rand(2, 32, 32), 64 if chip == "gfx942" else 32, True)
    stages = programs.transpose[(1,)](*arguments).asm
    lines = stages["llir"].splitlines(keepends=True)
    monkeypatch.setitem(stages, "llir", "".join(x for x in lines if "s.barrier" not in x))
    assert findings(programs.transpose[(1,)], *arguments) == {("read-after-write", "reads columns")}


def test_gluons_copies_and_a_missing_wait():
    x, y = torch.rand(2, 256), torch.zeros(256)
    with mxir.triton.simulate("gfx942"):
        programs.two_copies[(1,)](x, y, 0)
        assert torch.equal(y, x[0] - x[1])
        found = findings(programs.two_copies[(1,)], x, y, 1)
    assert found == {("read-before-wait", "reads the second")}


def test_a_race_between_programs_and_the_lock_that_ends_it(chip):
    x, total, lock = torch.randint(100, (5, 256)), torch.zeros(256, dtype=torch.int64), integers(1)
    programs.add_under_lock[(5,)](x, total, lock, True)
    assert torch.equal(total, x.sum(0))
    assert findings(programs.add_under_lock[(5,)], x, total, lock, False) == {
        ("two-workgroups", "adds to it"),
        ("load-across-workgroups", "loads the total"),
    }


def test_programs_wait_for_later_ones(chip):
    box, y = integers(2, 7, 128)
    programs.meet[(7,)](box, y, integers(1), 7)
    assert torch.equal(y, (1000 * torch.arange(7)[:, None] + torch.arange(128)).roll(-1, 0))


def test_a_wait_that_is_too_short_or_endless():
    box, y = integers(2, 3, 128)
    with mxir.triton.simulate("gfx1201"):
        with pytest.raises(mxir.SimulationError, match=r"polling .* of arrived.*\[deadlock"):
            programs.meet[(3,)](box, y, integers(1), 4)
        found = findings(programs.meet[(3,)], box, y, integers(1), 0)
    assert {kind for kind, _ in found} == {"load-across-workgroups"}


def test_updates_that_change_nothing_are_no_deadlock():
    peak = integers(1)
    with mxir.triton.simulate("gfx1201"):
        programs.running_maximum[(1,)](peak, 40000, num_warps=1)
    assert peak.item() == 5


def test_a_racing_load_counts_only_in_a_wave_that_uses_it(chip):
    x, y = integers(1), integers(256)
    programs.increment[(1,)](x, y, False)
    assert x.item() == 1
    assert findings(programs.increment[(1,)], x, y, True) == {("store-after-load", "increments")}


def test_an_assertion(chip):
    programs.asserts[(1,)](6)
    with pytest.raises(mxir.SimulationError, match="n is too small") as raised:
        programs.asserts[(1,)](5)
    assert mark_at(raised.value.findings[0].position) == "asserts"


def test_a_pointer_to_no_tensor():
    with mxir.triton.simulate("gfx1201"), pytest.raises(mxir.SimulationError, match="load-outside"):
        programs.follow[(1,)](torch.tensor([1 << 20]), torch.zeros(64))


@pytest.mark.parametrize("swizzles", [False, True])
def test_bank_conflicts(swizzles):
    with mxir.triton.simulate("gfx1201") as simulation:
        programs.transpose[(1,)](*torch.rand(2, 32, 32), 32, swizzles)
    conflicts = {mark_at(position): count for position, count in simulation.bank_conflicts.items()}
    assert conflicts == ({} if swizzles else {"reads columns": 32 * 31})


@pytest.mark.parametrize(
    ("kind", "name"), [("print", "tl.device_print"), ("asm", "inline assembly")]
)
def test_what_the_simulator_lacks_is_refused(kind, name):
    with mxir.triton.simulate("gfx1201"), pytest.raises(mxir.IRError, match=name):
        programs.unknown[(1,)](integers(1), kind)


def test_too_much_lds_is_tritons_own_error():
    import triton_twins

    a = torch.zeros(256, 64)
    with mxir.triton.simulate("gfx942"), pytest.raises(triton.OutOfResources, match="65536"):
        triton_twins.gemm[(1, 1)](a, a, a, 16, 16, 64, 64, 64, 64, num_warps=16)
