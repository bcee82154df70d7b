"""The report that a run writes in its own folder when it ends."""

import json
from dataclasses import replace
from logging import getLogger
from pathlib import Path

from tgl_flower.app.settings import Settings
from tgl_flower.experiment.report.groups import grouped
from tgl_flower.experiment.report.page import PAGE, page_of
from tgl_flower.experiment.report.plots import charts_of
from tgl_flower.experiment.report.runs import STRUCTURE, read_run
from tgl_flower.experiment.report.structure import structure_of
from tgl_flower.files import replace_whole

REPORT_FILES = STRUCTURE, PAGE

log = getLogger("flwr")


def write_run_report(path: Path, settings: Settings | None) -> None:
    """Write `structure.json` and `report.html`. A failure is only logged."""
    try:
        run = read_run(path, path.name)
        if settings is not None and run.num_rounds:
            run = replace(run, structure=structure_of(settings, run.num_rounds))
            replace_whole(path / STRUCTURE, json.dumps(run.structure).encode())
        groups = grouped([run])
        replace_whole(path / PAGE, page_of(groups, charts_of(groups)))
    except Exception as error:
        log.warning(
            "%s has no %s (%s: %s). Its results are intact, and `tgl report` can draw them.",
            *(path, PAGE, type(error).__name__, error),
        )
