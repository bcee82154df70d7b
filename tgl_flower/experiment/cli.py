"""The `tgl` command."""

import argparse
import sys
from collections.abc import Sequence

from tgl_flower import __version__
from tgl_flower.errors import SettingError, TGLError
from tgl_flower.experiment import plan_command, resume_command, run_command

# A subcommand is a module with HELP, declare(parser) and carry_out(arguments). One that sets a
# default for `overrides` gets there the words that no flag took.
_COMMANDS = {"run": run_command, "resume": resume_command, "plan": plan_command}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 2 for bad input, 1 for a failed run, 130 if interrupted."""
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    if "overrides" in arguments:
        arguments.overrides = others
    elif others:
        parser.error(f"tgl {arguments.command} does not take {' '.join(others)}. See its --help.")
    try:
        _COMMANDS[arguments.command].carry_out(arguments)
    except TGLError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, SettingError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tgl", description="Decentralised learning for Flower.")
    parser.add_argument("--version", action="version", version=f"tgl-flower {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    as_written = argparse.RawDescriptionHelpFormatter
    for name, command in _COMMANDS.items():
        command.declare(commands.add_parser(name, help=command.HELP, formatter_class=as_written))
    return parser


if __name__ == "__main__":
    sys.exit(main())
