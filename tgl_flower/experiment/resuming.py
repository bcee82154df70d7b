"""Goes on with the runs in a folder, for both front doors."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tgl_flower.app.engines import Engine
from tgl_flower.app.server import absolute, prepare, training
from tgl_flower.errors import RunError, SettingError, TGLError
from tgl_flower.experiment.config import recorded_settings
from tgl_flower.experiment.console import Display
from tgl_flower.experiment.run_folder import RunFolder, read_config
from tgl_flower.experiment.runner import checkpoints_of, follow
from tgl_flower.experiment.sweeps import without_flowers_chatter
from tgl_flower.strategy.checkpoints import claim

_ENDS = {"num_rounds", "target_accuracy", "max_bytes"}


def resume_all(folder: str, changes: Mapping[str, str], engine: Engine) -> None:
    """Resume a run, or each run of a sweep. One that fails does not stop the others."""
    root, display, failures = absolute("resume", folder), Display(), []
    runs = sorted(config.parent for config in root.glob("*/config.yaml"))
    with without_flowers_chatter():
        if (root / "config.yaml").exists() or not runs:
            return _resume(root, changes, engine, display)
        for run in runs:
            try:
                _resume(run, changes, engine, display)
            except TGLError as error:
                failures.append(f"{run.name}: {error}")
    if failures:
        raise RunError("\n  ".join([f"{len(failures)} of {len(runs)} jobs failed.", *failures]))
    return None


def _resume(path: Path, changes: Mapping[str, str], engine: Engine, display: Display) -> None:
    """Nothing in the folder changes until the run's next round can start."""
    settings = recorded_settings(read_config(path), changes, path)
    lock = claim(path)
    try:
        if _has_finished(path) and not _ENDS & changes.keys():
            display.say(f"{path} has finished. To extend it, give a higher num_rounds.")
            return
        settings = prepare(settings)
        checkpoints = checkpoints_of(path, settings)
        snapshot = checkpoints.latest()
        done = snapshot.round_number if snapshot else 0
        if done >= settings.num_rounds:
            raise SettingError(
                f"{path} has done {done} rounds, so num_rounds={settings.num_rounds} leaves "
                "nothing to do. Raise it."
            )
        with training(engine.grid_for(settings), settings, snapshot) as rounds:
            folder = RunFolder(path, settings, done, lock)
            display.say(f"Resuming {path} after round {done}.")
            follow(rounds, settings, folder, checkpoints, display)
    finally:
        lock.release()
    display.table({settings.protocol.name: folder.summary})
    display.say(f"Run folder: {path}")


def _has_finished(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return bool(json.loads((path / "summary.json").read_bytes())["status"] == "finished")
    return False
