"""What a run folder says of its run: the settings, and how it ended."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from tgl_flower.errors import SettingError, require_known_format
from tgl_flower.experiment.report.runs import FORMAT_VERSION, SUMMARY, read_mapping
from tgl_flower.files import reading


@dataclass(frozen=True)
class Finish:
    """Where a finished run ended, and the setting that ended it."""

    rounds: int
    ended_by: str
    accuracy: float | None


def read_config(folder: Path) -> dict[str, Any]:
    """The settings that a run recorded."""
    if not (file := folder / "config.yaml").is_file():
        raise _no_run(folder)
    with reading(file, "Restore it."):
        config = dict(cast(Any, OmegaConf.to_container(OmegaConf.load(file))))
    if "format_version" not in config:
        raise _not_a_run(folder, "its config.yaml has no format_version")
    require_known_format(folder, config.pop("format_version"), FORMAT_VERSION)
    return config


def read_finish(folder: Path) -> Finish | None:
    """None unless the run has finished."""
    file, way_out = folder / SUMMARY, "Restore it, or delete it to go back to a checkpoint."
    summary = read_mapping(file, way_out)
    with reading(file, way_out):
        if file.exists() and summary["status"] == "finished":
            accuracy = float(summary["accuracy"]["mean"]) if summary["accuracy"] else None
            return Finish(int(summary["rounds"]), summary["ended_by"], accuracy)
    return None


def _no_run(folder: Path) -> SettingError:
    """A sweep's job whose settings were refused has only a summary, which says why."""
    with suppress(SettingError):  # another tool's summary
        if error := read_mapping(folder / SUMMARY).get("error"):
            return SettingError(f"{folder} never started: {error} Delete it, and run it anew.")
    return _not_a_run(folder, "it has no config.yaml")


def _not_a_run(folder: Path, why: str) -> SettingError:
    return SettingError(f"{folder} holds no run: {why}. Give a folder that `tgl run` wrote.")
