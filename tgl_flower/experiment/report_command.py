"""`tgl report`: compare runs and sweeps."""

import argparse

from tgl_flower.files import absolute

_EXAMPLES = """examples:
  tgl report runs/first
  tgl report runs/first runs/sweep --out figures"""


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.description = (
        "Compare runs, averaging over seeds. It writes report.html, and each plot as PNG and PDF\n"
        "with its data as CSV."
    )
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "folders", metavar="DIR", nargs="+", help="a run, or a folder with runs in it"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        default="report",
        help="where to write; an earlier report there is replaced (default: report)",
    )


def carry_out(arguments: argparse.Namespace) -> None:
    """Write the report, and say where it is."""
    # Matplotlib loads only now, so that --help answers at once.
    from tgl_flower.experiment.report.folder import write_report
    from tgl_flower.experiment.report.groups import grouped, warnings_of
    from tgl_flower.experiment.report.page import PAGE
    from tgl_flower.experiment.report.runs import printable, read_runs

    groups, out = grouped(read_runs(arguments.folders)), absolute("--out", arguments.out)
    write_report(groups, out)
    for warning in warnings_of(groups):
        print(f"Warning: {warning}")
    print(f"Report: {printable(out / PAGE)}")
