"""Running an experiment as a user would, and reading its times."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tgl_flower.experiment.config import RUN_CONFIG_KEYS

ROOT = Path(__file__).parents[1]
LAUNCHER = [sys.executable, "-m", "tgl_flower.experiment.launcher"]


@dataclass(frozen=True)
class Timed:
    """Median seconds of a round without an evaluation and with one, after the first round."""

    round: float
    evaluated_round: float
    peak_bytes: int  # of the command's own process, so it is all there is only for `local`


def run_through(door: str, overrides: list[str]) -> Timed:
    """Time `tgl run` with that engine, or `flwr run`."""
    with TemporaryDirectory() as out, Path(out, "log").open("w+") as log:
        command = _command(door, [*overrides, f"out={out}"])
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        if status:
            raise subprocess.SubprocessError(Path(log.name).read_text())
        lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    plain, evaluated = (
        median(line["seconds"] for line in lines[1:] if ("mean_model" in line) == wanted)
        for wanted in (False, True)
    )
    return Timed(plain, evaluated, usage.ru_maxrss * 1024)


def _command(door: str, overrides: list[str]) -> list[str]:
    if door != "flwr":
        return [
            sys.executable,
            "-m",
            "tgl_flower.experiment.cli",
            "run",
            *overrides,
            f"engine={door}",
        ]
    names = {key: name for name, key in RUN_CONFIG_KEYS.items()}
    pairs = dict(override.split("=", 1) for override in overrides)
    config = " ".join(f'{names[key]}="{value}"' for key, value in pairs.items())
    return [*LAUNCHER, str(ROOT), "--run-config", config]
