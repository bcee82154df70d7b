"""Runs one job or a sweep, for both front doors."""

import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from flwr.serverapp import Grid

from tgl_flower.app.server import Round, absolute, prepare, training
from tgl_flower.app.settings import Settings
from tgl_flower.errors import RunError, SettingError, TGLError
from tgl_flower.experiment.config import Job
from tgl_flower.experiment.console import Display
from tgl_flower.experiment.run_folder import (
    RunFolder,
    job_folder,
    new_folder,
    require_free,
)

GridFor = Callable[[Settings], Grid]


def run_jobs(jobs: Sequence[Job], grid_for: GridFor) -> None:
    """Run the jobs and show the results. Raises a `TGLError` unless all finish."""
    with _without_flowers_chatter():
        if jobs[0].varied:
            _run_sweep(jobs, grid_for, Display())
        else:
            _run_alone(jobs[0], grid_for, Display())


def _run_alone(job: Job, grid_for: GridFor, display: Display) -> None:
    settings = job.settings()
    out = _out(settings)
    if out is not None:
        require_free(out)
    # Bad input is refused before there is a folder, so the same `out` serves the next try.
    settings = prepare(settings)
    name = settings.protocol.name
    with training(grid_for(settings), settings) as rounds:
        folder = RunFolder(out or new_folder(f"{settings.task.name}_{name}"), settings)
        try:
            _follow(rounds, settings, folder, display)
            display.table({name: folder.summary})
        finally:
            display.say(f"Run folder: {folder.path}")


def _run_sweep(jobs: Sequence[Job], grid_for: GridFor, display: Display) -> None:
    root = _sweep_out(jobs)
    folders: dict[str, RunFolder] = {}
    # Recorded only at the end: a sweep in which no job can start is bad input, and leaves nothing.
    unstarted: dict[str, tuple[Settings | None, Exception]] = {}
    try:
        for job in jobs:
            settings = None
            try:
                settings = job.settings()
                settings = prepare(settings)
                with training(grid_for(settings), settings) as rounds:
                    root = root or new_folder("sweep")
                    folders[job.name] = RunFolder(job_folder(root, job.name), settings)
                    _follow(rounds, settings, folders[job.name], display)
            except Exception as error:
                if job.name not in folders:
                    unstarted[job.name] = settings, error
        if not folders:
            raise next(error for _, error in unstarted.values())
    finally:
        if root and folders:
            for name, (its_settings, its_error) in unstarted.items():
                folders[name] = RunFolder(job_folder(root, name), its_settings)
                folders[name].finish("failed", _explain(its_error))
            summaries = {job.name: folders[job.name].summary for job in jobs if job.name in folders}
            display.table(summaries)
            display.say(f"Run folders: {root}")
    if failed := [f"{name}: {run.error}" for name, run in summaries.items() if run.error]:
        raise RunError("\n  ".join([f"{len(failed)} of {len(jobs)} jobs failed.", *failed]))


def _sweep_out(jobs: Sequence[Job]) -> Path | None:
    """The `out` that the jobs share, if they have one. No job's folder may be taken."""
    for job in jobs:
        with suppress(SettingError):
            settings = job.settings()
            break
    else:
        return None
    if root := _out(settings):
        for folder in [root, *(job_folder(root, job.name) for job in jobs)]:
            require_free(folder)
    return root


def _follow(
    rounds: Iterator[Round], settings: Settings, folder: RunFolder, display: Display
) -> None:
    display.heading(settings)
    try:
        for done in display.progress(rounds, settings.num_rounds):
            folder.record(done)
    except Exception as error:
        folder.finish("failed", _explain(error))
        raise
    except BaseException:
        folder.finish("interrupted")
        raise
    folder.finish("finished")


def _out(settings: Settings) -> Path | None:
    return absolute("out", settings.out) if settings.out else None


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, TGLError) else "".join(traceback.format_exception(error))


@contextmanager
def _without_flowers_chatter() -> Iterator[None]:
    """Flower's strategies log several lines a round, which would bury the progress."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
