"""Seconds per round of one workload through each front door, beside the plain baseline.

python -m benchmarks.rounds [--doors local,ray,flwr] [--trim] [--evaluation] [key=value ...]

The default is LeNet on MNIST with 100 leaves. Any `tgl run` setting changes it.
"""

import argparse
import logging
import resource
from statistics import fmean, median

import torch

from benchmarks.doors import run_through
from benchmarks.limit import best_flops_per_second, flops_of_a_leaf
from benchmarks.plain import Plain
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import protocol_of
from tgl_flower.app.workload import problem_of, with_choices
from tgl_flower.data.dataset import load_dataset
from tgl_flower.experiment.jobs import jobs_from_overrides
from tgl_flower.protocols import draw_plan
from tgl_flower.training.examples import Examples
from tgl_flower.training.hardware import exact_float32
from tgl_flower.training.models.factory import start_model
from tgl_flower.training.sgd import LocalSGD

DEFAULTS = ["task=mnist", "num_rounds=16", "eval_every=1000"]
BASELINE_SECONDS = 5  # it runs whole rounds until it has used this much


def settings_of(overrides: list[str]) -> Settings:
    """What `tgl run` makes of these."""
    logging.getLogger("flwr").setLevel(logging.WARNING)
    return jobs_from_overrides(overrides, sweep=False)[0].settings()


def baseline_of(settings: Settings, trim: bool = False) -> tuple[Plain, Examples]:
    """The baseline, and the test set."""
    task, device = with_choices(settings.task, settings.num_leaves, settings.seed), settings.device
    data = load_dataset(task, settings.num_leaves, settings.seed)
    model = start_model(task.model, problem_of(data.encoding), settings.seed, task.norm)
    sgd = LocalSGD(None, data.train.to(device), data.shards, task, None, settings.seed, 1)
    return Plain(model, sgd, trim), data.test.to(device)


def median_round(plain: Plain, settings: Settings) -> float:
    """The baseline's seconds."""
    rounds, seconds = plain.rounds(protocol_of(settings)), []
    while sum(seconds) < BASELINE_SECONDS:
        seconds.append(next(rounds))
    return median(seconds)


def least_seconds(plain: Plain, settings: Settings) -> float:
    """For the leaves that must train, at this CPU's best rate."""
    plans = (
        draw_plan(protocol_of(settings), settings.num_leaves, r, settings.seed) for r in (2, 3)
    )
    leaves = fmean(len(set(plan.push.indices)) for plan in plans)
    rate = best_flops_per_second(torch.bfloat16 if settings.precision == "bf16" else torch.float32)
    return leaves * flops_of_a_leaf(plain.module, plain.sgd) / rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doors", default="local,ray,flwr")
    parser.add_argument("--trim", action="store_true", help="also time a baseline that trims texts")
    parser.add_argument("--evaluation", action="store_true", help="also time scoring every leaf")
    arguments, given = parser.parse_known_args()
    overrides = [*DEFAULTS, *given, *(["eval_every=5"] if arguments.evaluation else [])]
    settings = settings_of(overrides)
    doors = arguments.doors.split(",")
    timings = {door: run_through(door, overrides, settings.num_rounds) for door in doors}

    plain, test = baseline_of(settings)
    with exact_float32():
        baselines = {"plain": median_round(plain, settings)}
        if arguments.trim:
            plain.trim = True
            baselines["trimmed"] = median_round(plain, settings)
        scoring = plain.evaluate(test)[0] if arguments.evaluation else None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    least = least_seconds(plain, settings) if settings.device == "cpu" else None

    print(" ".join(given) or "task=mnist")
    for name, seconds in baselines.items():
        print(f"  {name:8}{seconds:9.4f} s a round, peak {peak / 1e9:.1f} GB")
    for door, timed in timings.items():
        facts = [f"{seconds / timed.round:.1f}x {name}" for name, seconds in baselines.items()]
        facts += [f"{timed.round / least:.1f} times the limit"] if least else []
        facts += [f"peak {timed.peak_bytes / 1e9:.1f} GB"] if door == "local" else []
        if scoring:
            facts.append(f"evaluation {scoring / (timed.evaluated_round - timed.round):.1f}x")
        print(f"  {door:8}{timed.round:9.4f} s a round, {', '.join(facts)}", flush=True)


if __name__ == "__main__":
    main()
