"""An evaluation, from both ends: what a node scores, and what the server makes of the replies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import MetricRecord
from numpy.typing import NDArray

from tgl_flower.app.workload import Workload
from tgl_flower.strategy.scores import quantiles
from tgl_flower.training.evaluation import Judge
from tgl_flower.vectors import Vector

# Values by the measure's name, such as `accuracy` or `validation_loss`. NaN where there is none.
Columns = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Evaluation:
    """Each leaf's measures, in leaf order, and the mean model's."""

    leaves: Columns
    mean_model: dict[str, float]

    def spreads(self) -> dict[str, dict[str, float]]:
        """Each measure's `mean` and quantiles over the leaves that have it."""
        known = {name: values[np.isfinite(values)] for name, values in self.leaves.items()}
        return {name: _spread(values) for name, values in known.items() if len(values)}


def score(
    workload: Workload,
    model_at: Callable[[int], Vector],
    models: Sequence[int],
    leaves: Sequence[int],
) -> MetricRecord:
    """The measures of `models`, numbered from 0, which may repeat. Each is evaluated once.

    `leaves` is empty, or says whose each model is, for its score on that leaf's held-out data.
    """
    scores = {
        split: judge.on_all(max(models) + 1, model_at)[list(models)]
        for split, judge in workload.judges.items()
    }
    if leaves and (own := workload.data.held_out) is not None:
        sgd, have = workload.sgd, [place for place, leaf in enumerate(leaves) if len(own[leaf])]
        scores["held_out"] = np.full((len(leaves), 2), np.nan)
        scores["held_out"][have] = Judge(sgd.path, sgd.examples, sgd.loss).on_own(
            [own[leaves[place]] for place in have], lambda index: model_at(models[have[index]])
        )
    metrics, encoding = MetricRecord(), workload.data.encoding
    for split, table in scores.items():
        prefix, (losses, values) = "" if split == "test" else f"{split}_", table.T
        if encoding.classes is None:
            metrics[f"{prefix}rmse"] = (encoding.label_std * np.sqrt(values)).tolist()
        else:
            metrics[f"{prefix}accuracy"] = values.tolist()
        metrics[f"{split}_loss"] = losses.tolist()
    return metrics


def joined(replies: Iterable[dict[str, Any]]) -> Columns:
    """The measures in several nodes' replies, one after another."""
    tables = list(replies)
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _spread(values: NDArray[np.float64]) -> dict[str, float]:
    cuts = quantiles(values.tolist())
    # Rounding could otherwise put the mean of equal scores just outside their range.
    return {"mean": min(max(float(values.mean()), cuts["min"]), cuts["max"]), **cuts}
