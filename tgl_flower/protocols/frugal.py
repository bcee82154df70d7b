"""The budgets with which TGL reached an accuracy for the least traffic."""

from dataclasses import replace
from math import ceil, sqrt

from tgl_flower.protocols.budgets import Budgets
from tgl_flower.protocols.relay_gossip import takes_budget

RELAY_MOMENTUM = 0.85

_FEWEST_TRAINING = 20  # with fewer, momentum mostly follows the chance of who was drawn


def frugal_training(num_leaves: int) -> int:
    """How many leaves train in a round: about 2 sqrt(n)."""
    return min(num_leaves, max(_FEWEST_TRAINING, round(2 * sqrt(num_leaves))))


def frugal_budgets(given: Budgets, num_training: int) -> Budgets:
    """Fill in the open budgets, so that complete gossip costs about as much as the push.

    Momentum would magnify any disagreement that the gossip left among the relays.

    >>> frugal_budgets(Budgets(), frugal_training(100)).chosen_for(100).budgets
    (5, 4, 4, 1)
    """
    least = max(ceil(sqrt(num_training)), (given.gossip_budget or 0) + 1, given.pull_budget or 1)
    relays = given.num_relays or least
    complete = relays - 1 if takes_budget(given.gossip_graph) else None
    return replace(
        given,
        num_relays=relays,
        push_budget=given.push_budget or ceil(num_training / relays),
        gossip_budget=complete if given.gossip_budget is None else given.gossip_budget,
        pull_budget=given.pull_budget or 1,
    )
