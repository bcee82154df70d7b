"""Which plots a report has, and how many runs share one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tgl_flower.experiment.report.chart import COLOURS, Chart
from tgl_flower.experiment.report.comparisons import comparisons
from tgl_flower.experiment.report.groups import Group
from tgl_flower.experiment.report.portraits import class_mix, stages
from tgl_flower.experiment.report.runs import Run

_MOST_SERIES = 24  # in one plot
_MOST_PORTRAITS = 6  # of each kind; every run has its own on its page


def charts_of(groups: Sequence[Group]) -> list[Chart]:
    """The plots for which these runs have data. Several of one kind are numbered."""
    kinds: dict[str, list[Chart]] = defaultdict(list)
    compared = [chart for part in _parts(groups) for chart in comparisons(part)]
    for chart in [*compared, *_portraits(groups)]:
        kinds[chart.name] += [chart] if chart.marks else []
    return [
        replace(chart, name=f"{name}-{number}") if len(charts) > 1 else chart
        for name, charts in kinds.items()
        for number, chart in enumerate(charts, 1)
    ]


def _parts(groups: Sequence[Group]) -> Iterator[Sequence[Group]]:
    """Too many for a colour each are split by task, unless the task is what was swept."""
    groups = [group for group in groups if group.runs[0].num_rounds]
    by_task: dict[Any, list[Group]] = defaultdict(list)
    for group in groups:
        by_task[group.task].append(group)
    split = len(groups) > len(COLOURS) and len(groups) >= 2 * len(by_task)
    for its in by_task.values() if split else [groups]:
        count = -(-len(its) // _MOST_SERIES)
        yield from (its[len(its) * n // count : len(its) * (n + 1) // count] for n in range(count))


def _portraits(groups: Sequence[Group]) -> Iterator[Chart]:
    by_task: dict[Any, Run] = {}
    by_protocol: dict[str, Run] = {}
    for group in groups:
        for run in (run for run in group.runs if run.structure):
            by_protocol.setdefault(group.protocol, run)
            if run.structure["class_mix"]:
                by_task.setdefault(group.task, run)
    yield from map(class_mix, list(by_task.values())[:_MOST_PORTRAITS])
    tiered_first = sorted(by_protocol.values(), key=lambda run: not run.structure["load"]["relays"])
    yield from map(stages, tiered_first[:_MOST_PORTRAITS])
