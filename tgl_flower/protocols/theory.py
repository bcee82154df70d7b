"""How well a protocol mixes: the TGL paper's factors and step size, and the spectral gap."""

from dataclasses import dataclass
from math import cbrt, inf, sqrt
from statistics import fmean
from typing import cast

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tgl_flower.errors import SettingError, require_count, require_number
from tgl_flower.protocols.candidates import Candidates
from tgl_flower.protocols.hierarchical import Hierarchical
from tgl_flower.protocols.plan import Protocol, RoundPlan, draw_plan
from tgl_flower.protocols.tiered import Tiered

MAX_GAP_NODES = 2_000  # the eigenvalues come from a dense matrix, in cubic time

# `describe` runs before every experiment, so it affords far less.
_QUICK_NODES = 350
_QUICK_LEAVES = 20_000
_QUICK_EDGES = 100_000
_QUICK_CYCLE = 32
_QUICK_DRAWS = 4


@dataclass(frozen=True)
class Betas:
    """The share of the consensus distance that each stage leaves, at most, in expectation."""

    lr: float
    rr: float
    rl: float
    tgl: float  # their product: a whole round's
    prime: float  # a round moves the leaves' mean by at most 2 prime / n_l of that distance


def betas(protocol: Tiered, num_leaves: int) -> Betas:
    """Equation 6 of the TGL paper, and its beta', or their counterparts under balanced sampling.

    >>> round(betas(Tiered(20, 10, 5, 1), num_leaves=100).tgl, 5)
    0.01336
    """
    require_count("num_leaves", num_leaves, least=protocol.push_budget)
    if not _has_betas(protocol):
        raise SettingError(
            "The beta factors hold for one hop of random gossip or of the balanced ring, not for "
            f"{protocol}. Use mean_spectral_gap."
        )
    graph = cast(str | None, protocol.gossip_graph)
    factors = Candidates.of(num_leaves, protocol.sampling, *protocol.budgets).factors(graph)
    return Betas(*(factor.item() for factor in factors))


def is_load_balanced(protocol: Tiered, num_leaves: int) -> bool:
    """Whether the relays take in as many models as they hand out: n_r b_lr >= n_l b_rl."""
    return bool(protocol.num_relays * protocol.push_budget >= num_leaves * protocol.pull_budget)


def step_size(
    protocol: Tiered,
    num_leaves: int,
    *,
    smoothness: float,
    noise: float,
    heterogeneity: float,
    initial_gap: float,
    rounds: int,
) -> float:
    """The learning rate of Theorem 4.4 (equation 12), which assumes one local step a round.

    Args:
        smoothness: L, the Lipschitz constant of the gradients.
        noise: sigma, where sigma^2 bounds the variance of a leaf's stochastic gradient.
        heterogeneity: H, where H^2 bounds the spread of the leaves' gradients.
        initial_gap: The loss of the start model, less the least possible.
        rounds: T, the length of the run.
    """
    require_count("rounds", rounds)
    require_number("smoothness", smoothness)
    require_number("initial_gap", initial_gap)
    require_number("noise", noise, zero=True)
    require_number("heterogeneity", heterogeneity, zero=True)
    beta, variance = betas(protocol, num_leaves), noise**2 + heterogeneity**2
    drift = 2 * rounds * smoothness * (noise**2 + 663 * beta.prime * variance)
    disagreement = 250 * rounds * smoothness**2 * beta.tgl * variance
    return min(
        sqrt(num_leaves * initial_gap / drift) if drift else inf,
        cbrt(initial_gap / disagreement) if disagreement else inf,
        1 / (20 * smoothness),
    )


def spectral_gap(plan: RoundPlan) -> float:
    """1 less the second-largest modulus among the eigenvalues of the round's mixing matrix."""
    relays, leaves = plan.push.shape
    if min(relays, leaves) > MAX_GAP_NODES:
        raise SettingError(
            f"The spectral gap of a plan with {min(relays, leaves):,} nodes is past the limit of "
            f"{MAX_GAP_NODES:,}. Use fewer leaves, or fewer relays."
        )
    # AB and BA have the same nonzero eigenvalues, so the smaller one serves.
    mixing = plan.push @ plan.pull if relays < leaves else plan.push
    for hop in plan.gossip:
        mixing = hop @ mixing
    if relays >= leaves:
        mixing = plan.pull @ mixing
    if _closed_groups(mixing) > 1:
        return 0.0
    dense = mixing.toarray()
    symmetric = np.allclose(dense, dense.T, rtol=0, atol=1e-14)
    moduli = np.sort(abs(np.linalg.eigvalsh(dense) if symmetric else np.linalg.eigvals(dense)))
    return max(0.0, 1 - float(moduli[-2])) if len(moduli) > 1 else 1.0


def mean_spectral_gap(
    protocol: Protocol, num_leaves: int, draws: int = 1000, seed: int = 0
) -> float:
    """The mean gap of a run's first `draws` plans, or of one cycle if the plans repeat."""
    require_count("draws", draws)
    rounds = range(1, (_cycle(protocol, num_leaves) or draws) + 1)
    return fmean(spectral_gap(draw_plan(protocol, num_leaves, r, seed)) for r in rounds)


def describe(protocol: Protocol, num_leaves: int, seed: int) -> dict[str, float | bool | None]:
    """A protocol's facts, ready for JSON. The gap is None where it would take long."""
    facts: dict[str, float | bool | None] = {"spectral_gap": None}
    if _is_quick(protocol, num_leaves):
        facts["spectral_gap"] = mean_spectral_gap(protocol, num_leaves, _QUICK_DRAWS, seed)
    if isinstance(protocol, Tiered) and _has_betas(protocol):
        facts |= {f"beta_{name}": x for name, x in vars(betas(protocol, num_leaves)).items()}
        facts["load_balanced"] = is_load_balanced(protocol, num_leaves)
    return facts


def _is_quick(protocol: Protocol, num_leaves: int) -> bool:
    nodes, edges = num_leaves, 0
    if isinstance(protocol, Hierarchical):
        nodes = protocol.relays_for(num_leaves)
    elif isinstance(protocol, Tiered):
        nodes = min(protocol.num_relays, num_leaves)
        gossip = protocol.gossip_hops * (protocol.gossip_budget or protocol.num_relays)
        edges = protocol.num_relays * (protocol.push_budget + gossip)
        edges += num_leaves * protocol.pull_budget
    small = nodes <= _QUICK_NODES and num_leaves <= _QUICK_LEAVES and edges <= _QUICK_EDGES
    return small and (_cycle(protocol, num_leaves) or 0) <= _QUICK_CYCLE


def _has_betas(protocol: Tiered) -> bool:
    return protocol.gossip_graph in (None, "ell", "ell_pull") and protocol.gossip_hops == 1


def _cycle(protocol: Protocol, num_leaves: int) -> int | None:
    cycle = getattr(protocol, "cycle", None)  # a user's class may have a setting of this name
    return cycle(num_leaves) if callable(cycle) else None


def _closed_groups(mixing: csr_array) -> int:
    """The groups of nodes that hear only each other. Each has an eigenvalue of exactly 1."""
    _, group = connected_components(mixing, connection="strong")
    receivers, senders = (group[nodes] for nodes in mixing.nonzero())
    return len(np.setdiff1d(receivers, receivers[receivers != senders]))
