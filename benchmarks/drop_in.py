"""`TGL()` beside stock `FedAvg()`, on the same ClientApp and nodes, under `flwr run`. Linux only.

python -m benchmarks.drop_in [--nodes 100] [--megabytes 1] [--rounds 6] [--memory]

A round is training and evaluation, both with their default sampling. "ServerApp" is the peak
resident memory of its process. "Whole run" is the peak of the proportional set sizes of every
process, Ray's object store included.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

APP = Path(__file__).with_name("drop-in-app")


def memory_of(process: psutil.Process) -> int:
    """Bytes held by a process and its descendants, counting shared pages once."""
    total = 0
    with suppress(psutil.Error):
        for each in process.children(recursive=True):
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def run(strategies: str, mod: bool, given: argparse.Namespace) -> tuple[list, list]:
    """One `flwr run`: the app's note after each round, and with --memory (time, bytes) samples."""
    with TemporaryDirectory() as scratch:
        log, output = Path(scratch, "rounds"), Path(scratch, "output")
        config = (
            f'strategies="{strategies}" nodes={given.nodes} megabytes={given.megabytes} '
            f'rounds={given.rounds} log="{log}"'
        )
        command = [sys.executable, "-m", "tgl_flower.experiment.launcher", str(APP)]
        command += ["--run-config", config, "--federation-config", f"num-supernodes={given.nodes}"]
        environment = os.environ | {"BENCHMARK_RELAY_MOD": "1" if mod else ""}
        with output.open("w") as sink:
            launcher = psutil.Popen(command, cwd=scratch, env=environment, stdout=sink, stderr=sink)
        samples = []
        while given.memory and launcher.poll() is None:
            samples.append((time.time(), memory_of(launcher)))
            time.sleep(0.5)
        if launcher.wait():
            raise subprocess.SubprocessError(output.read_text())
        return [json.loads(line) for line in log.read_text().splitlines()], samples


def compare_time(given: argparse.Namespace) -> None:
    """The two strategies take turns in one run. First rounds, which start workers, are left out."""
    print(f"{'Median s/round':16}{'FedAvg':>8}{'TGL':>8}{'speed-up':>10}")
    for app, mod in (("untouched", False), ("with relay_mod", True)):
        notes, _ = run(",".join(["fedavg,tgl"] * given.turns), mod, given)
        steps = [
            (b["strategy"], b["time"] - a["time"]) for a, b in pairwise(notes) if b["round"] > 1
        ]
        fedavg, tgl = (median(s for who, s in steps if who == name) for name in ("fedavg", "tgl"))
        print(f"{app:16}{fedavg:8.2f}{tgl:8.2f}{fedavg / tgl:9.2f}x", flush=True)


def compare_memory(given: argparse.Namespace) -> None:
    """Each strategy has a run of its own, and peaks are given for both halves of it."""
    print(f"{'Peak GB':16}{'ServerApp':>14}{'Whole run':>14}")
    for strategy, mod in (("fedavg", False), ("tgl", False), ("tgl", True)):
        if given.only not in (None, strategy + "+mod" * mod):
            continue
        notes, samples = run(strategy, mod, given)
        middle = notes[given.rounds // 2]
        first = max(held for at, held in samples if at <= middle["time"])
        second = max(held for at, held in samples if at > middle["time"])
        peaks = "".join(
            f"{p / 1e9:7.2f}" for p in (middle["server"], notes[-1]["server"], first, second)
        )
        print(f"{strategy + ' + relay_mod' * mod:16}{peaks}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--megabytes", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--turns", type=int, default=3, help="times that each strategy is timed")
    parser.add_argument("--memory", action="store_true", help="measure memory instead of time")
    parser.add_argument("--only", choices=["fedavg", "tgl", "tgl+mod"], help="with --memory")
    given = parser.parse_args()
    print(f"{given.nodes} nodes, {given.megabytes:g} MB, {given.rounds} rounds")
    (compare_memory if given.memory else compare_time)(given)


if __name__ == "__main__":
    main()
