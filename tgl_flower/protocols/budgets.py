"""TGL budgets for a number of leaves, where the user gives none."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, exp, log, log2, sqrt
from typing import Any

from numpy.random import Generator

from tgl_flower.errors import require_choice
from tgl_flower.protocols.candidates import Candidates
from tgl_flower.protocols.graph import Graph
from tgl_flower.protocols.plan import Protocol, RoundPlan
from tgl_flower.protocols.planner import Configuration
from tgl_flower.protocols.relay_gossip import checked_gossip, takes_budget
from tgl_flower.protocols.search import best_in, whole_space
from tgl_flower.protocols.tiered import SAMPLINGS, Tiered, check_budgets

_FEWEST_RELAYS = 5  # or a small run would rest on one or two servers
_SPARE_PUSHES = 1.05  # room for n_r b_lr to be a product of two suitable numbers


@dataclass(frozen=True)
class Budgets:
    """TGL with any of its budgets left open, to be chosen from the number of leaves."""

    num_relays: int | None = None
    push_budget: int | None = None
    gossip_budget: int | None = None
    pull_budget: int | None = None
    gossip_graph: str | Protocol | None = None
    gossip_hops: int = 1
    sampling: str = "random"

    def __post_init__(self) -> None:
        check_budgets(self.num_relays, self.push_budget, self.gossip_budget, self.pull_budget)
        require_choice("sampling", self.sampling, SAMPLINGS)
        graph = checked_gossip(self.gossip_graph, self.gossip_hops, self.gossip_budget)
        object.__setattr__(self, "gossip_graph", graph)

    def chosen_for(self, num_leaves: int, num_training: int | None = None) -> Tiered:
        """Fill in the open budgets, so that about `num_training` leaves train, or else all can.

        The planner picks the best that cost no more edges and no more relay load than the
        square-root rule does under random sampling. The rule itself serves where the planner's
        theory does not hold: with a `gossip_graph`, or with several hops.

        >>> Budgets().chosen_for(100)
        Tiered(num_relays=20, push_budget=10, gossip_budget=5, pull_budget=1)
        """
        training = min(num_leaves, num_training or num_leaves)
        if self.gossip_graph is None and self.gossip_hops == 1:
            return _planned(self, num_leaves, training)
        return _by_rule(self, num_leaves, training)

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """TGL's plan, with the budgets chosen for these leaves."""
        return self.chosen_for(num_leaves).plan(num_leaves, round_number, rng)


@lru_cache(maxsize=256)  # a strategy asks in every round
def _planned(given: Budgets, leaves: int, training: int) -> Tiered:
    rule = _by_rule(given, leaves, training)
    fixed = given.num_relays, given.push_budget, given.gossip_budget, given.pull_budget
    if None not in fixed or rule.push_budget > leaves:
        return rule
    cost = Candidates.of(leaves, "random", *rule.budgets)
    whole = whole_space(leaves, given.sampling)
    space = replace(
        whole,
        relays=(min(_FEWEST_RELAYS, rule.num_relays), max(whole.relays[1], rule.num_relays)),
        push=(min(2, training), leaves),
        max_edges=cost.edges.item(),
        max_relay_load=cost.relay_load.item(),
    )
    spans = zip(("relays", "push", "gossip", "pull"), fixed, strict=True)
    kept: dict[str, Any] = {name: (value, value) for name, value in spans if value is not None}
    if given.num_relays is None or given.push_budget is None:
        least = _pushes_for(training, leaves, given.sampling)
        if training < leaves:
            kept["pushes"] = least, ceil(_SPARE_PUSHES * least)
        else:
            kept["pushes"] = min(least, rule.num_relays * rule.push_budget), space.pushes[1]
    best = best_in(replace(space, **kept))
    return rule if best is None else Configuration.of(best).protocol


def _by_rule(given: Budgets, leaves: int, training: int) -> Tiered:
    """About 2 sqrt(n) relays draw sqrt(n) leaves each, and each sends to log2(n_r) others."""
    relays, push, gossip = given.num_relays, given.push_budget, given.gossip_budget
    graph, pull = given.gossip_graph, given.pull_budget or 1
    if relays is None and isinstance(graph, Graph):
        relays = len(graph.nodes)
    if relays is None:
        wanted = max(round(2 * sqrt(training)), ceil(training / push) if push else 1)
        relays = max(min(wanted, training), (gossip or 0) + 1, pull)
    if push is None:
        # At random, a leaf is missed by every relay with probability (1 - b_lr / n) ** n_r.
        enough = round(leaves * (1 - (1 - training / leaves) ** (1 / relays)))
        if given.sampling == "balanced" and training < leaves:
            enough = ceil(training / relays)
        push = min(enough, ceil(2 * leaves / relays))
        push = max(push, min(2, training))  # so that a round never rests on a single leaf
    if gossip is None:
        gossip = ceil(log2(relays)) if takes_budget(graph) else 0
        if graph == "el_oracle":
            gossip += relays * gossip % 2  # a regular graph needs one of the two to be even
    return Tiered(relays, push, gossip, pull, graph, given.gossip_hops, given.sampling)


def _pushes_for(training: int, leaves: int, sampling: str) -> int:
    """The n_r b_lr that draws about this many different leaves, or each leaf twice on average."""
    if sampling == "balanced":
        return training
    missed = max(1 - training / leaves, exp(-2))
    return round(-leaves * log(missed))
