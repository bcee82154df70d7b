"""`tgl run`: train, and write a run folder."""

import argparse
import textwrap
from collections.abc import Mapping
from typing import Any

from tgl_flower.app.protocol_settings import PROTOCOLS, AveragingSettings
from tgl_flower.app.signals import stop_like_ctrl_c
from tgl_flower.app.tasks import TASKS
from tgl_flower.experiment.jobs import jobs_from_overrides
from tgl_flower.experiment.keys import FIELDS, declared

_EXAMPLES = """examples:
  tgl run task=digits protocol=tgl protocol.num_relays=20 num_rounds=30 seed=1 out=runs/first
  tgl run -m protocol=tgl,ell,fedavg seed=1,2,3
  tgl run --preset simulations/lga_mnist_5.yaml protocol=lga protocol.graph=ring
  tgl run protocol=my_protocols.Star protocol.spokes=3"""


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.usage = "tgl run [-m] [--preset FILE] [key=value ...]"
    parser.description = "Train, and write a run folder. Settings are Hydra overrides."
    parser.epilog = f"{_settings_help()}\n\n{_EXAMPLES}"
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run every combination of lists, such as 1,2"
    )
    parser.add_argument(
        "--preset", metavar="FILE", help="a YAML file of settings; a list is a sweep"
    )
    parser.set_defaults(overrides=[])


def carry_out(arguments: argparse.Namespace) -> None:
    """Run every job."""
    stop_like_ctrl_c()
    jobs = jobs_from_overrides(arguments.overrides, arguments.multirun, arguments.preset)
    # PyTorch loads only now, so that --help and a mistyped key answer at once.
    from tgl_flower.app.engines import Engines
    from tgl_flower.experiment.sweeps import run_jobs

    with Engines() as engines:
        run_jobs(jobs, engines)


def _settings_help() -> str:
    shared = declared("protocol.", AveragingSettings)
    general = {k: f for k, f in FIELDS.items() if not k.startswith("protocol.")} | shared
    lines = [
        "settings, with their defaults (each task has its own task.*):",
        _row("task", "digits", ", ".join(TASKS)),
        _row("protocol", "tgl", f"{', '.join(PROTOCOLS)}, or your own module.Class"),
        *_rows(general),
    ]
    for name, kind in PROTOCOLS.items():
        if own := {k: f for k, f in declared("protocol.", kind).items() if f is not shared.get(k)}:
            lines += [f"\nwith protocol={name}:", *_rows(own)]
    return "\n".join(lines)


def _rows(fields: Mapping[str, Any]) -> list[str]:
    return [_row(key, field.default, field.metadata["meaning"]) for key, field in fields.items()]


def _row(key: str, default: object, meaning: str) -> str:
    setting = f"{key}={'null' if default is None else default}"
    return textwrap.fill(
        meaning, 100, initial_indent=f"  {setting:<31} ", subsequent_indent=" " * 34
    )
