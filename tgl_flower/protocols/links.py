"""From a graph's links to its weights, and the limits that every graph keeps to."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, diags_array, eye_array

from tgl_flower.errors import SettingError

MAX_STAGE_EDGES = 20_000_000


def require_edges(edges: int, way_out: str, limit: int = MAX_STAGE_EDGES) -> None:
    """Refuse a stage that is too large, before it is built."""
    if edges > limit:
        raise SettingError(
            f"A stage with {edges:,} edges is past the limit of {limit:,}. {way_out}"
        )


def require_others(degree: int, num_leaves: int) -> None:
    """Refuse a degree for which there are too few leaves."""
    if degree >= num_leaves:
        lower = f"Lower it to {num_leaves - 1}, or run" if num_leaves > 1 else "Run"
        raise SettingError(
            f"degree={degree} is more than the {num_leaves - 1} other leaves in this run. "
            f"{lower} with more leaves."
        )


def undirected(nodes: int, first: ArrayLike, second: ArrayLike) -> csr_array:
    """The adjacency matrix that links each first[i] with second[i], without loops or repeats."""
    ends = np.array([np.ravel(first), np.ravel(second)], dtype=np.int64)
    ends = ends[:, ends[0] != ends[1]]
    one_way = csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(nodes, nodes))
    return (one_way + one_way.T).sign()


def with_own(adjacency: csr_array) -> csr_array:
    """Each node counts its own model like one more neighbour's."""
    return adjacency + eye_array(adjacency.shape[0], format="csr")


def metropolis(adjacency: csr_array) -> csr_array:
    """W_ij = A_ij / (1 + max(deg_i, deg_j)), with the rest of each row on the diagonal.

    From "Fast linear iterations for distributed averaging" (Xiao and Boyd, 2004).
    """
    degrees = adjacency.sum(axis=1)
    weights: Any = adjacency.tocoo(copy=True)
    weights.data /= 1 + np.maximum(degrees[weights.row], degrees[weights.col])
    return csr_array(weights + diags_array(1 - weights.sum(axis=1)))
