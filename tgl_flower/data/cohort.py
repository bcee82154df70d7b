"""The part of a dataset that one node's leaves need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tgl_flower.data.dataset import Dataset
from tgl_flower.data.splits import Rows
from tgl_flower.errors import RunError


def cohort_of(node: int, num_nodes: int, num_leaves: int) -> range:
    """The leaves that a node hosts."""
    return range(num_leaves * node // num_nodes, num_leaves * (node + 1) // num_nodes)


def cut_to(data: Dataset, cohort: range) -> Dataset:
    """With only a cohort's rows. Each leaf keeps its order of them, and so draws the same ones."""
    dealt = [data.shards] if data.held_out is None else [data.shards, data.held_out]
    lists = [its[leaf] for its in dealt for leaf in cohort]
    bounds = np.cumsum([0, *map(len, lists)])
    train = data.train.only(np.concatenate([np.empty(0, np.int64), *lists]))
    shards, held_out = (
        _CohortRows(cohort, len(data.shards), bounds[first : first + len(cohort) + 1])
        for first in (0, len(cohort))
    )
    return replace(data, train=train, shards=shards, held_out=held_out if data.held_out else None)


@dataclass(frozen=True)
class _CohortRows(Sequence[Rows]):
    """Indexed by leaf, as the whole list is."""

    cohort: range
    num_leaves: int
    bounds: Rows

    def __len__(self) -> int:
        return self.num_leaves

    def __getitem__(self, leaf: Any) -> Any:
        if leaf not in self.cohort:
            raise RunError(
                f"A node with the data of leaves {self.cohort.start} to {self.cohort.stop - 1} "
                f"was asked for that of leaf {leaf}."
            )
        place = leaf - self.cohort.start
        return np.arange(self.bounds[place], self.bounds[place + 1])
