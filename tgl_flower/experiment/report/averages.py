"""Means over seeds, and over neighbouring rounds. A missing value is NaN, and is left out."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from tgl_flower.experiment.report.runs import Table


def averaged(tables: Sequence[Table], by: str | None = None) -> Table:
    """The seeds' mean of each column, in the rows whose `by` they all have.

    `seeds` counts the tables with a `mean`, and `seeds_sd` is its sample standard deviation.
    """
    if by is not None:
        shared = reduce(np.intersect1d, [table[by] for table in tables])
        kept = [np.isin(table[by], shared) for table in tables]
        tables = [rows_of(table, rows) for table, rows in zip(tables, kept, strict=True)]
    stacks = {name: np.stack([table[name] for table in tables]) for name in tables[0]}
    with np.errstate(invalid="ignore", divide="ignore"):
        means = {name: np.nansum(x, 0) / (~np.isnan(x)).sum(0) for name, x in stacks.items()}
        seeds = (~np.isnan(stacks["mean"])).sum(0)
        variance = np.nansum((stacks["mean"] - means["mean"]) ** 2, 0) / (seeds - 1)
    return means | {"seeds": 1.0 * seeds, "seeds_sd": np.where(seeds > 1, variance, np.nan) ** 0.5}


def thinned(table: Table, most: int) -> Table:
    """At most `most` rows, each the mean of some neighbours. Early ones, of fewer."""
    count = len(table["mean"])
    if count <= most:
        return table
    # Curves bend most at the start, which is also the part that a log axis spreads out.
    starts = np.unique(np.arange(most) ** 2 * count // most**2)
    sizes = np.diff(starts, append=count)
    return {name: np.add.reduceat(values, starts) / sizes for name, values in table.items()}


def rows_of(table: Table, rows: ArrayLike) -> Table:
    """Some rows, by their positions or by a mask."""
    return {name: values[np.asarray(rows)] for name, values in table.items()}
