"""Between a running strategy and a snapshot of it. This is the checkpoint's format."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from flwr.app import ArrayRecord

from tgl_flower.protocols.ledger import Ledger
from tgl_flower.protocols.traffic import Flow
from tgl_flower.relays.descent import Descent
from tgl_flower.relays.exchange import Exchange, Trip
from tgl_flower.relays.recipes import Key, recipe_from
from tgl_flower.strategy.checkpoints import Snapshot
from tgl_flower.strategy.layout import Layout
from tgl_flower.vectors import Vector


@dataclass(frozen=True)
class Progress:
    """All that a run's later rounds depend on, beside its settings and the mean model.

    Plans and batches are keyed by the round's number, so no random state is part of it.
    """

    layout: Layout
    ledger: Ledger
    exchange: Exchange | None  # FedAvg has none

    def num_bytes(self) -> int:
        """About the size of a snapshot."""
        stored = len(self.exchange.needed) if self.exchange else 0
        return self.layout.num_bytes * (1 + stored + self._num_agents)

    def snapshot(self, round_number: int, mean: ArrayRecord, **more: Any) -> Snapshot:
        """The run as it stands. Its vectors must be read before the next round."""
        owed = self.ledger.owed.senders.tolist(), self.ledger.owed.receivers.tolist()
        state = {"bytes_sent": self.ledger.bytes_sent, "estimated_seconds": self.ledger.seconds}
        relays = {} if self.exchange is None else _state_of(self.exchange)
        return Snapshot(
            round_number, {**state, "owed": owed, **relays, **more}, lambda: self._vectors(mean)
        )

    def restore(self, snapshot: Snapshot) -> ArrayRecord:
        """Go back to a snapshot. Return its mean model."""
        state, exchange, mean = snapshot.state, self.exchange, None
        self.ledger.bytes_sent, self.ledger.seconds = (
            state["bytes_sent"],
            state["estimated_seconds"],
        )
        self.ledger.owed = Flow.of("pull", *state["owed"])
        for name, vector in snapshot.vectors():
            kind, *numbers = name.split("-")
            if exchange is None or kind == "mean":
                mean = vector
                continue
            owner = int(numbers[-1])
            whose = Key(int(numbers[0]), owner) if kind == "model" else owner
            method, given = "store" if kind == "model" else "velocity", (whose, vector)
            exchange.network.call(method, {exchange.network.host_of(owner): given})
        if exchange is not None:
            _restore(exchange, state)
        return self.layout.unpack(mean)

    def _vectors(self, mean: ArrayRecord) -> Iterator[tuple[str, Vector]]:
        yield "mean", self.layout.pack(mean)
        if self.exchange is None:
            return
        network = self.exchange.network
        unreal = {trip.key for trip in self.exchange.trips.values() if trip.due == inf}
        for key in sorted(self.exchange.needed - unreal):
            yield f"model-{key.version}-{key.relay}", network.pull({key})[key]
        for agent in range(self._num_agents):
            [velocity] = network.call("velocity", {network.host_of(agent): (agent,)})
            if velocity is not None:
                yield f"velocity-{agent}", velocity

    @property
    def _num_agents(self) -> int:
        return len(self.exchange.leaves) if isinstance(self.exchange, Descent) else 0


def _state_of(exchange: Exchange) -> dict[str, Any]:
    recipes = {recipe: place for place, recipe in enumerate(dict.fromkeys(exchange.leaves))}
    state = {
        "version": exchange.version,
        "rounds": exchange.rounds,
        "tiered": exchange.tiered,
        "recipes": list(recipes),
        "leaves": [recipes[recipe] for recipe in exchange.leaves],
        "holdings": list(exchange.holdings.items()),
        "earlier": list(exchange.earlier.items()),
        # A ClientApp that is really still training will never answer the run that resumes.
        "trips": [(leaf, vars(trip)) for leaf, trip in exchange.trips.items() if trip.due < inf],
    }
    if isinstance(exchange, Descent):
        state |= {"weights": exchange.weights, "minibatches": exchange.minibatches}
    return state


def _restore(exchange: Exchange, state: dict[str, Any]) -> None:
    recipes = [recipe_from(terms) for terms in state["recipes"]]
    exchange.version, exchange.rounds = state["version"], state["rounds"]
    exchange.tiered = state["tiered"]
    exchange.leaves = [recipes[place] for place in state["leaves"]]
    exchange.holdings = {relay: (Key(*key), weight) for relay, (key, weight) in state["holdings"]}
    exchange.earlier = {relay: (Key(*key), when) for relay, (key, when) in state["earlier"]}
    exchange.trips = {
        leaf: Trip(**trip | {"key": Key(*trip["key"]), "start": recipe_from(trip["start"])})
        for leaf, trip in state["trips"]
    }
    if isinstance(exchange, Descent):
        exchange.weights, exchange.minibatches = state["weights"], state["minibatches"]
