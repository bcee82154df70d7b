"""Plots of a single run: the classes that its leaves hold, and who sent to whom in a round."""

from itertools import pairwise

import numpy as np

from tgl_flower.experiment.report.chart import (
    Areas,
    Axis,
    Chart,
    Dots,
    Lines,
    Style,
    boxes,
    evenly,
    path,
    percent,
    segments,
    shortened,
)
from tgl_flower.experiment.report.runs import Run, printable

# Darker is more, so that the order survives colour blindness and a grey print.
_SHADES = {0.05: "#c6dbef", 0.1: "#9ecae1", 0.25: "#5ba3d0", 0.5: "#2171b5", 1.0: "#08306b"}
_MOST_CLASS_TICKS = 20
_MOST_DOTS = 200  # in a row of nodes


def class_mix(run: Run) -> Chart:
    """Each leaf's classes, as shares of its training samples."""
    mix = run.structure["class_mix"]
    leaves, counts = np.array(mix["leaves"]), np.array(mix["counts"])
    classes = [printable(name) for name in mix["classes"]]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    total = run.settings["num_leaves"]
    some = f" It shows {len(leaves)} of the {total:,} leaves." if len(leaves) < total else ""
    named = range(0, len(classes), -(-len(classes) // _MOST_CLASS_TICKS))
    numbered = {1.0 * at: str(leaves[at]) for at in evenly(len(leaves), 6)}
    chart = Chart(
        "class-mix",
        "Class mix of each leaf",
        f"A class's share of a leaf's training samples, in {run.name}. White is none.{some}",
        Axis("Leaf", -0.5, len(leaves) - 0.5, numbered),
        Axis("Class", -0.5, len(classes) - 0.5, {at: shortened(classes[at], 18) for at in named}),
    )
    for low, high in pairwise([0.0, *_SHADES]):
        x, y = np.nonzero((low < shares) & (shares <= high))
        style = Style(_SHADES[high], width=10)
        chart.marks.append(Areas(boxes(x - 0.5, y - 0.5, x + 0.5, y + 0.5), style))
        chart.legend.append((f"up to {percent(high)}", style))
    for name, samples, share in zip(classes, counts.T, shares.T, strict=True):
        chart.data.append({"leaf": leaves, "class": name, "samples": samples, "share": share})
    return chart


def stages(run: Run) -> Chart:
    """The first round from top to bottom, with a row of nodes before and after each stage."""
    first = run.structure["first_round"]
    sizes = {"leaves": run.settings["num_leaves"], "relays": first["num_relays"]}
    flows = first["stages"]
    rows = ["leaves", *["relays"] * (len(flows) - 1), "leaves"]
    drawn = sum(len(flow["senders"]) for flow in flows.values())
    arrived = sum(flow["edges"] for flow in flows.values())
    some = f" It shows {drawn:,} of its {arrived:,} messages." if drawn < arrived else ""
    ticks = {-1.0 * row: f"{kind}: {sizes[kind]:,}" for row, kind in enumerate(rows)}
    chart = Chart(
        "stages",
        shortened(f"A round of {run.settings['protocol.name']}", 70),
        f"Each line is a model that arrived, going down the page, in round 1 of {run.name}.{some}",
        Axis("Nodes, in order", 0, 1, {}),
        Axis("", -len(flows) - 0.1, 0.1, ticks),
    )
    for row, (stage, flow) in enumerate(flows.items()):
        senders, receivers = np.array(flow["senders"]), np.array(flow["receivers"])
        above, below = (senders + 0.5) / sizes[rows[row]], (receivers + 0.5) / sizes[rows[row + 1]]
        look = Style.nth(["push", "gossip", "pull"].index(stage))
        style = Style(look.colour, look.dashes, width=1.5 if len(senders) <= 40 else 0.7)
        chart.marks.append(Lines(segments(above, -row, below, -row - 1), style))
        chart.legend.append((f"{stage}: {flow['edges']:,} edges", Style(look.colour, look.dashes)))
        chart.data.append({"stage": stage, "sender": senders, "receiver": receivers})
    for row, kind in enumerate(rows):
        places = (np.array(evenly(sizes[kind], _MOST_DOTS)) + 0.5) / sizes[kind]
        style = Style("#333333", marker=int(kind == "relays"))
        chart.marks.append(Dots(path(places, -row), style, radius=min(5, 200 / len(places))))
    return chart
