"""The `tgl` command."""

import argparse
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tgl_flower import __version__
from tgl_flower.app.protocol_settings import PROTOCOLS, RelaySettings
from tgl_flower.app.signals import stop_like_ctrl_c
from tgl_flower.app.tasks import TASKS
from tgl_flower.errors import SettingError, TGLError
from tgl_flower.experiment.config import FIELDS, declared, jobs_from_overrides

_EXAMPLES = """examples:
  tgl run task=digits protocol=tgl protocol.num_relays=20 num_rounds=30 seed=1 out=runs/first
  tgl run -m protocol=tgl,ell,fedavg seed=1,2,3
  tgl run --preset simulations/lga_mnist_5.yaml protocol=lga protocol.graph=ring
  tgl run protocol=my_protocols.Star protocol.spokes=3"""


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if every job finished, 2 for bad input, 1 for a failed run, 130 if interrupted."""
    arguments, overrides = _parser().parse_known_args(argv)
    stop_like_ctrl_c()
    try:
        jobs = jobs_from_overrides(overrides, arguments.multirun, arguments.preset)
        # PyTorch loads only now, so that --help and a mistyped key answer at once.
        from tgl_flower.app.engines import Engines
        from tgl_flower.experiment.sweeps import run_jobs

        with Engines() as engines:
            run_jobs(jobs, engines)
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
    run = parser.add_subparsers(dest="command", required=True).add_parser(
        "run",
        usage="tgl run [-m] [--preset FILE] [key=value ...]",
        help="train, and write a run folder",
        description="Train, and write a run folder. Settings are Hydra overrides.",
        epilog=f"{_settings_help()}\n\n{_EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run.add_argument(
        "-m", "--multirun", action="store_true", help="run every combination of lists, such as 1,2"
    )
    run.add_argument("--preset", metavar="FILE", help="a YAML file of settings; a list is a sweep")
    return parser


def _settings_help() -> str:
    shared = declared("protocol.", RelaySettings)
    general = {k: f for k, f in FIELDS.items() if k in shared or not k.startswith("protocol.")}
    lines = [
        "settings, with their defaults (each task has its own task.*):",
        _row("task", "digits", ", ".join(TASKS)),
        _row("protocol", "tgl", f"{', '.join(PROTOCOLS)}, or your own module.Class"),
        *_rows(general),
    ]
    for name, kind in PROTOCOLS.items():
        if own := {k: f for k, f in declared("protocol.", kind).items() if k not in shared}:
            lines += [f"\nwith protocol={name}:", *_rows(own)]
    return "\n".join(lines)


def _rows(fields: Mapping[str, Any]) -> list[str]:
    return [_row(key, field.default, field.metadata["meaning"]) for key, field in fields.items()]


def _row(key: str, default: object, meaning: str) -> str:
    setting = f"{key}={'null' if default is None else default}"
    return textwrap.fill(
        meaning, 100, initial_indent=f"  {setting:<31} ", subsequent_indent=" " * 34
    )


if __name__ == "__main__":
    sys.exit(main())
