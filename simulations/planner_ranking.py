"""Whether the planner's ranking and its contraction hold in training, on 100 leaves.

python -m simulations.planner_ranking [task=digits ...] [--rounds N] [--seeds 1 2 3] [--out DIR]

It trains the planner's own lists, configurations drawn at random, and the trap: three relays that
draw one leaf each and agree perfectly. Runs that are already in the folder are not repeated.
"""

import argparse
import io
import json
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from tgl_flower.experiment.cli import main as tgl
from tgl_flower.experiment.plan_command import run_overrides
from tgl_flower.protocols import Configuration, best_configurations
from tgl_flower.protocols.candidates import Candidates

LEAVES = 100


def configurations(drawn: int) -> list[Configuration]:
    """Best first, by the planner's error."""
    rng, given = np.random.default_rng(0), [("random", 3, 1, 2, 1), ("random", 20, 10, 5, 1)]
    for number in range(drawn):
        relays, push = (round(20 ** rng.random() * least) for least in (2, 1))
        gossip, pull = int(relays ** rng.random()) - 1, int(rng.integers(1, 3))
        given.append((("random", "balanced")[number % 2], relays, push, gossip, pull))
    found = [Configuration.of(Candidates.of(LEAVES, *each)) for each in given]
    found += best_configurations(LEAVES, max_relay_load=40, top=8)
    return sorted(set(found), key=lambda each: (each.error, each.edges))


def rounds_of(
    configuration: Configuration, seed: int, options: argparse.Namespace, task: list[str]
) -> list[dict[str, Any]]:
    name = "-".join(map(str, (configuration.sampling, *configuration.protocol.budgets, seed)))
    folder = options.out / "_".join([*task, str(options.rounds)]).replace("/", "_") / name
    metrics = folder / "metrics.jsonl"
    if not metrics.exists() or len(metrics.read_text().splitlines()) < options.rounds:
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted run left
        more = [f"num_rounds={options.rounds}", f"seed={seed}", f"out='{folder}'", "train_all=true"]
        with redirect_stdout(io.StringIO()):
            if status := tgl(["run", *run_overrides(configuration, LEAVES), *task, *more]):
                sys.exit(status)
    return [json.loads(line) for line in metrics.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("runs/planner_ranking"))
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--drawn", type=int, default=30, help="configurations drawn at random")
    options, task = parser.parse_known_args()

    print("| Budgets | Sampling | Edges | Contraction | Measured | Drift | Error | Accuracy |")
    print("| --- " * 8 + "|")
    tried, accuracies, shares = configurations(options.drawn), [], []
    for each in tried:
        runs = [rounds_of(each, seed, options, task) for seed in options.seeds]
        accuracies.append(fmean(run[-1]["accuracy"]["mean"] for run in runs))
        ratios = [line["cd_after"] / line["cd_before"] for run in runs for line in run]
        if each.contraction:
            shares.append(np.array(ratios) / each.contraction)
        print(
            f"| {each.protocol.budgets} | {each.sampling} | {each.edges} | {each.contraction:.3g} "
            f"| {fmean(ratios):.3g} | {each.drift:.3g} | {each.error:.3g} | {accuracies[-1]:.1%} |"
        )

    print(f"\nSpearman's rank correlation with accuracy, over {len(tried)} configurations:")
    for name, sign in (("error", -1), ("contraction", -1), ("drift", -1), ("edges", 1)):
        correlation = spearmanr([sign * getattr(each, name) for each in tried], accuracies)
        print(f"  by {name}: {correlation.statistic:.2f}")
    means, errors = np.mean(shares, axis=1), np.std(shares, axis=1) / np.sqrt(len(shares[0]))
    print(
        f"\nMean cd_after / cd_before as a share of the contraction, where that is not 0: from "
        f"{means.min():.2f} to {means.max():.2f}, median {np.median(means):.2f}. "
        f"{(means > 1).sum()} of {len(means)} are above 1, by at most "
        f"{max(0, ((means - 1) / errors).max()):.1f} standard errors."
    )


if __name__ == "__main__":
    main()
