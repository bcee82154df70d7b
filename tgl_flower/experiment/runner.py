"""Runs one job, and records it in its folder."""

import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from flwr.serverapp import Grid

from tgl_flower.app.server import Round, absolute, prepare, training
from tgl_flower.app.settings import Settings
from tgl_flower.errors import TGLError
from tgl_flower.experiment.console import Display
from tgl_flower.experiment.run_folder import RunFolder, new_folder, require_free

GridFor = Callable[[Settings], Grid]


def run_alone(settings: Settings, grid_for: GridFor, display: Display) -> None:
    """Run a job that is no part of a sweep, and show its result."""
    out = out_of(settings)
    if out is not None:
        require_free(out)
    # Bad input is refused before there is a folder, so the same `out` serves the next try.
    settings = prepare(settings)
    name, folders = settings.protocol.name, []

    def make_folder() -> RunFolder:
        folders.append(RunFolder(out or new_folder(f"{settings.task.name}_{name}"), settings))
        return folders[0]

    try:
        run_job(settings, grid_for(settings), make_folder, display)
        display.table({name: folders[0].summary})
    finally:
        if folders:
            display.say(f"Run folder: {folders[0].path}")


def run_job(
    settings: Settings, grid: Grid, make_folder: Callable[[], RunFolder], display: Display
) -> None:
    """Run prepared settings. The folder is made only once the nodes and relays are ready."""
    with training(grid, settings) as rounds:
        _follow(rounds, settings, make_folder(), display)


def _follow(
    rounds: Iterator[Round], settings: Settings, folder: RunFolder, display: Display
) -> None:
    display.heading(settings)
    try:
        for done in display.progress(rounds, settings.num_rounds):
            folder.record(done)
    except Exception as error:
        folder.finish("failed", explain(error))
        raise
    except BaseException:
        folder.finish("interrupted")
        raise
    folder.finish("finished")


def out_of(settings: Settings) -> Path | None:
    """The folder that the settings name, if they name one."""
    return absolute("out", settings.out) if settings.out else None


def explain(error: Exception) -> str:
    """Why a run failed, for its summary."""
    return str(error) if isinstance(error, TGLError) else "".join(traceback.format_exception(error))
