"""Ways to deal a training set out to the leaves. No row is used twice, and no leaf is empty."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tgl_flower.data.source import Source
from tgl_flower.data.splits import Rows, hold_out, strata
from tgl_flower.errors import SettingError
from tgl_flower.randomness import Purpose, stream


def partition(
    source: Source, labels: NDArray[Any], groups: Rows, num_leaves: int, seed: int
) -> list[Rows]:
    """Each leaf's rows. `groups` has each row's value of the column, counted from 0."""
    rng = stream(seed, Purpose.PARTITION)
    order = rng.permutation(len(labels))
    if source.partition == "column":
        what = f"values of {source.column}"
        owners = _whole_value_owners(groups, what, source.values_per_leaf, num_leaves, rng)[order]
    elif source.partition == "classes":
        if labels.dtype.kind == "f":
            raise SettingError(
                f"partition=classes needs classes, and {source.label} is a number. Use "
                "partition=dirichlet, or target=classes."
            )
        owners = _whole_value_owners(labels, "classes", None, num_leaves, rng)[order]
    elif num_leaves > len(labels):
        raise SettingError(
            f"num_leaves={num_leaves} is more than the {len(labels):,} training samples, and "
            "every leaf needs one. Lower num_leaves, or use a larger task."
        )
    elif source.partition == "iid":
        return np.array_split(order, num_leaves)
    else:
        owners = _dirichlet_owners(strata(labels)[order], num_leaves, source.alpha, rng)
    ends = np.cumsum(np.bincount(owners, minlength=num_leaves))[:num_leaves]
    return _fill_empty(np.split(order[np.argsort(owners, kind="stable")], ends)[:-1])


def set_aside(
    shards: list[Rows], labels: NDArray[Any], share: float, seed: int
) -> tuple[list[Rows], list[Rows]]:
    """What each leaf trains on, and the share that it holds out. `shards` covers `labels`."""
    owners = np.empty(len(labels), np.int64)
    owners[np.concatenate(shards)] = np.repeat(np.arange(len(shards)), list(map(len, shards)))
    held = hold_out("held_out", share, labels, owners, stream(seed, Purpose.PARTITION, 1))
    return [shard[~held[shard]] for shard in shards], [shard[held[shard]] for shard in shards]


def _whole_value_owners(
    values: Rows, what: str, per_leaf: int | None, num_leaves: int, rng: np.random.Generator
) -> Rows:
    """Deal the values in turn, in a random order. Those left over go to leaf `num_leaves`."""
    distinct, values = np.unique(values, return_inverse=True)
    most = len(distinct) // (per_leaf or 1)
    if num_leaves > most:
        way_out = f"Set num_leaves={most} or fewer" if most else "Lower values_per_leaf"
        raise SettingError(
            f"num_leaves={num_leaves} is too many for the {len(distinct):,} {what}: each leaf "
            f"needs {per_leaf or 1} that no other leaf has. {way_out}, or use another partition."
        )
    turns = rng.permutation(len(distinct))
    dealt = turns < (per_leaf or len(distinct)) * num_leaves
    return np.where(dealt, turns % num_leaves, num_leaves)[values]


def _dirichlet_owners(
    labels: Rows, num_leaves: int, alpha: float, rng: np.random.Generator
) -> Rows:
    """Cut each class among the leaves in proportions drawn from Dirichlet(alpha)."""
    owners = np.empty(len(labels), dtype=np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        cuts = np.cumsum(rng.dirichlet(np.full(num_leaves, alpha)))[:-1] * len(rows)
        owners[rows] = np.searchsorted(cuts, np.arange(len(rows)) + 0.5)
    return owners


def _fill_empty(shards: list[Rows]) -> list[Rows]:
    """Give each empty leaf a row of the largest. Redrawing would never end at a small alpha."""
    largest = [(-len(shard), leaf) for leaf, shard in enumerate(shards)]
    heapq.heapify(largest)
    for leaf in [leaf for leaf, shard in enumerate(shards) if not len(shard)]:
        _, donor = largest[0]
        shards[leaf], shards[donor] = shards[donor][-1:], shards[donor][:-1]
        heapq.heapreplace(largest, (-len(shards[donor]), donor))
    return shards
