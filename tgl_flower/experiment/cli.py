"""The `tgl` command."""

import argparse
import sys
from collections.abc import Sequence

from tgl_flower import __version__
from tgl_flower.app.protocol_settings import PROTOCOLS
from tgl_flower.app.settings import TASKS
from tgl_flower.app.signals import stop_like_ctrl_c
from tgl_flower.errors import SettingError, TGLError
from tgl_flower.experiment.config import FIELDS, jobs_from_overrides

_EXAMPLES = """examples:
  tgl run task=digits protocol=tgl protocol.num_relays=20 num_rounds=30 seed=1 out=runs/first
  tgl run -m protocol=tgl,ell,fedavg seed=1,2,3"""


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if every job finished, 2 for bad input, 1 for a failed run, 130 if interrupted."""
    arguments, overrides = _parser().parse_known_args(argv)
    stop_like_ctrl_c()
    try:
        jobs = jobs_from_overrides(overrides, sweep=arguments.multirun)
        # PyTorch loads only now, so that --help and a mistyped key answer at once.
        from tgl_flower.app.engines import Engines
        from tgl_flower.experiment.runner import run_jobs

        with Engines() as engines:
            run_jobs(jobs, engines.grid_for)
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
        usage="tgl run [-m] [key=value ...]",
        help="train, and write a run folder",
        description="Train, and write a run folder. Settings are Hydra overrides.",
        epilog=f"{_settings_help()}\n\n{_EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run.add_argument(
        "-m", "--multirun", action="store_true", help="run every combination of lists, such as 1,2"
    )
    return parser


def _settings_help() -> str:
    rows = [("task=digits", ", ".join(TASKS)), ("protocol=tgl", ", ".join(PROTOCOLS))]
    for key, field in FIELDS.items():
        default = "null" if field.default is None else field.default
        rows.append((f"{key}={default}", field.metadata["meaning"]))
    lines = (f"  {setting:<31} {meaning}" for setting, meaning in rows)
    return "\n".join(["settings, with their defaults (each task has its own task.*):", *lines])


if __name__ == "__main__":
    sys.exit(main())
