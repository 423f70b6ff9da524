"""A pipeline is a list of passes that runs in one of MLIR's pass managers."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

from mxir.dialects.errors import Error
from mxir.lowering.passes import (
    BUILTIN_PASSES,
    ChooseLayouts,
    ConvertLinalg,
    ConvertToRocdl,
    CopyToLds,
    HoistEdgeChecks,
    PlaceBarriers,
    Prefetch,
    StageThroughLds,
    Tile,
)

if TYPE_CHECKING:
    from mlir import ir
    from mlir.passmanager import PassManager

Pass = str | Callable[["ir.Operation"], None]
"""An upstream pass as `mlir-opt` spells it, or a function or dataclass that takes the module."""


def pass_name(step: Pass | type) -> str:
    """A pass's `name` if it has one, else the name of its function or class, with dashes."""
    if isinstance(step, str):
        return re.split(r"[{(]", step)[0].strip()
    named = step if hasattr(step, "__name__") else type(step)
    field_names = (
        [f.name for f in dataclasses.fields(step)] if dataclasses.is_dataclass(step) else []
    )
    if isinstance(name := getattr(step, "name", None), str) and "name" not in field_names:
        return name
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", named.__name__.strip("_")).lower()


def pass_text(step: Pass) -> str:
    """A pass with its options, as in `mxir-opt --pass-pipeline`."""
    if isinstance(step, str):
        return step
    fields: Iterable[dataclasses.Field] = (
        dataclasses.fields(step) if dataclasses.is_dataclass(step) else ()
    )
    values = {field.name.replace("_", "-"): getattr(step, field.name) for field in fields}
    options = [f"{name}={_option_text(v)}" for name, v in values.items() if v is not None]
    return pass_name(step) + (f"{{{' '.join(options)}}}" if options else "")


def _option_text(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(_option_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


class Pipeline(Sequence[Pass]):
    """An immutable list of passes. A name may stand for an index, also in a slice.

    >>> pipeline = default_pipeline()
    >>> pipeline[:"convert-mx-to-rocdl"].without("mx-prefetch").insert_after("mx-tile", my_pass)
    """

    def __init__(self, passes: Iterable[Pass] = ()) -> None:
        if isinstance(passes, str) or not isinstance(passes, Iterable):
            raise Error(f"a pipeline is a list of passes, not {passes!r}")
        self._passes = tuple(map(_checked, passes))

    def __len__(self) -> int:
        return len(self._passes)

    def __iter__(self) -> Iterator[Pass]:
        return iter(self._passes)

    @overload
    def __getitem__(self, key: int | str) -> Pass: ...
    @overload
    def __getitem__(self, key: slice[Any, Any, Any]) -> Pipeline: ...
    def __getitem__(self, key: int | str | slice[Any, Any, Any]) -> Pass | Pipeline:
        def position(key: Any) -> Any:
            return self._position(key) if isinstance(key, str) else key

        if isinstance(key, slice):
            return Pipeline(self._passes[position(key.start) : position(key.stop) : key.step])
        return self._passes[int(position(key))]

    def __contains__(self, step: object) -> bool:
        return step in self._passes or step in self.names

    def __add__(self, other: Iterable[Pass]) -> Pipeline:
        return Pipeline([*self, *Pipeline(other)])

    def __radd__(self, other: Iterable[Pass]) -> Pipeline:
        return Pipeline(other) + self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline | list | tuple) and self._passes == tuple(other)

    def __hash__(self) -> int:
        return hash(self._passes)

    def __str__(self) -> str:
        return f"builtin.module({','.join(map(pass_text, self))})"

    def __repr__(self) -> str:
        return f"Pipeline({list(self._passes)!r})"

    @property
    def names(self) -> list[str]:
        return [pass_name(step) for step in self]

    @property
    def is_builtin(self) -> bool:
        """Whether its text says all that it does, so that its results may be kept."""
        return all(isinstance(step, str) or type(step) in BUILTIN_PASSES for step in self)

    def _position(self, name: str) -> int:
        count = self.names.count(name)
        if count != 1:
            problem = f"'{name}' {count} times; use an index" if count else f"no pass '{name}'"
            raise Error(f"the pipeline has {problem}. Its passes are {', '.join(self.names)}")
        return self.names.index(name)

    def replace(self, name: str, *passes: Pass) -> Pipeline:
        position = self._position(name)
        return self[:position] + passes + self[position + 1 :]

    def insert_before(self, name: str, *passes: Pass) -> Pipeline:
        return self.replace(name, *passes, self[name])

    def insert_after(self, name: str, *passes: Pass) -> Pipeline:
        return self.replace(name, self[name], *passes)

    def without(self, name: str) -> Pipeline:
        return self.replace(name)

    def run(self, text: str, filename: str = "<string>") -> str:
        """The text of a module after these passes."""
        from mxir.dialects.support.bindings import mlir_context
        from mxir.dialects.support.rehearsal import rehearse
        from mxir.dialects.support.text import parse, print_module

        rehearse(lambda: run_pipeline(builtin_prefix(self), parse(text, filename)), filename)
        with mlir_context():
            module = parse(text, filename)
            run_pipeline(self, module)
            return print_module(module.operation)


def _checked(step: Pass) -> Pass:
    if isinstance(step, type):
        raise Error(f"a pass is an instance: write {step.__name__}()")
    if not isinstance(step, str) and not callable(step):
        raise Error(f"a pass is a string, a function or a callable dataclass, not {step!r}")
    return step


def run_pipeline(
    pipeline: Pipeline,
    module: ir.Module,
    configure: Callable[[PassManager], None] = lambda manager: None,
) -> None:
    """Change `module` in place. MLIR knows only part of the dialect's rules, so this checks the
    rest before each Python pass."""
    from mxir.dialects.support.bindings import run_passes
    from mxir.dialects.verify import verify

    def verified(step: Callable[[ir.Operation], None]) -> Callable[[ir.Operation], None]:
        def run(op: ir.Operation) -> None:
            verify(op)
            step(op)

        return run

    steps = [s if isinstance(s, str) else (pass_name(s), verified(s)) for s in pipeline]
    run_passes(module, steps, configure)


def builtin_prefix(pipeline: Pipeline) -> Pipeline:
    """The passes before the user's first, which may be rehearsed: they have no side effects."""
    return Pipeline(itertools.takewhile(lambda step: Pipeline([step]).is_builtin, pipeline))


def default_pipeline() -> Pipeline:
    """From linalg, or any level of the `mx` dialect, to the LLVM dialect."""
    return Pipeline(
        [
            ConvertLinalg(),
            Tile(),
            HoistEdgeChecks(),
            ChooseLayouts(),
            "canonicalize",
            "cse",
            StageThroughLds(),
            Prefetch(),
            CopyToLds(),
            PlaceBarriers(),
            ConvertToRocdl(),
            "convert-scf-to-cf{allow-pattern-rollback=false}",  # its undo log grows quadratically
            "convert-vector-to-llvm",
            "convert-to-llvm",
            "reconcile-unrealized-casts",
        ]
    )
