"""`FrugalTGL`: TGL with every saving of traffic."""

from typing import Any

from tgl_flower.protocols.frugal import RELAY_MOMENTUM, frugal_budgets, frugal_training
from tgl_flower.protocols.tiered import Tiered
from tgl_flower.strategy.tgl import TGL


class FrugalTGL(TGL):
    """A few leaves train in turn, few relays gossip completely with momentum, and models are int8.

    It takes the keywords of `TGL`. Any that is given replaces the frugal choice.
    """

    def __init__(self, **keywords: Any) -> None:
        self._fraction_is_given = "fraction_train" in keywords
        frugal: dict[str, Any] = {
            "sampling": "balanced",
            "relay_momentum": RELAY_MOMENTUM,
            "wire": "int8",
        }
        frugal.update({"pull_on_demand": True, **keywords})
        super().__init__(**frugal)

    def _chosen(self, num_leaves: int, num_training: int) -> Tiered:
        if not self._fraction_is_given:
            num_training = max(frugal_training(num_leaves), self.min_train_nodes)
        budgets = frugal_budgets(self._budgets, min(num_training, num_leaves))
        return budgets.chosen_for(num_leaves)
