"""Goes on with the runs in a folder, for both front doors."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tgl_flower.app.engines import Engine
from tgl_flower.app.preparing import prepare
from tgl_flower.app.server import training
from tgl_flower.app.settings import RAY_ONLY, Settings
from tgl_flower.app.strategies import goal_of
from tgl_flower.errors import RunError, SettingError, TGLError
from tgl_flower.experiment.composing import recorded_settings, require_changeable
from tgl_flower.experiment.console import Display
from tgl_flower.experiment.jobs import Job, jobs_from_overrides
from tgl_flower.experiment.run_folder import RunFolder, job_folder, read_config
from tgl_flower.experiment.runner import checkpoints_of, follow
from tgl_flower.experiment.sweeps import listed_jobs, run_jobs, without_flowers_chatter
from tgl_flower.files import absolute, claim


def resume_all(folder: str, changes: Mapping[str, str], engine: Engine) -> None:
    """Resume a run, or each run of a sweep. One that fails does not stop the others."""
    require_changeable(changes)
    if "engine" in changes:  # then the run is going elsewhere
        changes = {**dict.fromkeys(RAY_ONLY, "null"), **changes}
    root, display, failures = absolute("resume", folder), Display(), []
    runs, listed = sorted(file.parent for file in root.glob("*/config.yaml")), listed_jobs(root)
    with without_flowers_chatter():
        if (root / "config.yaml").exists() or not (runs or listed):
            _resume(root, changes, engine, display)
            return
        for run in runs:
            try:
                _resume(run, changes, engine, display)
            except TGLError as error:
                failures.append(f"{run.name}: {error}")
    if unstarted := [job for job in listed if not any(job_folder(root, job.name).glob("[!.]*"))]:
        run_jobs([_moved(job, changes, root) for job in unstarted], engine)
    if failures:
        raise RunError("\n  ".join([f"{len(failures)} of {len(runs)} jobs failed.", *failures]))


def _resume(path: Path, changes: Mapping[str, str], engine: Engine, display: Display) -> None:
    """Nothing in the folder changes until the run's next round can start."""
    settings = recorded_settings(recorded := read_config(path), changes, path)
    lock = claim(path)
    try:
        summary = _summary_in(path)
        if finished := summary.get("status") == "finished":
            if not changes.keys() & {"num_rounds", "target_accuracy", "max_bytes"}:
                display.say(f"{path} has finished. To extend it, raise {summary['ended_by']}.")
                return
            _require_room_to_go_on(path, summary, settings)
        settings = prepare(settings)
        checkpoints = checkpoints_of(path, settings)
        snapshot = checkpoints.latest()
        done = snapshot.round_number if snapshot else 0
        reached, kept_them = summary["rounds"] if finished else done, recorded.get("checkpoints")
        if snapshot is None and (finished or not kept_them):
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
            follow(rounds, settings, folder, checkpoints if settings.checkpoints else None, display)
    finally:
        lock.release()
    display.table({settings.protocol.name: folder.summary})
    display.say(f"Run folder: {path}")


def _require_room_to_go_on(path: Path, summary: Mapping[str, Any], settings: Settings) -> None:
    """One more round would overwrite what a finished run took to reach its target."""
    accuracy = (summary["accuracy"] or {}).get("mean")
    if goal_of(settings).is_reached(accuracy):
        raise SettingError(
            f"{path} is at an accuracy of {accuracy:.3f}, which meets target_accuracy="
            f"{settings.target_accuracy}. Raise that, or give target_accuracy=null."
        )


def _moved(job: Job, changes: Mapping[str, str], root: Path) -> Job:
    [there] = jobs_from_overrides([f"out={root}"], sweep=False)
    kept = {key: value for key, value in changes.items() if key not in job.varied}
    return replace(job, overrides={**job.overrides, **kept, **there.overrides})


def _summary_in(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((path / "summary.json").read_bytes()))
    return {}
