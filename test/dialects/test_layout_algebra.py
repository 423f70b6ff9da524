"""The algebra's laws, against tables that list every holder's element one by one."""

import functools
import itertools
import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mxir
from mxir.dialects.elements import F16
from mxir.dialects.layouts.encodings import Blocked, Linear, Shared
from mxir.dialects.layouts.layout import Layout, steps
from mxir.dialects.layouts.linear_map import LinearMap
from mxir.dialects.types import LdsType

few = settings(max_examples=25)
sides = st.sampled_from([1, 2, 4])
shapes = st.lists(sides, min_size=1, max_size=3).map(tuple)
maps = st.lists(st.integers(0, 31), min_size=5, max_size=5).map(lambda x: LinearMap(tuple(x)))


@st.composite
def layouts(draw, shape=None):
    """On four lanes of two waves, of which any may hold copies."""
    shape = shape or draw(shapes)
    rank = len(shape)
    bases = [basis for axis, size in enumerate(shape) for basis in steps(rank, axis, 1, size)]
    bases = draw(st.permutations(bases + [(0,) * rank] * 3))
    return Layout(shape, tuple(filter(any, bases[3:])), tuple(bases[:2]), (bases[2],))


def table(layout):
    """By (wave, lane, register), in ascending order. The bases of a layout never overlap."""
    bases = layout.registers + layout.lanes + layout.waves
    counts = (1 << len(x) for x in (layout.waves, layout.lanes, layout.registers))
    return {
        holder: tuple(
            sum(basis[axis] for bit, basis in enumerate(bases) if number >> bit & 1)
            for axis in range(len(layout.shape))
        )
        for number, holder in enumerate(itertools.product(*map(range, counts)))
    }


def held(layout, move=tuple, by=2):
    """The set of elements of each lane, or with `by=1` of each wave."""
    elements = {}
    for holder, coordinate in table(layout).items():
        elements.setdefault(holder[:by], set()).add(move(coordinate))
    return elements


@few
@given(maps, maps)
def test_composition_applies_one_map_after_the_other(second, first):
    for number in range(32):
        chosen = (image for bit, image in enumerate(first.images) if number >> bit & 1)
        assert (second @ first)(number) == second(functools.reduce(operator.xor, chosen, 0))


@few
@given(maps, st.permutations(range(10)))
def test_the_inverse_gives_the_least_number_with_each_image(extra, order):
    # Triangular, so that every number is reached.
    columns = [1 << bit | x % (1 << bit) for bit, x in enumerate(extra.images)] + [*extra.images]
    map_ = LinearMap(tuple(columns[x] for x in order))
    least = {map_(number): number for number in reversed(range(1024))}
    assert list(map(map_.inverse(), range(32))) == [least[image] for image in range(32)]


@few
@given(layouts())
def test_holder_inverts_element(layout):
    first = {}
    for (wave, lane, register), coordinate in table(layout).items():
        assert layout.element(register, lane, wave) == coordinate
        assert layout.holder(coordinate) == first.setdefault(coordinate, (register, lane, wave))
    assert len(first) == math.prod(layout.shape)


@few
@given(shapes.flatmap(lambda shape: st.tuples(layouts(shape), layouts(shape))))
def test_a_conversion_finds_each_wanted_element(pair):
    source, wanted = pair
    conversion = source.conversion_to(wanted)
    for number, coordinate in enumerate(table(wanted).values()):
        assert source.element(*source.split(conversion(number))) == coordinate
    for by, stays in ((1, source.stays_in_waves), (2, source.stays_in_lanes)):
        has, needs = held(source, by=by), held(wanted, by=by)
        assert stays(wanted) == all(needs[x] <= has[x] for x in needs)


@few
@given(layouts(), st.data())
def test_a_permutation_moves_no_element(layout, data):
    order = data.draw(st.permutations(range(len(layout.shape))))
    permuted = layout.permuted(order)
    assert table(permuted) == {h: tuple(c[x] for x in order) for h, c in table(layout).items()}
    assert permuted.permuted([order.index(x) for x in sorted(order)]) == layout


@few
@given(layouts().filter(lambda layout: len(layout.shape) > 1), st.data())
def test_a_slice_lies_where_its_lines_lay(layout, data):
    axis = data.draw(st.integers(0, len(layout.shape) - 1))
    assert held(layout.sliced(axis)) == held(layout, lambda c: c[:axis] + c[axis + 1 :])
    assert layout.transposed().sliced(-1) == layout.sliced(-2)


@few
@given(layouts(), st.data())
def test_a_part_folds_the_tile_onto_itself(layout, data):
    shape = tuple(min(size, data.draw(sides)) for size in layout.shape)
    assert held(layout.part(shape)) == held(layout, lambda c: tuple(map(operator.mod, c, shape)))


@few
@given(layouts())
def test_a_reshape_keeps_the_row_major_order(layout):
    elements = list(itertools.product(*map(range, layout.shape)))
    flat = layout.reshaped((len(elements),))
    assert table(flat) == {h: (elements.index(c),) for h, c in table(layout).items()}
    assert flat.reshaped(layout.shape) == layout


@few
@given(layouts())
def test_the_linear_encoding_states_any_layout(layout):
    encoding, larger = Linear.of(layout), tuple(2 * size for size in layout.shape)
    assert encoding.layout(layout.shape, F16) == layout
    assert encoding.layout(larger, F16).part(layout.shape) == layout


@few
@given(st.lists(sides, min_size=12, max_size=12), *[st.permutations(range(3))] * 2)
def test_a_blocked_encoding_permutes_as_its_layout_does(sizes, fastest, order):
    per_lane, lanes, waves, shape = (sizes[start::4] for start in range(4))
    encoding, shape = Blocked(per_lane, lanes, waves, fastest), tuple(4 * x for x in shape)
    wanted = encoding.layout(shape, F16).permuted(order)
    assert encoding.permuted(order).layout(wanted.shape, F16) == wanted


@few
@given(st.lists(st.integers(0, 7), max_size=3), st.permutations(range(2)))
def test_a_position_in_lds_leads_back_to_its_element(swizzle, order):
    buffer = LdsType((8, 8), F16, Shared(order, swizzle=swizzle))
    for coordinate in itertools.product(range(8), repeat=2):
        assert buffer.coordinate(buffer.position(coordinate)) == coordinate


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lanes": []}, "needs lanes"),
        ({"lanes": [[1], [0, 1]]}, "one rank"),
        ({"lanes": [[0]] * 33}, "the limit is 32"),
        ({"lanes": [[1], [4]]}, "the steps 1, 2, 4"),
        ({"lanes": [[1], [1]]}, "the steps 1, 2, 4"),
        ({"lanes": [[1, 1]]}, "the steps 1, 2, 4"),
        ({"lanes": [[1]], "registers": [[0]]}, "may be zero"),
    ],
)
def test_bad_bases_are_refused(fields, message):
    with pytest.raises(mxir.Error, match=message):
        Linear(**fields)
