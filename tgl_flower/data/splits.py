"""Holding rows out, evenly over the classes and over the groups that rows belong to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tgl_flower.errors import SettingError

Rows = NDArray[np.int64]

QUANTILE_BINS = 10


def strata(labels: NDArray[Any]) -> Rows:
    """The classes, or for a regression the quantile bins that stand in for them."""
    if labels.dtype.kind != "f":
        return labels
    return np.searchsorted(np.quantile(labels, np.arange(1, QUANTILE_BINS) / QUANTILE_BINS), labels)


def hold_out(
    setting: str, share: float, labels: NDArray[Any], groups: Rows | None, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Mark a share of each group, and of each class in it, to within a row.

    Every group keeps a row. Without groups, every class does.
    """
    classes = strata(labels)
    groups = classes if groups is None else groups
    order = np.lexsort((rng.permutation(len(labels)), classes, groups))
    held = np.empty(len(labels), bool)
    held[order] = np.diff(np.floor(np.arange(len(labels) + 1) * share + 0.5)) > 0
    kept = np.bincount(groups, weights=~held)
    values, first = np.unique(groups, return_index=True)
    held[first[kept[values] == 0]] = False
    if share and not held.any():
        raise SettingError(
            f"{setting}={share} holds out none of the {len(labels):,} rows, as each class, leaf or "
            f"value of column keeps one to train on. Raise {setting}, or use more rows."
        )
    return held
