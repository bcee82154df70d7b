"""Table 2 and Figures 1 and 6 of the TGL paper, which need graphs and no training.

python -m simulations.graphs [table2 figure1 figure6] [--draws 1000] [--out runs/graphs]

Each is printed as a table and saved as CSV. A figure is also saved as PNG and PDF.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from simulations.runs import print_row
from tgl_flower.experiment.presets import read_preset
from tgl_flower.experiment.report.chart import Chart, Scale, Style
from tgl_flower.experiment.report.comparisons import curves
from tgl_flower.experiment.report.folder import save
from tgl_flower.experiment.report.sheets import as_csv
from tgl_flower.protocols import (
    BaseGraph,
    EpidemicLocal,
    EpidemicOracle,
    ErdosRenyi,
    Exponential,
    Protocol,
    Tiered,
    draw_plan,
)
from tgl_flower.protocols.theory import mean_spectral_gap

Points = Mapping[str, Sequence[tuple[int, Protocol]]]  # for each curve, its leaves and protocols

# Between them, these two have every row of Table 2.
PRESETS = [Path(__file__).with_name(f"tgl_figure_{number}.yaml") for number in (8, 3)]
BUDGETS = "num_relays", "push_budget", "gossip_budget", "pull_budget"
FLAT = {"ell": EpidemicLocal, "base_graph": BaseGraph}
GAP = Scale("Spectral gap", from_zero=True)

# The paper's text lists neither figure's points.
NODES = 16, 32, 64, 128, 256, 512
REGULAR_DEGREES = 3, 5, 10
DEGREES = 1, 2, 4, 5, 7, 8, 10, 14, 18, 22
BEYOND_TABLE_2 = Tiered(25, 30, 10, 4), Tiered(30, 30, 10, 6), Tiered(30, 35, 15, 7)


def configurations() -> Iterator[tuple[int, Any]]:
    """Table 2's leaves and protocols."""
    for case in (case for path in PRESETS for case in read_preset(str(path))):
        [leaves], [name] = case["num_leaves"], case["protocol"]
        if name == "tgl":
            yield leaves, Tiered(*(case[f"protocol.{budget}"][0] for budget in BUDGETS))
        else:
            yield from ((leaves, FLAT[name](degree)) for degree in case["protocol.degree"])


def edges_of(protocol: Any, leaves: int) -> float:
    """Counted on a drawn plan, or the mean over a cycle of plans."""
    rounds = range(1, 1 + (protocol.cycle(leaves) if isinstance(protocol, BaseGraph) else 1))
    return fmean(draw_plan(protocol, leaves, number, seed=0).edges for number in rounds)


def setting_of(protocol: Any) -> str:
    if isinstance(protocol, Tiered):
        return str(tuple(protocol.budgets))
    return f"k = {protocol.degree}" if hasattr(protocol, "degree") else ""


def table2(out: Path, draws: int) -> None:
    rows = [
        {"leaves": leaves, "protocol": type(each).__name__, "setting": setting_of(each)}
        | {"edges": round(edges_of(each, leaves), 2)}
        for leaves, each in sorted(configurations(), key=lambda pair: pair[0])
    ]
    for row in [rows[0].keys(), ["---"] * 4, *(row.values() for row in rows)]:
        print_row(*(f"{cell:g}" if isinstance(cell, float) else cell for cell in row))
    (out / "table2.csv").write_bytes(as_csv(rows))


def figure1(out: Path, draws: int) -> None:
    protocols: dict[str, Protocol] = {
        f"Random regular, k = {degree}": EpidemicOracle(degree) for degree in REGULAR_DEGREES
    }
    protocols["Exponential"] = Exponential()
    points = {label: [(nodes, each) for nodes in NODES] for label, each in protocols.items()}
    chart = Chart("figure1", "Spectral gap by nodes", "", Scale("Nodes", whole=True), GAP)
    plot_gaps(chart, points, "nodes", out, draws)


def figure6(out: Path, draws: int) -> None:
    tiered = [each for n, each in configurations() if n == 100 and isinstance(each, Tiered)]
    flat = {
        "EL-Local, push": EpidemicLocal,
        "EL-Local, pull": partial(EpidemicLocal, direction="pull"),
        "Erdos-Renyi": ErdosRenyi,
    }
    points = {"TGL": [(100, each) for each in (*tiered, *BEYOND_TABLE_2)]}
    points |= {label: [(100, make(degree)) for degree in DEGREES] for label, make in flat.items()}
    x = Scale("Edges in a round", whole=True)
    plot_gaps(
        Chart("figure6", "Spectral gap by edges, 100 leaves", "", x, GAP),
        points,
        "edges",
        out,
        draws,
    )


def plot_gaps(chart: Chart, points: Points, x: str, out: Path, draws: int) -> None:
    print_row("series", "setting", "nodes", "edges", "gap")
    print_row(*["---"] * 5)
    tables = {}
    for label, its in points.items():
        rows = []
        for nodes, protocol in its:
            edges, gap = edges_of(protocol, nodes), mean_spectral_gap(protocol, nodes, draws)
            print_row(label, setting_of(protocol), nodes, f"{edges:.0f}", f"{gap:.4f}")
            rows.append((nodes, edges, gap))
        tables[label] = dict(zip(("nodes", "edges", "mean"), np.array(rows).T, strict=True))
    styles = {label: Style.nth(number) for number, label in enumerate(points)}
    save(curves(chart, tables, x, styles), out)


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (table2, figure1, figure6)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--draws", type=int, default=1000, help="random graphs for each point")
    parser.add_argument("--out", type=Path, default=Path("runs/graphs"))
    options = parser.parse_args(argv)
    if not parts.keys() >= set(options.parts) or options.draws < 1:
        parser.error(f"Choose from {', '.join(parts)}, with --draws of at least 1.")
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.parts or parts:
        print(f"\n{name}\n")
        parts[name](options.out, options.draws)


if __name__ == "__main__":
    main()
