"""Goes on with the runs in a folder, for both front doors."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tgl_flower.app.engines import Engine
from tgl_flower.app.preparing import prepare
from tgl_flower.app.server import training
from tgl_flower.app.settings import RAY_ONLY, Settings
from tgl_flower.app.strategies import goal_of
from tgl_flower.errors import RunError, SettingError, TGLError
from tgl_flower.experiment.composing import recorded_settings
from tgl_flower.experiment.console import Display
from tgl_flower.experiment.jobs import Job, single_values
from tgl_flower.experiment.recorded import read_config, read_finish
from tgl_flower.experiment.run_folder import RunFolder, job_folder
from tgl_flower.experiment.runner import checkpoints_of, follow
from tgl_flower.experiment.sweeps import (
    list_failures,
    listed_jobs,
    run_jobs,
    without_flowers_chatter,
)
from tgl_flower.files import absolute, claim


def resume_all(folder: str, changes: Mapping[str, str], engine: Engine) -> None:
    """Resume a run, or each run of a sweep. One that fails does not stop the others."""
    if "engine" in changes:  # then the run is going elsewhere
        changes = {**dict.fromkeys(RAY_ONLY, "null"), **changes}
    root, display = absolute("resume", folder), Display()
    listed = {job_folder(root, job.name): job for job in listed_jobs(root)}
    runs = {file.parent for file in root.glob("*/config.yaml")}
    runs |= {run for run in listed if any(run.glob("[!.]*"))}
    errors = {}
    with without_flowers_chatter():
        if (root / "config.yaml").exists() or not (runs or listed):
            _resume(root, changes, engine, display)
            return
        for run in sorted(runs):
            try:
                _resume(run, changes, engine, display)
            except TGLError as error:
                errors[run.name] = str(error)
    failures = [list_failures(errors, len(runs))] if errors else []
    if unstarted := [_moved(job, changes, root) for run, job in listed.items() if run not in runs]:
        try:
            run_jobs(unstarted, engine)
        except TGLError as error:
            failures.append(f"Among the jobs that had not begun: {error}")
    if failures:
        raise RunError("\n".join(failures))


def _resume(path: Path, changes: Mapping[str, str], engine: Engine, display: Display) -> None:
    """Nothing in the folder changes until the run's next round can start."""
    settings = recorded_settings(recorded := read_config(path), changes, path)
    lock = claim(path)
    try:
        if finish := read_finish(path):
            if not changes.keys() & {"num_rounds", "target_accuracy", "max_bytes"}:
                display.say(f"{path} has finished. To extend it, raise {finish.ended_by}.")
                return
            _require_room_to_go_on(path, finish.accuracy, settings)
        settings = prepare(settings)
        checkpoints = checkpoints_of(path, settings)
        snapshot = checkpoints.latest()
        done = snapshot.round_number if snapshot else 0
        reached, kept_them = finish.rounds if finish else done, recorded.get("checkpoints")
        if snapshot is None and (finish or not kept_them):
            raise SettingError(f"{path} has no checkpoint to go on from. Start a new run.")
        if done < reached and not kept_them:
            raise SettingError(
                f"{path} finished round {reached} with checkpoints=false, and going on from round "
                f"{done} would overwrite that. Start a new run."
            )
        if reached >= settings.num_rounds:
            raise SettingError(
                f"{path} has done {reached} rounds, so num_rounds={settings.num_rounds} leaves "
                "nothing to do. Raise it."
            )
        if settings.task.schedule != "constant" and settings.num_rounds != recorded["num_rounds"]:
            display.say(
                f"schedule={settings.task.schedule} now spans {settings.num_rounds} rounds, so the "
                "rate jumps here, and the result differs from that of one run of this length."
            )
        with training(engine.grid_for(settings), settings, snapshot) as rounds:
            folder = RunFolder(path, settings, done, lock)
            display.say(f"Resuming {path} after round {done}.")
            follow(rounds, settings, folder, display, checkpoints)
    finally:
        lock.release()
    display.table({settings.protocol.name: folder.summary})
    display.say(f"Run folder: {path}")


def _require_room_to_go_on(path: Path, accuracy: float | None, settings: Settings) -> None:
    """One more round would overwrite what a finished run took to reach its target."""
    if goal_of(settings).is_reached(accuracy):
        raise SettingError(
            f"{path} is at an accuracy of {accuracy:.3f}, which meets target_accuracy="
            f"{settings.target_accuracy}. Raise that, or give target_accuracy=null."
        )


def _moved(job: Job, changes: Mapping[str, str], root: Path) -> Job:
    kept = {key: value for key, value in changes.items() if key not in job.varied}
    return replace(job, overrides={**job.overrides, **kept, **single_values([f"out={root}"])})
