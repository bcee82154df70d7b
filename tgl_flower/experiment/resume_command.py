"""`tgl resume`: go on with a run from its last checkpoint."""

import argparse
import textwrap

from tgl_flower.app.signals import stop_like_ctrl_c
from tgl_flower.experiment.composing import require_changeable
from tgl_flower.experiment.jobs import single_values
from tgl_flower.experiment.keys import MAY_CHANGE

_EXAMPLES = """examples:
  tgl resume runs/first
  tgl resume runs/first num_rounds=200"""


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.usage = "tgl resume DIR [key=value ...]"
    parser.description = "Go on with a run from its last checkpoint, in its own folder."
    settings = textwrap.fill(f"settings that may change: {', '.join(MAY_CHANGE)}", 100)
    parser.epilog = f"{settings}\n\n{_EXAMPLES}"
    parser.add_argument("folder", metavar="DIR", help="a run folder, or a sweep's for all its runs")
    parser.set_defaults(overrides=[])


def carry_out(arguments: argparse.Namespace) -> None:
    """Resume the run, or each of the sweep's."""
    stop_like_ctrl_c()
    require_changeable(changes := single_values(arguments.overrides))
    from tgl_flower.app.engines import Engines
    from tgl_flower.experiment.resuming import resume_all

    with Engines() as engines:
        resume_all(arguments.folder, changes, engines)
