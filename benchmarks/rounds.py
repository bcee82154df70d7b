"""Seconds per round through each front door, beside the plain baseline.

python -m benchmarks.rounds [--doors local,ray,flwr] [key=value ...]

The default is LeNet on MNIST with 100 leaves. Any `tgl run` setting changes it.
"""

import argparse
import json
import logging
import subprocess
import sys
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import load_file

from benchmarks.plain import plain_rounds
from tgl_flower.app.server import prepare
from tgl_flower.app.strategies import protocol_of
from tgl_flower.app.workload import Workload
from tgl_flower.experiment.config import RUN_CONFIG_KEYS, jobs_from_overrides

WARM_UP = 2
DEFAULTS = ["task=mnist", "num_rounds=13", "eval_every=1000"]


def command(door: str, overrides: list[str], out: Path) -> list[str]:
    """The command that a user would type."""
    overrides = [*overrides, f"out={out}"]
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
    root = str(Path(__file__).parents[1])
    return [sys.executable, "-m", "tgl_flower.experiment.launcher", root, "--run-config", config]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doors", default="local,ray,flwr")
    arguments, given = parser.parse_known_args()
    overrides = [*DEFAULTS, *given]
    logging.getLogger("flwr").setLevel(logging.WARNING)
    settings = prepare(jobs_from_overrides(overrides, sweep=False)[0].settings())
    workload = Workload.build(Workload.describe(settings))

    rounds = plain_rounds(workload.start, workload.sgd, protocol_of(settings))
    seconds, models = zip(
        *((s, m.mean(0)) for s, m in islice(rounds, settings.num_rounds)), strict=True
    )
    # The last round is left out on both sides: ours also evaluates in it.
    plain, expected = median(seconds[WARM_UP:-1]), models[-1].cpu().numpy()
    print(" ".join(overrides))
    print(f"{'':8}{'s/round':>9}{'speed-up':>10}   mean model's distance from the baseline's")
    print(f"{'plain':8}{plain:9.4f}")

    for door in arguments.doors.split(","):
        with TemporaryDirectory() as scratch:
            out = Path(scratch)
            subprocess.run(command(door, overrides, out), check=True, capture_output=True)
            lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
            saved = load_file(out / "model.safetensors")
        ours = median(line["seconds"] for line in lines[WARM_UP:-1])
        model = np.concatenate([saved[name].ravel() for name in workload.start.state_dict()])
        gap = np.linalg.norm(model - expected) / np.linalg.norm(expected)
        print(f"{door:8}{ours:9.4f}{plain / ours:9.1f}x   {gap:.0e} of its length")


if __name__ == "__main__":
    main()
