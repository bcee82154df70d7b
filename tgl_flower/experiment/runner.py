"""Runs one job or a sweep, for both front doors."""

import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flwr.serverapp import Grid

from tgl_flower.app.server import Round, prepare, training
from tgl_flower.app.settings import Settings
from tgl_flower.errors import RunError, SettingError, TGLError
from tgl_flower.experiment.config import Job
from tgl_flower.experiment.console import Display
from tgl_flower.experiment.run_folder import (
    RunFolder,
    Summary,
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
    root = _sweep_folder(jobs)
    summaries: dict[str, Summary] = {}
    try:
        for job in jobs:
            path, settings, folder = job_folder(root, job.name), None, None
            try:
                settings = job.settings()
                settings = prepare(settings)
                with training(grid_for(settings), settings) as rounds:
                    folder = RunFolder(path, settings)
                    _follow(rounds, settings, folder, display)
            except Exception as error:
                display.say(f"\n{job.name} failed: {_explain(error)}")
                if folder is None:
                    folder = RunFolder(path, settings)
                    folder.finish("failed", _explain(error))
            summaries[job.name] = folder.summary
        display.table(summaries)
    finally:
        display.say(f"Run folders: {root}")
    if failed := [name for name, summary in summaries.items() if summary.status != "finished"]:
        raise RunError(f"{len(failed)} of {len(jobs)} jobs failed: {'; '.join(failed)}.")


def _sweep_folder(jobs: Sequence[Job]) -> Path:
    """The folder of a sweep's runs. A sweep in which no job can start is refused whole."""
    if "out" in jobs[0].varied:
        raise SettingError("A sweep takes one out, and puts a folder for each job under it.")
    errors = []
    for job in jobs:
        try:
            settings = prepare(job.settings())
        except SettingError as error:
            errors.append(error)
            continue
        root = _out(settings) or new_folder("sweep")
        for folder in [root, *(job_folder(root, each.name) for each in jobs)]:
            require_free(folder)
        return root
    raise errors[0]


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
    return Path(settings.out).expanduser().resolve() if settings.out else None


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
