"""LGA and its four baselines on MNIST with exclusive classes, at equal steps and at equal bytes.

python -m simulations.lga_mnist [--data PATH] [--out DIR]

Every cell of both tables is tuned by itself, over the same rates and on a validation split. A rate
is lr / (1 - momentum), the length of a step at full momentum, so that one grid suits methods with
and without momentum. Runs that are already in the folder are not repeated.
"""

import argparse
import io
import json
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from tgl_flower.app.signals import stop_like_ctrl_c
from tgl_flower.experiment.cli import main as tgl
from tgl_flower.protocols import draw_plan
from tgl_flower.updates.graphs import GRAPHS

MOMENTUM = {"lga": 0.9, "cdsgd": 0, "cdmsgd": 0.9, "sgp": 0, "swarm_sgd": 0}
ROWS = list(product([5, 10], ["complete", "ring", "bipartite"]))


@dataclass(frozen=True)
class Run:
    agents: int
    graph: str
    method: str
    rounds: int
    rate: float

    def folder(self, options: argparse.Namespace) -> Path:
        named = vars(self) | {"batch": options.batch_size, "seed": options.seed}
        return options.out / ",".join(f"{name}={value}" for name, value in named.items())

    def overrides(self, options: argparse.Namespace) -> list[str]:
        momentum = MOMENTUM[self.method]
        settings = {
            "task": "mnist",
            "task.data": options.data,
            "task.partition": "classes",
            "task.validation": 0.03,
            "task.batch_size": options.batch_size,
            "task.lr": f"{self.rate * (1 - momentum):.6g}",
            "task.lr_decay": 0.98,
            "task.momentum": momentum,
            "protocol": self.method,
            "protocol.graph": self.graph,
            "num_leaves": self.agents,
            "num_rounds": self.rounds,
            "eval_every": self.rounds,
            "seed": options.seed,
            "out": self.folder(options),
        }
        return [f"{key}={value}" for key, value in settings.items()]


def rounds_for(models_each: int, agents: int, graph: str, method: str) -> int:
    """The rounds in which the agents send this many models or gradients each, on average."""
    links = draw_plan(GRAPHS[graph], agents, 1, seed=0).edges
    edges = {"lga": 2 * links, "swarm_sgd": agents}.get(method, links)
    return max(1, round(models_each * agents / edges))


def outcome(folder: Path) -> dict[str, Any] | None:
    """The summary of a run that finished or diverged."""
    if not (folder / "summary.json").exists():
        return None
    summary = json.loads((folder / "summary.json").read_text())
    settled = summary["status"] == "finished" or "diverged" in (summary["error"] or "")
    return summary if settled else None


def carry_out(run: Run, options: argparse.Namespace) -> dict[str, Any]:
    folder, log = run.folder(options), io.StringIO()
    if outcome(folder) is None:
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted run left
        with redirect_stdout(io.StringIO()), redirect_stderr(log):
            tgl(["run", *run.overrides(options)])
    return outcome(folder) or sys.exit(log.getvalue())


def cell(tried: dict[float, dict[str, Any]]) -> str:
    """The test accuracy of the agents' own models and of their mean, each at its best rate."""
    finished = {rate: run for rate, run in tried.items() if run["status"] == "finished"}
    if not finished:
        return "diverged"
    own = max(finished, key=lambda r: finished[r]["scores"]["validation_accuracy"]["mean"])
    mean = max(finished, key=lambda r: finished[r]["scores"]["mean_model"]["validation_accuracy"])
    scores = finished[own]["accuracy"]["mean"], finished[mean]["scores"]["mean_model"]["accuracy"]
    marks = ("†" if rate in (min(tried), max(tried)) else "" for rate in (own, mean))
    return " / ".join(f"{100 * score:.1f}{mark}" for score, mark in zip(scores, marks, strict=True))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", default="ylecun/mnist", help="a Hub id, or a local folder")
    parser.add_argument("--out", type=Path, default=Path("runs/lga_mnist"))
    parser.add_argument("--steps", type=int, default=400, help="of each agent, in the first table")
    parser.add_argument("--sent", type=int, default=800, help="models each, in the second")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument(
        "--rates", type=float, nargs="+", default=[0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=min(8, os.process_cpu_count() or 1))
    return parser.parse_args()


def main() -> None:
    options = parse()
    cells = [(*row, method) for row in ROWS for method in MOMENTUM]
    tables = {
        f"After {options.steps} steps of each agent": dict.fromkeys(cells, options.steps),
        f"After {options.sent} models or gradients sent by each agent": {
            each: rounds_for(options.sent, *each) for each in cells
        },
    }
    lengths = dict.fromkeys(item for table in tables.values() for item in table.items())
    runs = [Run(*each, rounds, rate) for each, rounds in lengths for rate in options.rates]

    os.environ["OMP_NUM_THREADS"] = "1"  # a run on each core keeps them busier than one on all
    stop_like_ctrl_c()  # or the workers would outlive this process
    results = {}
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for run, result in zip(runs, pool.map(carry_out, runs, [options] * len(runs)), strict=True):
            results[run] = result
            print(f"{len(results)}/{len(runs)} {run}: {result['status']}", file=sys.stderr)

    for title, table in tables.items():
        print(f"\n{title}:\n\n| Agents | Graph | {' | '.join(MOMENTUM)} |")
        print("| --- " * (2 + len(MOMENTUM)) + "|")
        for row in ROWS:
            tried = (
                {
                    rate: results[Run(*row, method, table[*row, method], rate)]
                    for rate in options.rates
                }
                for method in MOMENTUM
            )
            print(f"| {row[0]} | {row[1]} | {' | '.join(map(cell, tried))} |")
    print(
        "\nTest accuracy in percent: the mean over the agents' own models / their mean model. "
        f"† marks a rate at an end of {options.rates}."
    )


if __name__ == "__main__":
    main()
