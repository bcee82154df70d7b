"""What each option adds to the time of a run, on a small model and on a large one.

python -m benchmarks.features [--data FOLDER]
"""

import argparse
import contextlib
import io
import json
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tgl_flower.experiment.cli import main as tgl
from tgl_flower.strategy.checkpoints import Checkpoints

BUDGETS = "protocol.num_relays=5 protocol.push_budget=4 protocol.gossip_budget=4"
OPTIONS = [
    "protocol.sampling=balanced",
    "protocol.relay_momentum=0.5",
    "protocol.pull_on_demand=true",
    "wire=bf16",
    "wire=int8",
    "faults.message_loss=0.01",
    "protocol.asynchronous=true",
]


def run(settings: str) -> tuple[float, float]:
    """The median seconds of a round, and the share of the run that went on checkpoints."""
    saving, save = [], Checkpoints.save

    def timed(*arguments) -> None:
        began = time.perf_counter()
        save(*arguments)
        saving.append(time.perf_counter() - began)

    with TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        with patch.object(Checkpoints, "save", timed):
            if tgl(["run", *settings.split(), f"out={out}"]):
                raise SystemExit(1)
        lines = Path(out, "metrics.jsonl").read_text().splitlines()
    seconds = [json.loads(line)["seconds"] for line in lines]
    return median(seconds[1:-1]), sum(saving) / (sum(saving) + sum(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with femnist in it")
    data = parser.parse_args().data
    femnist = "task=femnist" + (f" task.data={data / 'femnist'}" if data else "")
    print(f"{'':32}{'digits':>8}{'FEMNIST':>9}")
    workloads = [
        f"{BUDGETS} eval_every=999 checkpoints=false {w}"
        for w in ("num_rounds=300", f"{femnist} num_rounds=7")
    ]
    for option in OPTIONS:
        # Each has a plain run of its own beside it, since a machine's speed drifts.
        ratios = [run(f"{workload} {option}")[0] / run(workload)[0] for workload in workloads]
        print(f"{option:32}", *(f"{ratio:7.2f}x" for ratio in ratios), flush=True)
    for name, settings in [
        ("digits, 30 rounds", "num_rounds=30"),
        ("digits, 2,000 rounds", "num_rounds=2000"),
        ("LGA on digits, 1,000 rounds", "protocol=lga num_leaves=10 num_rounds=1000"),
        ("FEMNIST, 20 relays, 25 rounds", f"{femnist} num_rounds=25 eval_every=25"),
    ]:
        print(f"Checkpoints, {name}: {run(settings)[1]:.1%}", flush=True)


if __name__ == "__main__":
    main()
