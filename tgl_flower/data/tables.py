"""A table's rows as float32 features: numbers standardised, and categories one-hot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from tgl_flower.data.memory import require_memory

if TYPE_CHECKING:  # it imports pandas, which a load from the cache need not pay for
    from tgl_flower.data.records import Records


@dataclass(frozen=True)
class Table:
    """The columns in order. Each has its mean and deviation, or else its categories."""

    columns: tuple[str, ...]
    scales: dict[str, list[float]]
    categories: dict[str, list[str]]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input."""
        return (len(self.scales) + sum(map(len, self.categories.values())),)

    @classmethod
    def fit(cls, columns: Sequence[str], records: Records, train: NDArray[np.int64]) -> Self:
        """Measure the training rows, and no others."""
        scales, categories = {}, {}
        for name in columns:
            if records.is_numeric(name):
                scales[name] = list(scale(records.numbers(name)[train]))
            else:
                categories[name] = sorted(records.filled(name).iloc[train].unique())
        return cls(tuple(columns), scales, categories)

    def encode(self, records: Records) -> NDArray[np.float32]:
        """Every row. A category that training did not see is all zeros."""
        what = f"{len(records):,} rows of {self.shape[0]:,} features"
        require_memory(8 * len(records) * self.shape[0], what, "Set features to fewer columns.")
        features = []
        for name in self.columns:
            if name in self.scales:
                mean, std = self.scales[name]
                features.append(((records.numbers(name) - mean) / std).astype(np.float32))
            else:
                cells = records.filled(name)
                features += [(cells == each).to_numpy(bool) for each in self.categories[name]]
        return np.stack(features, axis=1, dtype=np.float32)


def scale(numbers: NDArray[np.float64]) -> tuple[float, float]:
    """The mean and the deviation. A constant's deviation is only rounding, so it is taken as 1."""
    return float(numbers.mean()), float(numbers.std()) if np.ptp(numbers) else 1.0
