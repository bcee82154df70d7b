"""How a round's time falls as one-core Ray nodes are added, all on this machine.

python -m benchmarks.cluster [--nodes 2] [--rounds 4] [key=value ...]

The workload is the paper's ResNet-20 on CIFAR-10, unless settings such as task.data=FOLDER change
it. With eval_every=2, rounds with an evaluation are timed too. Each node's processes are pinned
to a core of their own, and the driver goes wherever there is time. Run nothing else meanwhile.
"""

import argparse
import os
from math import isnan

from benchmarks.doors import run_through
from tgl_flower.app.quiet import quiet_environment

STORE_BYTES = 1_000_000_000


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2, choices=range(1, len(cores) + 1))
    parser.add_argument("--rounds", type=int, default=4, help="the first is not timed")
    arguments, given = parser.parse_known_args()
    settings = dict(pair.split("=", 1) for pair in ["task=cifar10", *given])
    overrides = [f"{key}={value}" for key, value in settings.items()]
    print(*overrides)

    with quiet_environment():
        from ray.cluster_utils import Cluster

        cluster, times = Cluster(), []
        try:
            for core in cores[: arguments.nodes]:
                os.sched_setaffinity(0, {core})
                cluster.add_node(include_dashboard=False, object_store_memory=STORE_BYTES)
                os.sched_setaffinity(0, cores)
                attached = [*overrides, f"ray_address={cluster.address}"]
                times.append(last := run_through("ray", attached, arguments.rounds))
                line = f"{len(times)} node(s)"
                for name, ours, alone in (
                    ("a round", last.round, times[0].round),
                    ("with an evaluation", last.evaluated_round, times[0].evaluated_round),
                ):
                    line += "" if isnan(ours) else f"  {ours:.2f} s {name}: {alone / ours:.2f}x"
                print(f"{line}  driver {last.peak_bytes / 1e9:.1f} GB", flush=True)
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    main()
