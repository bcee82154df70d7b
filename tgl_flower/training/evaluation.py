"""Scores of many models at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tgl_flower.training.examples import Examples
from tgl_flower.training.hardware import in_groups, run_jobs
from tgl_flower.training.losses import Loss, squared_error
from tgl_flower.training.path import Group, Path
from tgl_flower.vectors import Vector

# A row for each model: its mean loss, and its accuracy or, in a regression, mean squared error.
Scores = NDArray[np.float64]

_ROWS_IN_A_JOB = 2500


@dataclass(frozen=True)
class Judge:
    """Scores models on `examples`."""

    path: Path
    examples: Examples
    loss: Loss

    def on_all(self, num_models: int, model_at: Callable[[int], Vector]) -> Scores:
        """Each model's scores on every example."""

        def job(part: tuple[range, range]) -> Scores:
            models, rows = part
            group = self.path.load([model_at(index) for index in models], None)
            return self._sums(group, np.arange(rows.start, rows.stop))

        # The examples are shared out as well, so that a single model keeps every core busy.
        groups = in_groups(num_models, self.path.models_at_once(batch_size=32))
        parts = list(product(groups, in_groups(len(self.examples), _ROWS_IN_A_JOB)))
        totals = np.zeros((num_models, 2))
        done = run_jobs(job, parts, self.path.device, self.path.concurrent)
        for (models, _), sums in zip(parts, done, strict=True):
            totals[models] += sums
        return totals / len(self.examples)

    def on_own(
        self, rows: Sequence[NDArray[np.int64]], model_at: Callable[[int], Vector]
    ) -> Scores:
        """Each model's scores on its own rows."""

        def job(index: int) -> Scores:
            group = self.path.load([model_at(index)], None)
            return self._sums(group, rows[index]) / len(rows[index])

        done = run_jobs(job, range(len(rows)), self.path.device, self.path.concurrent)
        return np.array(list(done)).reshape(-1, 2)

    @torch.no_grad()
    def _sums(self, group: Group, rows: NDArray[np.int64]) -> Scores:
        if self.path.trims:
            rows = rows[self.examples.lengths[rows].argsort(kind="stable")]
        on_device, outputs = torch.from_numpy(rows).to(self.path.device), []
        for batch in in_groups(len(rows), self.path.rows_at_once(len(group))):
            inputs, _ = self.examples.take(on_device[batch.start : batch.stop])
            if self.path.trims:
                inputs = inputs[:, : self.examples.lengths[rows[batch.stop - 1]]]
            outputs.append(group.forward(inputs.expand(len(group), *inputs.shape)))
        joined, labels = torch.cat(outputs, dim=1), self.examples.labels[on_device]
        labels = labels.expand(len(group), -1)
        means = torch.stack([self.loss(joined, labels).double(), _score(joined, labels)], dim=1)
        return np.asarray(means.cpu() * len(rows))


def _score(outputs: Tensor, labels: Tensor) -> Tensor:
    if labels.is_floating_point():
        return squared_error(outputs, labels).double()
    return (outputs.argmax(dim=2) == labels).double().mean(dim=1)
