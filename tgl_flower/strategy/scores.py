"""The leaves' metrics: their weights, and their spread."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from flwr.app import MetricRecord, RecordDict

QUANTILES = {"min": 0.0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1.0}


def weighed(content: RecordDict, key: str) -> RecordDict:
    """A reply that has the weight which Flower's metric aggregators need: 1 if it gave none."""
    name, metrics = next(iter(content.metric_records.items()), ("metrics", MetricRecord()))
    if key in metrics:
        return content
    return RecordDict({**content, name: MetricRecord({**metrics, key: 1})})


def spread(name: str, values: Sequence[float]) -> MetricRecord:
    """`name-min`, `name-q25`, `name-median`, `name-q75` and `name-max`."""
    cuts = np.quantile(values, list(QUANTILES.values())).tolist()
    return MetricRecord({f"{name}-{q}": cut for q, cut in zip(QUANTILES, cuts, strict=True)})


def spread_of_replies(contents: Iterable[RecordDict], skip: str) -> MetricRecord:
    """The spread of each scalar metric but `skip`, over replies from one leaf each."""
    values = defaultdict(list)
    for content in contents:
        for record in content.metric_records.values():
            for name, value in record.items():
                if name != skip and not isinstance(value, list):
                    values[name].append(value)
    metrics = MetricRecord()
    for name, each in values.items():
        metrics.update(spread(name, each))
    return metrics
