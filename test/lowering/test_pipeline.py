"""Pipelines as lists, users' passes, and the IR between passes."""

import dataclasses
import traceback

import numpy as np
import pytest
from support import exact, poisoned, random, relative_error

import mxir

DEFAULT = mxir.default_pipeline()
SQUARE = np.ones((16, 16), "float16")


@pytest.mark.parametrize(("target", "layout"), [("gfx1100", "rr"), ("gfx1201", "cc")])
@pytest.mark.slow
def test_the_text_after_each_pass_finishes_with_the_right_result(rng, target, layout):
    a, b = (
        random(rng, (72, 136), "float16", layout[0]),
        random(rng, (136, 40), "float16", layout[1]),
    )
    schedule = mxir.Schedule(tile=(64, 64, 32), waves=(2, 2))
    text = mxir.plan(a, b, out_dtype="float32", schedule=schedule, target=target).kernels[0].mlir
    for done in range(1, len(DEFAULT) + 1):
        text = DEFAULT[done - 1 : done].run(text)
        assert mxir.Pipeline().run(text) == text
        d = poisoned((72, 40), "float32")
        mxir.launch(mxir.compile(text, pipeline=DEFAULT[done:]), 2, a, b, d, 1)
        assert relative_error(d, exact(a) @ exact(b)) < 1e-6, DEFAULT.names[done - 1]


@pytest.mark.parametrize("name", ["mx-stage-through-lds", "mx-prefetch"])
def test_optional_passes_change_the_code_but_not_the_result(rng, name):
    a, b = random(rng, (40, 136), "float16"), random(rng, (136, 48), "float16")
    plain, other = (
        mxir.plan(a, b, pipeline=p, device="sim") for p in (None, DEFAULT.without(name))
    )
    assert plain.kernels[0].llvm_ir != other.kernels[0].llvm_ir
    np.testing.assert_array_equal(plain(a, b), other(a, b))


@dataclasses.dataclass
class CountOps:
    op_name: str
    counts: list = dataclasses.field(default_factory=list)

    def __call__(self, module):
        self.counts.append(str(module).count(self.op_name))


def do_nothing(module):
    pass


def test_editing_by_name():
    tile_level = DEFAULT["mx-tile":"mx-hoist-edge-checks"] + DEFAULT["canonicalize":"mx-prefetch"]
    pipeline = tile_level.replace("cse", "cse", do_nothing).without("canonicalize")
    pipeline = pipeline.insert_before("mx-tile", CountOps("x", [1, 2])).insert_after(
        "do-nothing", "sccp"
    )
    assert str(pipeline) == (
        "builtin.module(count-ops{op-name=x counts=1,2},mx-tile,cse,do-nothing,sccp,mx-stage-through-lds)"
    )
    assert pipeline["do-nothing"] is pipeline[3] is do_nothing
    assert "sccp" in pipeline
    assert list(DEFAULT[:2]) + DEFAULT[2:] == DEFAULT == mxir.default_pipeline()
    with pytest.raises(mxir.Error, match=r"no pass 'mx-tiles'. Its passes are .*mx-tile, "):
        DEFAULT.without("mx-tiles")
    with pytest.raises(mxir.Error, match="'cse' 2 times"):
        DEFAULT.insert_after("cse", "cse")["cse"]


def test_a_users_pass_runs_at_every_compilation():
    counter = CountOps("mx.barrier")
    for _ in range(2):
        mxir.plan(
            SQUARE,
            SQUARE,
            pipeline=DEFAULT.insert_after("mx-place-barriers", counter),
            device="sim",
        )
    assert counter.counts == [2, 2]


def test_a_users_exception_keeps_its_traceback_and_the_next_compilation_works():
    def broken(module):
        return {}["missing"]

    with pytest.raises(KeyError, match="missing") as caught:
        mxir.plan(SQUARE, SQUARE, pipeline=DEFAULT.insert_after("mx-tile", broken), device="sim")
    assert traceback.extract_tb(caught.tb)[-1].line == 'return {}["missing"]'
    assert (
        mxir.plan(SQUARE, SQUARE, pipeline=[*DEFAULT, do_nothing], device="sim")(SQUARE, SQUARE)
        == 16
    ).all()


def misspell_edges(module):
    from mlir import ir

    def visit(op):
        if op.name == "mx.load":
            op.attributes["edge"] = ir.UnitAttr.get()
        return ir.WalkResult.ADVANCE

    module.walk(visit)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (DEFAULT[:"convert-scf-to-cf"], "has not been lowered to the LLVM dialect"),
        (DEFAULT.without("mx-tile"), "run mx-tile first"),
        (DEFAULT.insert_after("mx-tile", misspell_edges), "'mx.load' op has no attribute 'edge'"),
        (["no-such-pass"], "cannot add 'no-such-pass'"),
        ([CountOps], r"write CountOps\(\)"),
        ([3], "a pass is a string"),
        ("cse", "a pipeline is a list"),
    ],
)
def test_bad_pipelines(pipeline, message):
    with pytest.raises(mxir.Error, match=message):
        mxir.plan(SQUARE, SQUARE, pipeline=pipeline, device="sim")
