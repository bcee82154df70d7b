"""The folder that `tgl report` writes. It replaces an earlier report, and nothing else."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tgl_flower.errors import SettingError
from tgl_flower.experiment.report.chart import Chart
from tgl_flower.experiment.report.figures import images
from tgl_flower.experiment.report.groups import Group
from tgl_flower.experiment.report.page import PAGE, page_of, row_of
from tgl_flower.experiment.report.plots import charts_of
from tgl_flower.experiment.report.sheets import as_csv

_KINDS = "png", "pdf", "csv"
_RUNS = "runs.csv"
_LIST = ".tgl-report.json"  # the names of the files that the last report wrote


def write_report(groups: Sequence[Group], out: Path) -> None:
    """Write the page, a table of the runs, and each plot's files."""
    charts = charts_of(groups)
    names = [PAGE, _RUNS, *(f"{chart.name}.{kind}" for chart in charts for kind in _KINDS)]
    with _writing(out):
        _make_room(out, names)
        (out / PAGE).write_bytes(page_of(groups, charts, _KINDS))
        (out / _RUNS).write_bytes(as_csv([row_of(run, g) for g in groups for run in g.runs]))
        for chart in charts:
            save(chart, out)


def save(chart: Chart, out: Path) -> None:
    """Write a chart as PNG and PDF, and its data as CSV."""
    for name, content in (images(chart) | {f"{chart.name}.csv": as_csv(chart.data)}).items():
        (out / name).write_bytes(content)


def _make_room(out: Path, names: Sequence[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    present, earlier = {path.name for path in out.iterdir()}, set()
    with suppress(FileNotFoundError, ValueError, TypeError):
        earlier = present & set(json.loads((out / _LIST).read_bytes()))
    if taken := [name for name in names if name not in earlier and os.path.lexists(out / name)]:
        raise SettingError(
            f"{out / taken[0]} is not from `tgl report`, and it stays as it is. "
            "Choose another --out, or move that file."
        )
    for name in earlier:
        (out / name).unlink()
    (out / _LIST).write_text(json.dumps(names))


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingError(
            f"Cannot write a report to {out}: {error.strerror}. Choose another --out."
        ) from error
