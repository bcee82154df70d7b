"""Plots that compare groups of runs: their scores, losses, mixing and loads."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression

from tgl_flower.experiment.report.averages import averaged, rows_of, thinned
from tgl_flower.experiment.report.chart import (
    COLOURS,
    Areas,
    Chart,
    Dots,
    Lines,
    Mark,
    Scale,
    Style,
    boxes,
    path,
    percent,
    segments,
    size,
)
from tgl_flower.experiment.report.groups import Group, labels_of
from tgl_flower.experiment.report.runs import Run, Table

_MOST_POINTS = 250  # of a curve
_MOST_MARKERS = 12  # likewise
_FEW = 4  # series whose whole ranges can be told apart
_DROP = "faults.relay_drop"
_ROUND = Scale("Round", whole=True)
_MEASURES = {
    "accuracy": ("accuracy", Scale("Test accuracy of the leaves", percent)),
    "rmse": ("RMSE", Scale("Test RMSE of the leaves")),
}
_BANDS = (
    "A line is the leaves' mean, and its band holds the middle half of them. With up to "
    f"{_FEW} lines, a paler band runs from the worst leaf to the best."
)


def comparisons(groups: Sequence[Group]) -> Iterator[Chart]:
    """Every plot that sets these groups side by side. One may have no marks."""
    styles = _styles({group.label: group.protocol for group in groups})
    for measure, (word, y) in _MEASURES.items():
        its = [group for group in groups if group.runs[0].measure == measure]
        scores = {group.label: group.scores for group in its}
        chart = Chart(f"{measure}-by-round", f"Test {word} by round", _BANDS, _ROUND, y)
        yield curves(chart, scores, "round", styles)
        x = Scale("Bytes sent so far", size, may_be_log=True)
        chart = Chart(f"{measure}-by-bytes", f"Test {word} by bytes sent", _BANDS, x, y)
        yield curves(chart, scores, "bytes_sent", styles)
        finished = [group for group in its if group.runs[0].status == "finished" and group.final]
        yield _candlesticks(finished, measure, styles)
        yield _by_drop_rate(finished, measure)
    yield _mixing(groups, styles)
    caption = "The mean over the steps of the leaves that trained in a round."
    chart = Chart("train-loss", "Training loss", caption, _ROUND, Scale("Loss"))
    yield curves(chart, _by_round(groups, lambda run: run.rounds["train_loss"]), "round", styles)
    yield from (_loads(groups, nodes, styles) for nodes in ("leaves", "relays"))


def curves(chart: Chart, tables: Mapping[str, Table], x: str, styles: Mapping[str, Style]) -> Chart:
    """The chart, with a curve of `mean` against `x` for each table, and any spreads in it."""
    bands, lines, legend, data = [], [], [], []
    for label, whole in tables.items():
        known = rows_of(whole, np.isfinite(whole["mean"]))
        if not len(known[x]):
            continue
        table, style = thinned(known, _MOST_POINTS), styles[label]
        if "q25" in table:
            bands.append(
                _band(table[x], table["q25"], table["q75"], style, min(0.2, 0.7 / len(tables)))
            )
        if "min" in table and len(tables) <= _FEW:
            bands.append(_band(table[x], table["min"], table["max"], style, 0.08))
        spaced = np.searchsorted(table[x], np.linspace(table[x][0], table[x][-1], _MOST_MARKERS))
        marked = rows_of(table, np.unique(spaced)) if len(table[x]) > _MOST_MARKERS else table
        lines += [Lines(path(table[x], table["mean"]), style), *_means(marked, marked[x], style)]
        legend.append((label, style))
        data.append({"series": label, **known})
    caption = chart.caption
    if any(np.any(table.get("seeds", np.ones(1)) > 1) for table in tables.values()):
        caption += " Seeds are averaged, and a bar is one standard deviation between them."
    if any(len(block[x]) > _MOST_POINTS for block in data):
        caption += " A long curve is drawn as means of neighbouring points."
    return replace(chart, caption=caption, marks=[*bands, *lines], legend=legend, data=data)


def _band(x: np.ndarray, low: np.ndarray, high: np.ndarray, style: Style, opacity: float) -> Mark:
    if len(x) == 1:  # it would have no width
        return Lines(segments(x, low, x, high), Style(style.colour, width=8), 2 * opacity)
    return Areas(path(np.r_[x, x[::-1]], np.r_[low, high[::-1]]), style, opacity)


def _means(table: Table, x: np.ndarray, style: Style) -> list[Lines | Dots]:
    """Markers at the means, with a bar for the spread between seeds."""
    mean, spread = table["mean"], table.get("seeds_sd", np.nan * x)
    bars = segments(x, mean - spread, x, mean + spread)[np.isfinite(spread)]
    return [Lines(bars, Style(style.colour, width=1.2)), Dots(path(x, mean), style)]


def _styles(protocols: Mapping[str, str]) -> dict[str, Style]:
    """A colour for each series while they last, and then one for each protocol."""
    families = list(dict.fromkeys(protocols.values()))
    by_family = len(protocols) > len(COLOURS) and len(families) > 1
    return {
        label: Style.nth(number, families.index(protocol) if by_family else None)
        for number, (label, protocol) in enumerate(protocols.items())
    }


def _by_round(groups: Sequence[Group], values: Callable[[Run], np.ndarray]) -> dict[str, Table]:
    return {
        group.label: averaged(
            [{"round": run.rounds["round"], "mean": values(run)} for run in group.runs], "round"
        )
        for group in groups
    }


def _mixing(groups: Sequence[Group], styles: Mapping[str, Style]) -> Chart:
    def decades(run: Run) -> np.ndarray:
        ratios = run.rounds["cd_ratio"]
        return np.asarray(-np.log10(np.where(ratios > 0, ratios, np.nan)))

    caption = (
        "CDR is the consensus distance after a round's mixing over that before it, so higher is "
        "better. A round with either distance at 0 has no point, as under FedAvg, whose leaves "
        "agree exactly."
    )
    chart = Chart("cdr", "Mixing by round", caption, _ROUND, Scale("-log10 CDR", from_zero=True))
    return curves(chart, _by_round(groups, decades), "round", styles)


def _candlesticks(groups: Sequence[Group], measure: str, styles: Mapping[str, Style]) -> Chart:
    word, y = _MEASURES[measure]
    caption = (
        "A body holds the middle half of the leaves, and its whiskers reach the worst and the "
        "best. The marker is their mean, and a black bar is one standard deviation between seeds. "
        "Candles that would touch are moved apart sideways."
    )
    x = Scale("Edges in a round", whole=True, from_zero=True)
    chart = Chart(f"{measure}-by-edges", f"Final {word} by edges", caption, x, y)
    ranked = sorted(groups, key=lambda group: group.final["edges"])
    edges = np.array([group.final["edges"] for group in ranked])
    pitch = edges.max(initial=1) / 50
    room = pitch * np.arange(len(ranked))
    places = isotonic_regression(edges - room).x + room if ranked else room
    for group, at in zip(ranked, places.tolist(), strict=True):
        final, style, half = group.final, styles[group.label], 0.38 * pitch
        body = boxes(at - half, final["q25"], at + half, final["q75"])
        whiskers = segments(at, [final["min"], final["q75"]], at, [final["q25"], final["max"]])
        table = {name: np.array([value]) for name, value in final.items()}
        bar, dot = _means(table, np.array([at]), style)
        thin = Style(style.colour, width=1)
        chart.marks.extend([Areas(body, style, 0.3), Lines(body, thin), Lines(whiskers, thin)])
        chart.marks.extend([replace(bar, style=Style("#000000", width=1.8)), dot])
    chart.legend.extend((g.label, replace(styles[g.label], dashes=(), width=0)) for g in groups)
    chart.data.extend({"series": g.label, "edges": None, **g.final} for g in groups)
    return chart


def _by_drop_rate(groups: Sequence[Group], measure: str) -> Chart:
    sweeps: dict[frozenset[tuple[str, object]], dict[float, Group]] = defaultdict(dict)
    for group in groups:
        rest = frozenset(item for item in group.settings.items() if item[0] != _DROP)
        sweeps[rest].setdefault(group.settings.get(_DROP, 0.0), group)
    series = [dict(sorted(rates.items())) for rates in sweeps.values() if len(rates) > 1]
    firsts = [next(iter(rates.values())) for rates in series]
    labels = labels_of([first.settings | {_DROP: None} for first in firsts])
    tables = {
        label: {"relay_drop": np.array(list(rates), dtype=float)}
        | {name: np.array([group.final[name] for group in rates.values()]) for name in first.final}
        for label, rates, first in zip(labels, series, firsts, strict=True)
    }
    word, y = _MEASURES[measure]
    x = Scale("Relays down in each round", percent)
    title = f"Final {word} by relay drop rate"
    styles = _styles({label: first.protocol for label, first in zip(labels, firsts, strict=True)})
    return curves(
        Chart(f"{measure}-by-relay-drop", title, _BANDS, x, y), tables, "relay_drop", styles
    )


def _loads(groups: Sequence[Group], nodes: str, styles: Mapping[str, Style]) -> Chart:
    tables = {}
    for group in groups:
        recorded = [run.structure["load"][nodes] for run in group.runs if run.structure]
        if loads := [np.array(each, dtype=float) for each in recorded if each]:
            # A lone relay is both the busiest and the least busy.
            loads = [np.repeat(each, 2) if len(each) == 1 else each for each in loads]
            ranked = [{"rank": np.linspace(0, 1, len(each)), "mean": each} for each in loads]
            tables[group.label] = averaged(ranked, "rank")
    caption = "A node's load is its edges, in plus out: a mean over the first rounds."
    x = Scale(f"The {nodes}, from the busiest to the least busy", percent)
    y = Scale("Models in plus out, a round", from_zero=True)
    return curves(
        Chart(f"load-{nodes}", f"Load on the {nodes}", caption, x, y), tables, "rank", styles
    )
