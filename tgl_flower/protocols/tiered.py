"""Algorithm 1 of "Tiered Gossip Learning: Communication-Frugal and Scalable Collaborative
Learning" (anonymous, under review)."""

from dataclasses import dataclass

from numpy.random import Generator

from tgl_flower.errors import SettingError, require_count
from tgl_flower.protocols.plan import RoundPlan
from tgl_flower.protocols.sampling import each_receiver_picks, gossip_by_push

MAX_RELAYS = 100_000


@dataclass(frozen=True)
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

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """Leaves push, relays gossip, leaves pull."""
        if self.push_budget > num_leaves:
            raise SettingError(
                f"push_budget={self.push_budget} is more than the {num_leaves} leaves in this "
                "run. Lower it, or run with more leaves."
            )
        return RoundPlan(
            push=each_receiver_picks(self.num_relays, num_leaves, self.push_budget, rng),
            gossip=[gossip_by_push(self.num_relays, self.gossip_budget, rng)],
            pull=each_receiver_picks(num_leaves, self.num_relays, self.pull_budget, rng),
        )

    def __post_init__(self) -> None:
        check_budgets(self.num_relays, self.push_budget, self.gossip_budget, self.pull_budget)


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
