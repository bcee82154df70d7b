"""The bytes that each way of running TGL, and FedAvg, needs in order to reach an accuracy.

python -m simulations.traffic fashion_mnist mnist femnist [--data FOLDER]
"""

import argparse
from dataclasses import dataclass
from math import inf
from pathlib import Path
from statistics import fmean

from simulations.runs import Lines, lines_of, print_row, task_settings, until

LEAVES, SEEDS = 100, (1, 2, 3)


def budgets(*values: int) -> str:
    names = "num_relays", "push_budget", "gossip_budget", "pull_budget"
    return " ".join(f"protocol.{name}={value}" for name, value in zip(names, values, strict=True))


BALANCED, MOMENTUM = "protocol.sampling=balanced", "protocol.relay_momentum=0.85"
ON_DEMAND = "protocol.pull_on_demand=true"
# One relay that draws 20 leaves is FedAvg with client sampling; its momentum is the server's.
VARIANTS = {
    "paper": budgets(20, 10, 5, 1),
    "balanced": f"{budgets(10, 10, 9, 1)} {BALANCED}",
    "momentum": f"{budgets(10, 10, 9, 1)} {BALANCED} {MOMENTUM}",
    "fewer": f"{budgets(5, 4, 4, 1)} {BALANCED} {MOMENTUM}",
    "on_demand": "protocol=tgl_frugal wire=fp32",
    "bf16": "protocol=tgl_frugal wire=bf16",
    "frugal": "protocol=tgl_frugal",
    "fedavg": "protocol=fedavg",
    "fedavg_sampled": f"{budgets(1, 20, 0, 1)} {MOMENTUM} {ON_DEMAND}",
    "fedavg_frugal": f"protocol=tgl_frugal {budgets(1, 20, 0, 1)}",
}


@dataclass(frozen=True)
class Study:
    target: float
    rounds: int
    eval_every: int
    rates: dict[str, tuple[float, ...]]  # by variant; the likeliest first, to cut the others short


_PLAIN, _FAST = (0.1, 0.2, 0.05, 0.4), (0.1, 0.05, 0.2, 0.025)
_FEW = "frugal", "fedavg_sampled", "fedavg_frugal"
STUDIES = {
    "fashion_mnist": Study(
        0.79,
        100,
        2,
        {name: _FAST if "0.85" in v or "frugal" in v else _PLAIN for name, v in VARIANTS.items()},
    ),
    "mnist": Study(0.95, 80, 4, {"paper": _PLAIN} | dict.fromkeys(_FEW, (0.05, 0.1, 0.025, 0.2))),
    "femnist": Study(0.6, 80, 5, {"paper": (0.1, 0.2, 0.05), "frugal": (0.05, 0.1, 0.025)}),
}


def bytes_to(lines: Lines, study: Study, variant: str) -> float:
    """What a run that stopped at the target would have sent, with every leaf's last pull."""
    if (first := until(lines, study.target)) is None:
        return inf
    on_demand = "frugal" in VARIANTS[variant] or ON_DEMAND in VARIANTS[variant]
    model = first[0]["bytes_at"]["push"] / first[0]["edges_at"]["push"]
    last_pull = LEAVES * model if on_demand and len(first) < len(lines) else 0
    return _total(first) + last_pull


def _total(lines: Lines) -> int:
    return sum(line["bytes_sent"] for line in lines)


def measure(task: str, variant: str, given: argparse.Namespace) -> tuple[float, list[Lines]]:
    """The rate with which the first seed needs the fewest bytes, and every seed's run with it."""
    study = STUDIES[task]

    def run(rate: float, seed: int, most: float = inf) -> Lines:
        settings = f"{task_settings(task, given.data)} {VARIANTS[variant]} task.lr={rate}"
        settings += f" num_leaves={LEAVES} num_rounds={study.rounds} eval_every={study.eval_every}"
        trial = f" target_accuracy={study.target} max_bytes={most}" if most < inf else ""
        name = f"{task},{variant},lr={rate},seed={seed}{',trial' if trial else ''}"
        return lines_of(given.out / name, f"{settings} seed={seed}{trial}")

    best, least = study.rates[variant][0], inf
    for rate in study.rates[variant]:
        if (spent := bytes_to(run(rate, SEEDS[0], least), study, variant)) < least:
            best, least = rate, spent
    return best, [run(best, seed) for seed in SEEDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=STUDIES)
    parser.add_argument("--data", type=Path, help="a folder with a folder for each task's data")
    parser.add_argument("--out", type=Path, default=Path("runs/traffic"))
    given = parser.parse_args()
    for task in given.tasks:
        study, paper = STUDIES[task], None
        print(f"\n{task}, to {study.target:.0%}")
        print_row("", "Rate", "Rounds", "MB", "Less", "Busiest, MB", "Final accuracy")
        for variant in study.rates:
            rate, runs = measure(task, variant, given)
            # A run that never gets there counts with all that it sent, which is too little.
            spent = fmean(min(bytes_to(x, study, variant), _total(x)) for x in runs)
            firsts, paper = [until(lines, study.target) for lines in runs], paper or spent
            busiest = fmean(line["bytes_at"]["busiest"] for lines in runs for line in lines[1:-1])
            print_row(
                variant,
                rate,
                ", ".join(str(len(first)) if first else f"over {study.rounds}" for first in firsts),
                f"{spent / 1e6:,.0f}",
                f"{paper / spent:.1f}x",
                f"{busiest / 1e6:,.2f}",
                f"{fmean(lines[-1]['accuracy']['mean'] for lines in runs):.1%}",
            )


if __name__ == "__main__":
    main()
