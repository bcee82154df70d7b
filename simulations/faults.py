"""Fashion-MNIST with relays down, and with stragglers.

python -m simulations.faults [--data FOLDER]
"""

import argparse
from pathlib import Path
from statistics import fmean

from simulations.runs import Lines, lines_of, print_row, task_settings, until

SEEDS, DROPS, TARGET = (1, 2, 3), (0, 0.2, 0.4, 0.5, 0.6, 0.8), 0.79
PROTOCOLS = {
    "tgl": "protocol=tgl",
    "tgl_paper": "protocol=tgl faults.retry=false",
    "hierarchical": "protocol=hierarchical",
    "fedavg": "protocol=fedavg",
}
# A server's luck in the very last round would otherwise decide its whole figure.
LAST_EVALUATIONS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with fashion_mnist in it")
    parser.add_argument("--out", type=Path, default=Path("runs/faults"))
    given = parser.parse_args()
    task = task_settings("fashion_mnist", given.data)

    def runs(name: str, settings: str) -> list[Lines]:
        return [
            lines_of(given.out / f"{name},seed={seed}", f"{task} {settings} seed={seed}")
            for seed in SEEDS
        ]

    print_row("Stragglers", "Asynchronous", "Rounds", f"Seconds to {TARGET:.0%}")
    for share, asynchronous in ((s, a) for s in (0, 0.1) for a in (False, True)):
        settings = f"faults.stragglers={share} protocol.asynchronous={asynchronous}"
        settings += f" task.lr=0.1 num_rounds=200 eval_every=2 target_accuracy={TARGET}"
        done = [until(lines, TARGET) for lines in runs(f"slow={share},{asynchronous}", settings)]
        seconds = fmean(sum(sum(x["estimated_seconds"].values()) for x in lines) for lines in done)
        print_row(share, asynchronous, ", ".join(str(len(x)) for x in done), f"{seconds:.0f}")

    print("\nMean accuracy / worst leaf's")
    print_row("Relays down", *PROTOCOLS)
    for drop in DROPS:
        cells = []
        for name, protocol in PROTOCOLS.items():
            settings = f"{protocol} faults.relay_drop={drop} num_rounds=100 eval_every=5"
            scores = [
                line["accuracy"]
                for lines in runs(f"{name},drop={drop}", settings)
                for line in [x for x in lines if "accuracy" in x][-LAST_EVALUATIONS:]
            ]
            cells.append(
                " / ".join(f"{100 * fmean(s[k] for s in scores):.1f}" for k in ("mean", "min"))
            )
        print_row(f"{drop:.0%}", *cells)


if __name__ == "__main__":
    main()
