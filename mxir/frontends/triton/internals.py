"""All that touches Triton's internals: a driver with no GPU, and the launches that it diverts."""

from __future__ import annotations

import contextlib
import copy
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mxir.devices.simulator.families import Family
from mxir.dialects.errors import Error

TESTED_VERSIONS = ("3.8", "3.9")


@dataclass(frozen=True)
class Compiled:
    name: str
    waves: int
    lds_bytes: int
    llvm_ir: str
    asm: str


Launch = Callable[[Compiled, tuple[int, int, int], list[tuple[str, Any]]], None]
"""Takes a kernel, its grid, and the name and value of each parameter that it has in LLVM IR."""


def require_triton() -> Path:
    """The folder of a Triton that is known to work."""
    if not find_spec("triton"):
        raise Error("mxir.triton needs Triton; add it with: pip install triton")
    import triton

    if ".".join(triton.__version__.split(".")[:2]) not in TESTED_VERSIONS:
        tested = " and ".join(TESTED_VERSIONS)
        raise Error(
            f"mxir.triton works with Triton {tested}, but {triton.__version__} is installed"
        )
    if triton.knobs.runtime.interpret:
        raise Error("TRITON_INTERPRET is set, so Triton compiles nothing to simulate; unset it")
    return Path(triton.__file__).parent


@contextlib.contextmanager
def diverted(chip: str, family: Family, launch: Launch, all_configs: bool) -> Iterator[None]:
    from triton.compiler import CompiledKernel
    from triton.runtime import Autotuner, driver

    def launcher(kernel: Any) -> Callable[..., None]:
        kernel._init_handles()  # it refuses a kernel that needs more than the chip has
        return functools.partial(_launch, launch, kernel)

    tune = functools.partialmethod(_tune, _own_tuning(), all_configs, {})
    with (
        patch.object(driver, "_active", _Driver(chip, family)),
        patch.object(CompiledKernel, "run", property(launcher)),
        patch.object(Autotuner, "run", tune),
    ):
        yield


class _Driver:
    def __init__(self, chip: str, family: Family) -> None:
        self._chip, self._family = chip, family
        # Triton's tutorials read these. The numbers of units and registers are no chip's.
        properties = {
            **{"arch": chip, "warpSize": family.wave_size, "max_shared_mem": family.lds_kib * 1024},
            **{"multiprocessor_count": 4, "max_num_regs": 1 << 16, "max_threads_per_sm": 2048},
        }
        self.utils = types.SimpleNamespace(
            get_device_properties=lambda device: properties, load_binary=self._load_binary
        )

    def _load_binary(self, *_: object) -> tuple[None, None, int, int, int]:
        """With no module, Triton has none to unload after this driver has gone."""
        return None, None, 256, 0, 1024

    def launcher_cls(self, *_: object) -> None:
        return None

    def get_current_device(self) -> str:
        return f"mxir:{self._chip}"  # Triton keeps its compiled kernels by device

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("hip", self._chip, self._family.wave_size)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_interface(self) -> None:
        raise Error("the simulator does not model time, so Triton cannot benchmark in it")

    get_benchmarker = get_device_interface


def _launch(launch: Launch, kernel: Any, x: int, y: int, z: int, *arguments: Any) -> None:
    from triton.runtime import _allocation

    facts, values = kernel.metadata, arguments[6:]  # after the stream, the function and the hooks
    if "llir" not in kernel.asm:
        raise Error("Triton has kept no LLVM IR to simulate; unset TRITON_STORE_BINARY_ONLY")
    names, kinds = map(str, kernel.src.signature), kernel.src.signature.values()
    flat = [x for each in zip(names, kinds, values, strict=True) for x in _flattened(*each)]
    size, scratch = x * y * z * getattr(facts, "global_scratch_size", 0), None
    if size:
        scratch = _allocation._allocator.get()(size, facts.global_scratch_align, 0)
    compiled = Compiled(
        facts.name, facts.num_warps, facts.shared, kernel.asm["llir"], kernel.asm["amdgcn"]
    )
    launch(compiled, (x, y, z), [*flat, ("the scratch memory", scratch), ("the profile", None)])


def _flattened(name: str, kind: str | Sequence[Any], value: Any) -> Iterator[tuple[str, Any]]:
    from triton.backends.driver import decompose_descriptor
    from triton.runtime.jit import TensorWrapper

    if not isinstance(kind, str):
        for place, member in enumerate(zip(kind, value, strict=True)):
            yield from _flattened(f"{name}[{place}]", *member)
    elif kind.startswith("tensordesc"):
        for part in decompose_descriptor(value):
            yield from _flattened(name, "", part)
    elif kind != "constexpr":
        yield name, value.base if isinstance(value, TensorWrapper) else value


@functools.cache
def _own_tuning() -> Callable[..., Any]:
    from triton.runtime import Autotuner

    return Autotuner.run


def _tune(
    tuner: Any,
    run: Callable[..., Any],
    all_configs: bool,
    choices: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Triton's tuner, which finds that all configurations are as fast, and so takes the first."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime import OutOfResources

    def once(call: Callable[[], None], **_: object) -> list[float]:
        call()
        return [0.0] * 3

    def first_that_fits(named: dict[str, Any]) -> list[Any]:
        configs = type(own).prune_configs(own, named)
        for config in configs:
            with contextlib.suppress(OutOfResources, CompileTimeAssertionFailure):
                tuner.fn.run(*args, **{**named, "warmup": True}, **config.all_kwargs()).run  # noqa: B018
                return [config]
        return configs[:1]

    # What is chosen here stays out of Triton's caches, which hold the choices for real GPUs.
    own = copy.copy(tuner)
    own.cache, own.cache_results, own.do_bench = choices.setdefault(tuner, {}), False, once
    if not all_configs:
        own.prune_configs = first_that_fits
    result = run(own, *args, **kwargs)
    tuner.best_config = own.best_config
    return result
