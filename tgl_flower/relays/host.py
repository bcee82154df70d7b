"""The relay host: one plain class, which runs in process or as a Ray actor."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np

from tgl_flower.relays.moments import Moments
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Inbox, Push, Rule
from tgl_flower.relays.recipes import Key, Recipe, blend, keys_of
from tgl_flower.relays.sums import WeightedSum
from tgl_flower.relays.vectors import Memory, Vector, to_numpy
from tgl_flower.updates.algorithm import Algorithm

_FETCH_BYTES = 32_000_000


@dataclass(frozen=True)
class Move:
    """An agent's step: the model to store at `key` is `start` + its velocity / `weight`."""

    key: Key
    own: Recipe  # the agent's model before any mixing
    start: Recipe
    weight: float


class RelayHost:
    """Holds the models of some relays, and does their averaging.

    Leaves and other hosts call `fetch` and `receive` at any time. The other methods are the
    stages of a round, which an `Exchange` calls one after another.
    """

    def __init__(
        self, index: int, peers: Network, device: str | None = None, rule: Rule | None = None
    ) -> None:
        self._index = index
        self._peers = peers
        self._memory = Memory(device)
        self._rule = rule
        self._stored: dict[Key, Vector] = {}
        self._inbox: Inbox | None = None
        self._inbox_lock = Lock()
        self._trained = Moments()
        self._gradients: dict[int, dict[int, Vector]] = {}  # by relay and leaf, until `descend`
        self._velocities: dict[int, Vector] = {}

    def store(self, key: Key, model: Vector) -> None:
        """Keep a model that was made elsewhere."""
        self._stored[key] = self._memory.load(model)

    def fetch(self, keys: Iterable[Key]) -> dict[Key, Vector]:
        """Hand out stored models."""
        return {key: to_numpy(self._stored[key]) for key in keys}

    def lend(self, key: Key) -> Vector:
        """A stored model, where it lies."""
        return self._stored[key]

    def open(self, version: int, senders: Iterable[int]) -> None:
        """Start taking one round's pushes."""
        with self._inbox_lock:
            self._inbox = Inbox(version, senders, self._memory, self._rule)

    def receive(self, push: Push) -> None:
        """Take a push, unless its round has closed."""
        with self._inbox_lock:
            if self._inbox is not None and self._inbox.version == push.version:
                self._inbox.receive(push)

    def close(self) -> tuple[dict[int, float], set[int]]:
        """End the push stage. Return the weight that reached each relay, and the leaves heard."""
        with self._inbox_lock:
            inbox, self._inbox = self._inbox, None
        if inbox is None:
            return {}, set()
        heard = inbox.close()
        for relay, (model, _) in heard.items():
            # A rule works in NumPy, wherever the host keeps its models.
            here = model if self._rule is None else self._memory.load(model)
            self._stored[Key(inbox.version, relay)] = here
        self._trained, self._gradients = inbox.moments, inbox.gradients
        return {relay: weight for relay, (_, weight) in heard.items()}, inbox.leaves

    def gossip(self, recipes: Mapping[Key, Recipe], needed: set[Key]) -> None:
        """Make one hop's models from this host's and its peers', in the room of unneeded ones."""
        self.retain(needed)
        if self._rule is not None:
            models = dict(self._gather(recipes.values()))
            for key, recipe in recipes.items():
                heard = [to_numpy(models[source]) for source, _ in recipe]
                self.store(key, self._rule(heard, [weight for _, weight in recipe]))
            return
        sums = {key: WeightedSum() for key in recipes}
        receivers = defaultdict(list)
        for key, recipe in recipes.items():
            for source, weight in recipe:
                receivers[source].append((sums[key], weight))
        for source, model in self._gather(recipes.values()):
            for total, weight in receivers[source]:
                total.add(model, weight)
        self._stored.update({key: total.mean() for key, total in sums.items()})

    @np.errstate(over="ignore", invalid="ignore")  # infinity says it: the models diverged
    def descend(self, moves: Sequence[Move], algorithm: Algorithm, lr: float, measured: int) -> int:
        """Step agents with the gradients pushed. Return how many cross-gradients were usable.

        An agent whose own gradient is missing or not finite only mixes, and keeps its velocity.
        """
        recipes = {recipe for move in moves for recipe in (move.own, move.start)}
        stored, usable = dict(self._gather(recipes)), 0
        models = {recipe: blend(recipe, stored) for recipe in recipes}
        for move in moves:
            agent, change = move.key.relay, 0.0
            pushed = sorted(self._gradients.pop(agent, {}).items())
            finite = {leaf: gradient for leaf, gradient in pushed if np.isfinite(gradient).all()}
            own = finite.pop(agent, None)
            usable += len(finite)
            if own is not None:
                last = self._velocities.get(agent)
                velocity: Vector = algorithm.velocity(last, own, [*finite.values()], lr)
                change = velocity if move.weight == 1 else velocity / move.weight
                if algorithm.momentum:
                    self._velocities[agent] = velocity
            self._stored[move.key] = models[move.start] + change
            if measured:
                self._trained.merge(Moments(1, models[move.own] + change, measured=measured))
        return usable

    def retain(self, keys: set[Key]) -> None:
        """Drop the models that no leaf refers to any more."""
        self._stored = {key: model for key, model in self._stored.items() if key in keys}

    def observe(self, leaves: Mapping[Recipe, int], with_trained: bool, measured: int) -> Moments:
        """The moments of these leaves' models, and perhaps of those pushed this round."""
        moments, self._trained = self._trained if with_trained else Moments(), Moments()
        models = dict(self._gather(leaves))
        for recipe, count in leaves.items():
            moments.merge(Moments(count, blend(recipe, models), measured=measured))
        return moments.moved(to_numpy)

    def survey(
        self, leaves: Mapping[Recipe, int], with_trained: bool, measured: int
    ) -> tuple[float, Vector]:
        """Have every host `observe` its share. Return the consensus distance and the mean.

        The mean of the trained models is no part of the protocol, so it stays here.
        """
        shares: dict[int, dict[Recipe, int]] = defaultdict(dict)
        for recipe, count in leaves.items():
            shares[self._peers.host_of(recipe[0][0].relay)][recipe] = count
        asks = {h: (shares[h], with_trained, measured) for h in range(self._peers.num_hosts)}
        moments = Moments()
        for part in self._peers.call("observe", asks):
            moments.merge(part)
        return moments.consensus_distance, None if with_trained else moments.mean

    def _gather(self, recipes: Iterable[Recipe]) -> Iterator[tuple[Key, Vector]]:
        """The models that recipes need, in order. Peers' large ones come a few at a time."""
        keys = sorted(keys_of(recipes))
        foreign = deque(key for key in keys if self._peers.host_of(key.relay) != self._index)
        size = next((model.nbytes for model in self._stored.values()), _FETCH_BYTES)
        fetched: dict[Key, Vector] = {}
        for key in keys:
            if foreign and key == foreign[0]:
                count = min(len(foreign), max(1, _FETCH_BYTES // size))
                fetched = self._peers.fetch([foreign.popleft() for _ in range(count)])
            yield key, self._memory.load(fetched.pop(key)) if key in fetched else self._stored[key]


class LocalNetwork(Network):
    """Relay hosts in this process."""

    def __init__(
        self, num_hosts: int = 1, device: str | None = None, rule: Rule | None = None
    ) -> None:
        super().__init__(num_hosts)
        self._hosts = [RelayHost(index, self, device, rule) for index in range(num_hosts)]

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        return [getattr(self._hosts[host], method)(*args) for host, args in arguments.items()]

    def borrow(self, keys: set[Key]) -> dict[Key, Vector]:
        return {key: self._hosts[self.host_of(key.relay)].lend(key) for key in keys}

    def packed(self, vector: Vector) -> Vector:
        return vector

    def stop(self, keep: Iterable[Key]) -> Callable[[Key], Vector]:
        kept = self.fetch(keep)
        self._hosts.clear()
        return kept.__getitem__
