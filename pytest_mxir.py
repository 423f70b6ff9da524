"""pytest's option `--simulate-triton`.

pytest loads this wherever mxir is installed. So it lies outside the package, and imports nothing
until the option is given.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup("mxir")
    group.addoption(
        "--simulate-triton",
        metavar="CHIP",
        help="run Triton's kernels in mxir's simulator of this chip, such as gfx1201",
    )
    group.addoption(
        "--simulate-all-configs",
        action="store_true",
        help="with --simulate-triton, run every configuration of an autotuned kernel",
    )


def pytest_load_initial_conftests(early_config: "pytest.Config") -> None:
    """This early, since a conftest.py may ask Triton for its target."""
    options = early_config.known_args_namespace
    chip, all_configs = options.simulate_triton, options.simulate_all_configs
    if chip is None and not all_configs:
        return
    import contextlib

    import pytest

    import mxir

    if chip is None:
        raise pytest.UsageError("--simulate-all-configs needs --simulate-triton")
    stack = contextlib.ExitStack()
    early_config.add_cleanup(stack.close)
    try:
        stack.enter_context(mxir.triton.simulate(chip, all_configs=all_configs))
    except mxir.Error as error:
        raise pytest.UsageError(f"--simulate-triton: {error}") from None
