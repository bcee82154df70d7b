"""LeNet on MNIST through `flwr run`: our app beside stock FedAvg on an ordinary ClientApp.

python -m benchmarks.stock [--data ylecun/mnist]

Both have 100 leaves with the same local steps, but TGL trains only the 87 or so that it draws.
The stock app runs with one and with two cores for each worker, and the faster counts.
"""

import argparse
import subprocess
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.doors import LAUNCHER, run_through


def stock_round(data: str, cores: int) -> float:
    """Median seconds, after the first round."""
    with TemporaryDirectory() as scratch:
        log, app = Path(scratch, "rounds"), Path(__file__).with_name("stock-app")
        layout = f"num-supernodes=100 client-resources-num-cpus={cores}"
        options = ["--run-config", f'data="{data}" log="{log}"', "--federation-config", layout]
        subprocess.run([*LAUNCHER, app, *options], cwd=scratch, check=True, capture_output=True)
        ends = map(float, log.read_text().split()[1:])
    return median(end - start for start, end in pairwise(ends))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="ylecun/mnist")
    data = parser.parse_args().data
    data = str(Path(data).resolve()) if Path(data).exists() else data
    stock = min(stock_round(data, cores) for cores in (1, 2))
    overrides = ["task=mnist", f"task.data={data}", "eval_every=1000"]
    ours = run_through("flwr", overrides, rounds=30).round
    print(f"LeNet through flwr run\n  stock   {stock:9.4f} s a round")
    print(f"  flwr    {ours:9.4f} s a round, {stock / ours:.1f}x stock", flush=True)


if __name__ == "__main__":
    main()
