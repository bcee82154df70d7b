"""Random stages of a plan: uniform, without replacement, and with equal weights."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tgl_flower.protocols.links import require_edges


def each_receiver_picks(
    receivers: int, senders: int, budget: int, rng: np.random.Generator
) -> csr_array:
    """Each receiver draws `budget` senders."""
    return hearing(_distinct(receivers, senders, budget, rng), senders)


def gossip_by_pull(nodes: int, budget: int, rng: np.random.Generator) -> csr_array:
    """Each node draws `budget` others, and averages their models with its own."""
    itself = np.arange(nodes)[:, None]
    others = _distinct(nodes, nodes - 1, budget, rng)
    return hearing(np.hstack([itself, others + (others >= itself)]), nodes)


def gossip_by_push(nodes: int, budget: int, rng: np.random.Generator) -> csr_array:
    """Each node sends to `budget` others, and averages what it receives with its own model."""
    return gossip_by_pull(nodes, budget, rng).T.tocsr()


def hearing(picks: NDArray[np.int64], senders: int) -> csr_array:
    """The stage in which receiver i hears the senders in picks[i]."""
    receivers, budget = picks.shape
    starts = np.arange(receivers + 1) * budget
    return csr_array((np.ones(picks.size), picks.ravel(), starts), shape=(receivers, senders))


def _distinct(draws: int, among: int, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """`draws` independent sets of `count` different numbers below `among`."""
    require_edges(draws * count, "Lower the budgets.")
    if count > 64:
        return np.stack([rng.choice(among, count, replace=False) for _ in range(draws)])
    # Floyd's algorithm, for all draws at once. It is quadratic in `count`, hence the case above.
    picks = np.empty((draws, count), dtype=np.int64)
    for filled, top in enumerate(range(among - count, among)):
        pick = rng.integers(top + 1, size=draws)
        picks[:, filled] = np.where((picks[:, :filled] == pick[:, None]).any(axis=1), top, pick)
    return picks
