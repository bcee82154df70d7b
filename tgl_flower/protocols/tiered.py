"""Algorithm 1 of "Tiered Gossip Learning: Communication-Frugal and Scalable Collaborative
Learning" (anonymous, under review)."""

from dataclasses import dataclass, fields

from numpy.random import Generator
from scipy.sparse import csr_array

from tgl_flower.errors import SettingError, require_choice, require_count
from tgl_flower.protocols.balanced import dealt_pull, dealt_push, shuffled_ring, turn_order
from tgl_flower.protocols.links import require_edges
from tgl_flower.protocols.plan import Protocol, RoundPlan
from tgl_flower.protocols.relay_gossip import checked_gossip, hops_over
from tgl_flower.protocols.sampling import each_receiver_picks, gossip_by_push

MAX_RELAYS = 100_000
SAMPLINGS = "random", "balanced"


@dataclass(frozen=True, repr=False)
class Tiered:
    """Tiered Gossip Learning: X' = W_rl W_rr W_lr X.

    >>> from numpy.random import default_rng
    >>> Tiered(20, 10, 5, 1).plan(num_leaves=100, round_number=1, rng=default_rng(0)).edges
    400
    """

    num_relays: int  # n_r
    push_budget: int  # b_lr: leaves that each relay draws
    gossip_budget: int  # b_rr: other relays that each relay sends to
    pull_budget: int  # b_rl: relays that each leaf draws
    gossip_graph: str | Protocol | None = None  # a flat graph in place of the random gossip
    gossip_hops: int = 1
    sampling: str = "random"  # the paper's, or "balanced": equal loads, and leaves take turns

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """Leaves push, relays gossip, leaves pull."""
        if self.push_budget > num_leaves:
            raise SettingError(
                f"push_budget={self.push_budget} is more than the {num_leaves} leaves in this "
                "run. Lower it, or run with more leaves."
            )
        if self.sampling == "balanced":
            return self._balanced_plan(num_leaves, round_number, rng)
        return RoundPlan(
            push=each_receiver_picks(self.num_relays, num_leaves, self.push_budget, rng),
            gossip=self._gossip(round_number, rng),
            pull=each_receiver_picks(num_leaves, self.num_relays, self.pull_budget, rng),
        )

    @property
    def budgets(self) -> tuple[int, int, int, int]:
        """(n_r, b_lr, b_rr, b_rl), as the paper writes a configuration."""
        return self.num_relays, self.push_budget, self.gossip_budget, self.pull_budget

    def _balanced_plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        order, relays = turn_order(num_leaves, rng), self.num_relays
        slots = relays * self.push_budget
        return RoundPlan(
            push=dealt_push(order, relays, self.push_budget, round_number, rng),
            gossip=self._gossip(round_number, rng),
            pull=dealt_pull(order, relays, self.pull_budget, round_number, slots, rng),
        )

    def _gossip(self, round_number: int, rng: Generator) -> list[csr_array]:
        graph, hops = self.gossip_graph, self.gossip_hops
        if graph is None and self.sampling == "balanced":
            require_edges(
                self.num_relays * self.gossip_budget * hops, "Lower gossip_budget or gossip_hops."
            )
            return [shuffled_ring(self.num_relays, self.gossip_budget, rng) for _ in range(hops)]
        if graph is None and hops == 1:  # the paper's
            return [gossip_by_push(self.num_relays, self.gossip_budget, rng)]
        steps = range((round_number - 1) * hops + 1, round_number * hops + 1)
        return hops_over(graph or "ell", self.gossip_budget, self.num_relays, steps, rng)

    def __post_init__(self) -> None:
        check_budgets(self.num_relays, self.push_budget, self.gossip_budget, self.pull_budget)
        require_choice("sampling", self.sampling, SAMPLINGS)
        graph = checked_gossip(self.gossip_graph, self.gossip_hops, self.gossip_budget)
        object.__setattr__(self, "gossip_graph", graph)

    def __repr__(self) -> str:
        given = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return f"Tiered({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"


def check_budgets(
    num_relays: int | None,
    push_budget: int | None,
    gossip_budget: int | None,
    pull_budget: int | None,
) -> None:
    """Refuse budgets that no number of leaves could meet. None is one still to be chosen."""
    for name, value, least, most in (
        ("num_relays", num_relays, 1, MAX_RELAYS),
        ("push_budget", push_budget, 1, None),
        ("gossip_budget", gossip_budget, 0, None),
        ("pull_budget", pull_budget, 1, None),
    ):
        if value is not None:
            require_count(name, value, least, most)
    if num_relays is None:
        return
    if gossip_budget is not None and gossip_budget >= num_relays:
        raise SettingError(
            f"gossip_budget={gossip_budget} is more than the {num_relays - 1} other relays that "
            "a relay can send to. Lower it, or raise num_relays."
        )
    if pull_budget is not None and pull_budget > num_relays:
        raise SettingError(
            f"pull_budget={pull_budget} is more than the {num_relays} relays in this run. "
            "Lower it, or raise num_relays."
        )
