"""Every speed benchmark of training, each in a process of its own.

python -m benchmarks [--data FOLDER] [--only WORD] [key=value ...]

FOLDER holds local copies named mnist, femnist, cifar10 and ag_news. Settings such as device=cuda
apply to every workload. Run nothing else meanwhile.
"""

import argparse
import subprocess
import sys
from pathlib import Path

FEMNIST = "task=femnist num_leaves=175 num_rounds=6"
BUDGETS = "protocol.num_relays=20 protocol.push_budget=10 protocol.gossip_budget=5"
OWN = "task=cifar10 task.batch_size=32 num_rounds=3 task.model="

# Each workload's settings, and its options for benchmarks.rounds.
WORKLOADS = {
    "mlp digits": ("task=digits num_rounds=100", ""),
    "mlp mnist": ("task=mnist task.model=mlp num_rounds=100", ""),
    "lenet": ("task=mnist num_rounds=20", "--evaluation"),
    "lenet 1000": ("task=mnist num_leaves=1000 num_rounds=5", "--doors local"),
    "lenet ell": ("task=mnist protocol=ell", "--doors local"),
    "lenet fedavg": ("task=mnist protocol=fedavg", "--doors local"),
    "femnist": (f"{FEMNIST} {BUDGETS}", "--doors local"),
    "femnist bf16": (f"{FEMNIST} {BUDGETS} precision=bf16", "--doors local"),
    "femnist ell": (f"{FEMNIST} protocol=ell", "--doors local"),
    "femnist fedavg": (f"{FEMNIST} protocol=fedavg", "--doors local"),
    "resnet20": ("task=cifar10 num_rounds=2", "--doors local"),
    "transformer": ("task=ag_news num_rounds=4", "--doors local --trim"),
    "untuned squeezenet": (f"{OWN}torchvision.models.squeezenet1_1", "--doors local"),
    "untuned mobilenet": (f"{OWN}torchvision.models.mobilenet_v3_small", "--doors local"),
    "untuned gru": (
        "task=mnist num_rounds=4 task.model=benchmarks.untuned.RowsByGRU",
        "--doors local",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", help="the workloads whose name has this word")
    arguments, given = parser.parse_known_args()
    for name, (settings, options) in WORKLOADS.items():
        task = settings.split()[0].removeprefix("task=")
        local = (
            [f"task.data={arguments.data / task}"] if arguments.data and task != "digits" else []
        )
        if arguments.only in (None, *name.split()):
            _run("rounds", *options.split(), *settings.split(), *local, *given)
    if arguments.only in (None, "lga"):
        _run(
            "lga_step",
            *([f"task.data={arguments.data / 'mnist'}"] if arguments.data else []),
            *given,
        )
    if arguments.only in (None, "stock"):
        _run("stock", *(["--data", str(arguments.data / "mnist")] if arguments.data else []))


def _run(module: str, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments], check=True)


main()
