"""Running an experiment as a user would, and reading its times."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from math import nan
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from tgl_flower.experiment.keys import RUN_CONFIG_KEYS

ROOT = Path(__file__).parents[1]
LAUNCHER = [sys.executable, "-m", "tgl_flower.experiment.launcher"]


@dataclass(frozen=True)
class Timed:
    """Median seconds of a round without an evaluation and with one, after the first round."""

    round: float
    evaluated_round: float
    peak_bytes: int  # of the command's own process, so it is all there is only for `local`


def run_through(door: str, overrides: list[str], rounds: int) -> Timed:
    """Time `tgl run` with that engine, or `flwr run`, and interrupt it after `rounds`.

    Left to finish, it would evaluate every leaf, which can take far longer than the rounds.
    """
    with TemporaryDirectory() as out, Path(out, "log").open("w") as log:
        command = _command(door, [*overrides, "num_rounds=1000000", f"out={out}"])
        process, metrics = psutil.Popen(command, stdout=log, stderr=log), Path(out, "metrics.jsonl")
        peak = 0
        try:
            while not metrics.exists() or metrics.read_text().count("\n") < rounds:
                if process.poll() is not None:
                    raise subprocess.SubprocessError(Path(log.name).read_text())
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.1)
        finally:
            process.terminate()
            if psutil.wait_procs([process], timeout=1)[1] and door != "flwr":
                process.terminate()  # the first lets a long round end
            process.wait()
        lines = [json.loads(line) for line in metrics.read_text().splitlines()[1:rounds]]
    plain, evaluated = (
        median([line["seconds"] for line in lines if ("mean_model" in line) == wanted] or [nan])
        for wanted in (False, True)
    )
    return Timed(plain, evaluated, peak)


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
