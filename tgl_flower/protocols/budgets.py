"""TGL budgets for a number of leaves, where the user gives none."""

from dataclasses import dataclass
from math import ceil, log2, sqrt

from numpy.random import Generator

from tgl_flower.errors import require_choice
from tgl_flower.protocols.graph import Graph
from tgl_flower.protocols.plan import Protocol, RoundPlan
from tgl_flower.protocols.relay_gossip import checked_gossip, takes_budget
from tgl_flower.protocols.tiered import SAMPLINGS, Tiered, check_budgets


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
        """Fill in the open budgets.

        About 2 sqrt(n) relays draw sqrt(n) leaves each, so that a leaf is drawn twice a round on
        average, and each sends to log2(n_r) others. If only `num_training` leaves should train,
        the push budget is the one that draws that many different leaves on average.

        >>> Budgets().chosen_for(100)
        Tiered(num_relays=20, push_budget=10, gossip_budget=5, pull_budget=1)
        """
        relays, push, gossip = self.num_relays, self.push_budget, self.gossip_budget
        pull = self.pull_budget or 1
        training = min(num_leaves, num_training or num_leaves)
        if relays is None and isinstance(self.gossip_graph, Graph):
            relays = len(self.gossip_graph.nodes)
        if relays is None:
            wanted = max(round(2 * sqrt(training)), ceil(training / push) if push else 1)
            relays = max(min(wanted, training), (gossip or 0) + 1, pull)
        if push is None and self.sampling == "balanced":
            push = max(ceil(training / relays), min(2, training))
        if push is None:
            # A leaf is missed by every relay with probability (1 - b_lr / n) ** n_r.
            enough = num_leaves * (1 - (1 - training / num_leaves) ** (1 / relays))
            push = min(round(enough), ceil(2 * num_leaves / relays))
            push = max(push, min(2, training))  # so that a round never rests on a single leaf
        if gossip is None:
            gossip = ceil(log2(relays)) if takes_budget(self.gossip_graph) else 0
            if self.gossip_graph == "el_oracle":
                gossip += relays * gossip % 2  # a regular graph needs one of the two to be even
        return Tiered(
            relays, push, gossip, pull, self.gossip_graph, self.gossip_hops, self.sampling
        )

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """TGL's plan, with the budgets chosen for these leaves."""
        return self.chosen_for(num_leaves).plan(num_leaves, round_number, rng)
