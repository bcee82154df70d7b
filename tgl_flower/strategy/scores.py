"""The leaves' metrics: their weighted means, and their spread."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from logging import getLogger
from math import isfinite
from typing import Any

import numpy as np
from flwr.app import MetricRecord, RecordDict

_QUANTILES = {"min": 0.0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1.0}


def weighed(content: RecordDict, key: str) -> RecordDict:
    """A reply with a weight that aggregators can use: 1 if it gave none, 0 if a senseless one."""
    name, metrics = next(iter(content.metric_records.items()), ("metrics", MetricRecord()))
    weight = metrics.get(key, 1)
    if isinstance(weight, list) or not isfinite(weight) or weight < 0:
        weight = 0
    return RecordDict({**content, name: MetricRecord({**metrics, key: weight})})


def weighted_means(contents: list[RecordDict], key: str) -> MetricRecord:
    """FedAvg's default aggregator, but each metric is over the leaves that reported it."""
    means = MetricRecord()
    for name, (values, weights) in _reported(contents, key).items():
        if len({np.shape(value) for value in values}) > 1:
            getLogger("flwr").warning("The leaves' lists for %r differ in length.", name)
        else:
            means[name] = np.average(values, axis=0, weights=weights).tolist()
    return means


def quantiles(values: Sequence[float]) -> dict[str, float]:
    """`min`, `q25`, `median`, `q75` and `max`."""
    cuts = np.quantile(values, list(_QUANTILES.values())).tolist()
    return dict(zip(_QUANTILES, cuts, strict=True))


def spreads(contents: list[RecordDict], key: str) -> MetricRecord:
    """`name-min`, `-q25`, `-median`, `-q75` and `-max` of each scalar metric."""
    metrics = MetricRecord()
    for name, (values, _) in _reported(contents, key).items():
        if not any(isinstance(value, list) for value in values):
            metrics.update({f"{name}-{q}": cut for q, cut in quantiles(values).items()})
    return metrics


def _reported(contents: Iterable[RecordDict], key: str) -> dict[str, tuple[list[Any], list[Any]]]:
    """Each metric's values and their weights, from the `weighed` replies that have any weight."""
    reported: dict[str, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    for content in contents:
        records = list(content.metric_records.values())
        for name, value in (item for record in records for item in record.items()):
            if name != key and records[0][key]:
                reported[name][0].append(value)
                reported[name][1].append(records[0][key])
    return reported
