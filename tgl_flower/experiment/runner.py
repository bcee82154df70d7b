"""Runs one job, from its start or from a checkpoint, and records it in its folder."""

import shlex
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from flwr.serverapp import Grid

from tgl_flower.app.engines import GridFor
from tgl_flower.app.preparing import prepare
from tgl_flower.app.server import Round, training
from tgl_flower.app.settings import Settings
from tgl_flower.app.signals import stop_requested, stopping_between_rounds
from tgl_flower.errors import Diverged, TGLError
from tgl_flower.experiment.console import Display
from tgl_flower.experiment.identity import identity_of
from tgl_flower.experiment.report.tensorboard_log import tensorboard_log
from tgl_flower.experiment.run_folder import RunFolder, new_folder, require_free
from tgl_flower.files import absolute
from tgl_flower.strategy.checkpoints import Checkpoints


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
        follow(rounds, settings, make_folder(), display)


def follow(
    rounds: Iterator[Round],
    settings: Settings,
    folder: RunFolder,
    display: Display,
    resumed_from: Checkpoints | None = None,
) -> None:
    """Record the rounds as they end, with a checkpoint now and then and when the run stops."""
    checkpoints = None
    try:
        if settings.checkpoints:
            checkpoints = resumed_from or checkpoints_of(folder.path, settings)
        display.heading(settings)
        display.say(f"  recording in {folder.path}")
        with stopping_between_rounds(), tensorboard_log(folder.path, settings.tensorboard) as log:
            for done in display.progress(rounds, settings.num_rounds):
                folder.record(done)
                log(done)
                stopping = bool(done.ends_by) or stop_requested.is_set()
                if done.ends_by:  # first, so that a last checkpoint always has its summary
                    folder.finish("finished")
                if checkpoints and (stopping or checkpoints.due(done.progress.num_bytes)):
                    folder.flush()
                    checkpoints.save(done.progress.snapshot(done.number, done.mean_model))
                if stopping and not done.ends_by:
                    raise KeyboardInterrupt
    except BaseException as error:
        if folder.summary.status != "finished":
            _end_early(folder, error)
            if checkpoints and not isinstance(error, Diverged):
                display.say(f"To go on: tgl resume {shlex.quote(str(folder.path))}")
        raise
    finally:
        folder.release()
    if (target := folder.summary.target) is not None:
        every = f" Accuracy was measured every {settings.eval_every} rounds."
        display.say(f"  {target}{every if settings.eval_every > 1 else ''}")


def _end_early(folder: RunFolder, error: BaseException) -> None:
    with suppress(TGLError):  # a full disk must not hide the error that it caused
        if isinstance(error, Exception):
            folder.finish("failed", explain(error))
        else:
            folder.finish("interrupted")


def checkpoints_of(path: Path, settings: Settings) -> Checkpoints:
    """The checkpoints in a run folder."""
    return Checkpoints(path / "checkpoint", identity_of(settings))


def out_of(settings: Settings) -> Path | None:
    """The folder that the settings name, if they name one."""
    return absolute("out", settings.out) if settings.out else None


def explain(error: Exception) -> str:
    """Why a run failed, for its summary."""
    return str(error) if isinstance(error, TGLError) else "".join(traceback.format_exception(error))
