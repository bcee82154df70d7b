"""Runs for the scripts in this folder. One whose folder is there already is only read."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from tgl_flower.experiment.cli import main as tgl

Lines = list[dict[str, Any]]


def lines_of(folder: Path, settings: str) -> Lines:
    """The metrics of `tgl run SETTINGS`. A run that diverges has those of its rounds so far."""
    if not folder.exists():
        with contextlib.redirect_stdout(io.StringIO()):
            if tgl(["run", *settings.split(), "checkpoints=false", f"out={folder}"]) not in (0, 1):
                raise SystemExit(1)
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def until(lines: Lines, accuracy: float) -> Lines | None:
    """The rounds up to the first with this mean accuracy. None if there is none."""
    for count, line in enumerate(lines, 1):
        if line.get("accuracy", {}).get("mean", 0) >= accuracy:
            return lines[:count]
    return None


def task_settings(task: str, data: Path | None) -> str:
    """A task, from the Hub or from its folder under `data`."""
    return f"task={task}" + (f" task.data={data / task}" if data else "")


def print_row(*cells: object) -> None:
    """A row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
