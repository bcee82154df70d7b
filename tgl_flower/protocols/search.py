"""The search for the TGL configuration that mixes best within limits."""

from dataclasses import dataclass, replace
from math import isqrt, log

import numpy as np
from numpy.typing import NDArray

from tgl_flower.protocols.candidates import Candidates, Counts, Shares
from tgl_flower.protocols.links import MAX_STAGE_EDGES
from tgl_flower.protocols.tiered import MAX_RELAYS

Span = tuple[int, int]  # the least and the most, both allowed


@dataclass(frozen=True)
class Space:
    """The configurations to choose from. A limit of None is no limit."""

    leaves: int
    sampling: str
    relays: Span
    push: Span
    gossip: Span
    pull: Span
    pushes: Span = 1, MAX_STAGE_EDGES  # n_r b_lr
    max_relay_load: int | None = None
    max_leaf_load: int | None = None
    max_edges: int | None = None


def whole_space(leaves: int, sampling: str, least_pull: int = 1) -> Space:
    """Every configuration that a run accepts, with no more relays than leaves where possible."""
    relays = min(max(leaves, least_pull), MAX_RELAYS)
    pull = least_pull, max(min(relays, MAX_STAGE_EDGES // leaves), least_pull)
    return Space(leaves, sampling, (least_pull, relays), (1, leaves), (0, relays - 1), pull)


def mixing_error(candidates: Candidates) -> Shares:
    """How far a round leaves a leaf from the exact average, as a share of the consensus distance.

    The squared distance is the leaves' disagreement plus the drift of their mean.
    """
    *_, contraction, drift = candidates.factors()
    return np.asarray(contraction + 2 * drift / candidates.leaves)


def best_in(space: Space) -> Candidates | None:
    """The one with the least error, and then the fewest edges. None if none is found.

    Small budgets are all tried. Large ones are tried in steps, which narrow around the best.
    """
    small = np.arange(1, isqrt(space.leaves) + 1)
    divisors = small[space.leaves % small == 0]  # where balanced sampling has no drift
    best = _best_of(
        space,
        np.r_[ladder(space.relays, 1.04), divisors, space.leaves // divisors],
        ladder(space.gossip, 1.12),
        ladder(space.pull, 1.25),
    )
    for reach in (1.2, 1.03, 1.003):
        if best is not None:
            around = (_around(at, reach) for at in (best.relays, best.gossip, best.pull))
            best = _best_of(space, *around)
    return best


def ladder(span: Span, ratio: float) -> Counts:
    """Whole numbers across the span, each about `ratio` times the last, or else 1 more."""
    least, most = span
    steps = np.geomspace(max(least, 1), max(most, 1), 2 + int(log(max(most, 1), ratio)))
    return np.asarray(np.r_[least, steps.round().astype(np.int64)])


def _around(centre: Counts, reach: float) -> Counts:
    steps = centre * np.geomspace(1 / reach, reach, 21)
    return np.asarray(np.r_[steps.round().astype(np.int64), centre + np.arange(-3, 4)])


def _within(span: Span, values: Counts) -> Counts:
    return np.unique(values.clip(*span))


def _best_of(space: Space, relays: Counts, gossip: Counts, pull: Counts) -> Candidates | None:
    relays = _within(space.relays, relays)[:, None, None]
    gossip = _within(space.gossip, np.r_[gossip, space.gossip[1]])[:, None]
    pull = _within(space.pull, pull)
    # The first gossip budget that is too large stands for sending to every other relay.
    wanted = (np.r_[[[-1]], gossip[:-1]] < relays - 1) & (relays > space.gossip[0])
    gossip = np.minimum(gossip, relays - 1)
    grid = Candidates(space.leaves, space.sampling == "balanced", relays, 0 * relays, gossip, pull)
    found = _with_best_push(space, grid, wanted & (pull <= relays))
    if not len(found.relays):
        return None
    error = mixing_error(found)
    found = found[error <= error.min() * (1 + 1e-9)]
    found = found[found.edges == found.edges.min()]
    return found[[found.relay_load.argmin()]]


def _with_best_push(space: Space, grid: Candidates, wanted: NDArray[np.bool_]) -> Candidates:
    """The grid's usable points, whose push budget is still 0, with those worth trying."""
    least = np.maximum(space.push[0], -(-space.pushes[0] // grid.relays))
    most = np.minimum(space.push[1], space.pushes[1] // grid.relays)
    if space.max_leaf_load is not None:
        most = np.minimum(most, grid.most_push(space.max_leaf_load))
    if space.max_edges is not None:
        most = np.minimum(most, (space.max_edges - grid.edges) // grid.relays)
    wanted = wanted & (grid.relays * grid.gossip <= MAX_STAGE_EDGES) & (least <= most)
    if space.max_relay_load is not None:
        # An even load is the least possible, and far quicker to work out.
        wanted &= replace(grid, balanced=True).relay_load + least <= space.max_relay_load
    least, most = (np.broadcast_to(bound, wanted.shape)[wanted] for bound in (least, most))
    grid = grid[wanted]
    if space.max_relay_load is not None:
        most = np.minimum(most, space.max_relay_load - grid.relay_load)
    pushes = most[None]
    if grid.balanced:
        # More is not always better here: drift vanishes where every leaf is drawn equally often.
        whole = grid.relays * most // space.leaves * space.leaves
        even = space.leaves // np.gcd(space.leaves, grid.relays)
        near = whole // grid.relays, -(-whole // grid.relays)
        pushes = np.stack([most, *near, -(-least // even) * even, most // even * even])
    return replace(grid, push=pushes)[(least <= pushes) & (pushes <= most)]
