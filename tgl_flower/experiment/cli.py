"""The `tgl` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from tgl_flower import __version__
from tgl_flower.errors import SettingError, TGLError

# Each has a module NAME_command, with declare(parser) and carry_out(arguments). One that sets a
# default for `overrides` gets there the words that no flag took.
_COMMANDS = {
    "run": "train, and write a run folder",
    "resume": "go on with an interrupted run, or extend a finished one",
    "report": "compare runs and sweeps, in a page and in figures",
    "plan": "choose TGL's budgets within limits",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 2 for bad input, 1 for a failed run, 130 if interrupted."""
    words = sys.argv[1:] if argv is None else argv
    parser = _parser(words)
    arguments, others = parser.parse_known_args(words)
    if "overrides" in arguments:
        arguments.overrides = others
    elif others:
        parser.error(f"tgl {arguments.command} does not take {' '.join(others)}. See its --help.")
    try:
        arguments.carry_out(arguments)
    except TGLError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, SettingError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tgl", description="Decentralised learning for Flower.")
    parser.add_argument("--version", action="version", version=f"tgl-flower {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    as_written = argparse.RawDescriptionHelpFormatter
    for name, summary in _COMMANDS.items():
        own = commands.add_parser(name, help=summary, formatter_class=as_written)
        if name in words[:1]:  # only that one is imported, so that `tgl --help` answers at once
            command = import_module(f"tgl_flower.experiment.{name}_command")
            command.declare(own)
            own.set_defaults(carry_out=command.carry_out)
    return parser


if __name__ == "__main__":
    sys.exit(main())
