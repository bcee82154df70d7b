"""Ways to deal a training set out to the leaves. Each uses every row once, and no leaf is empty."""

import heapq

import numpy as np
from numpy.typing import NDArray

from tgl_flower.errors import SettingError, require_choice
from tgl_flower.randomness import Purpose, stream

Rows = NDArray[np.int64]

PARTITIONS = ("iid", "dirichlet")


def partition(kind: str, labels: Rows, num_leaves: int, alpha: float, seed: int) -> list[Rows]:
    """Each leaf's rows."""
    require_choice("partition", kind, PARTITIONS)
    if num_leaves > len(labels):
        raise SettingError(
            f"num_leaves={num_leaves} is more than the {len(labels):,} training samples, and "
            "every leaf needs one. Lower num_leaves, or use a larger task."
        )
    rng = stream(seed, Purpose.PARTITION)
    order = rng.permutation(len(labels))
    if kind == "iid":
        return np.array_split(order, num_leaves)
    owners = _dirichlet_owners(labels[order], num_leaves, alpha, rng)
    sizes = np.bincount(owners, minlength=num_leaves)
    return _fill_empty(np.split(order[np.argsort(owners, kind="stable")], np.cumsum(sizes)[:-1]))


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
