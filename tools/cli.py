"""The `mxir` command."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from mxir.tools.process import exit_status

# Each module has a docstring for its help, `add_arguments(parser)` and `run(arguments) -> status`.
_COMMANDS = ("attention", "bench", "export", "gemm", "graph", "layout", "onnx", "replay", "tune")


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("mxir", lambda: _run(argv))


def _run(argv: Sequence[str] | None) -> int:
    from mxir.tools.console import new_parser  # imports wait until Ctrl-C is handled

    parser = new_parser("mxir", description="Matrix multiplication for AMD matrix cores.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {name: importlib.import_module(f"mxir.tools.{name}") for name in _COMMANDS}
    for name, command in commands.items():
        subparser = subparsers.add_parser(
            name,
            help=(command.__doc__ or "").partition("\n")[0],
            description=command.__doc__,
            formatter_class=parser.formatter_class,
        )
        command.add_arguments(subparser)
        subparser.set_defaults(usage_error=subparser.error)
    arguments = parser.parse_args(argv)
    return commands[arguments.command].run(arguments)
