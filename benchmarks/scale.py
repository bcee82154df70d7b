"""Time and memory of `tgl run` as the leaves grow in number, with about 200 trained in a round.

python -m benchmarks.scale [--data FOLDER]
"""

import argparse
import time
from pathlib import Path

from benchmarks.doors import run_through
from tgl_flower.protocols import Budgets, draw_plan

BUDGETS = "num_relays=20", "push_budget=10", "gossip_budget=5", "pull_budget=1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with mnist and femnist in it")
    given = parser.parse_args()

    def timed(task: str, leaves: int, rounds: int, *more: str):
        overrides = [f"task={task}", f"num_leaves={leaves}", *(f"protocol.{b}" for b in BUDGETS)]
        overrides += [f"task.data={given.data / task}"] if given.data else []
        return run_through("local", [*overrides, *more], rounds)

    timed("mnist", 100, 2)  # so that neither side prepares the data
    few, many = (timed("mnist", leaves, 21) for leaves in (1_000, 50_000))
    print(
        f"LeNet, 50,000 leaves against 1,000: a round {many.round / few.round:.2f}x, "
        f"with evaluation {many.evaluated_round / few.evaluated_round:.2f}x, "
        f"peak memory {many.peak_bytes / few.peak_bytes:.2f}x"
    )
    dealt = "task.partition=iid", "task.column=null", "task.values_per_leaf=null", "eval_every=3"
    peak = timed("femnist", 10_000, 4, *dealt).peak_bytes
    print(f"FEMNIST's CNN, 10,000 leaves: {peak / 1e9:.2f} GB")
    for sampling in ("random", "balanced"):
        protocol, began = Budgets(sampling=sampling).chosen_for(10**6), time.perf_counter()
        edges = draw_plan(protocol, 10**6, 1, 0).edges
        print(
            f"A million leaves, {sampling}: {edges:,} edges in {time.perf_counter() - began:.2f} s"
        )


if __name__ == "__main__":
    main()
