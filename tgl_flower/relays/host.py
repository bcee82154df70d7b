"""The relay host: one plain class, which runs in process or as a Ray actor."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any
from uuid import uuid4

import numpy as np

from tgl_flower.relays.memory import Memory, to_numpy, to_travel
from tgl_flower.relays.moments import Moments
from tgl_flower.relays.momentum import Momentum
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Inbox, Push, Rule
from tgl_flower.relays.recipes import START, Key, Recipe, blend, blend_all, keys_of
from tgl_flower.relays.sums import WeightedSum, mean_of
from tgl_flower.relays.wire import Compressed, Wire
from tgl_flower.updates.algorithm import Algorithm
from tgl_flower.vectors import Vector, is_finite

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
    stages of a round, which an `Exchange` calls one after another. A host that was
    restarted has no models, so every stage makes do with those that it finds.
    """

    def __init__(
        self, index: int, peers: Network, device: str | None = None, rule: Rule | None = None
    ) -> None:
        self._index = index
        self._peers = peers
        self._memory = Memory(device)
        self._rule = rule
        self._birth = uuid4().hex
        self._stored: dict[Key, Vector] = {}
        self._kept: dict[Key, tuple[Vector, float]] = {}  # leaves' own models, until `close`
        self._inbox: Inbox | None = None
        self._opened = START.version
        # The last model that a relay here made, and when. It is never a leaf's own, which may be
        # many rounds old, and it outlives `retain`, since all relays may share a model elsewhere.
        self._spare: tuple[Key, Vector, int] = START, None, START.version
        self._inbox_lock = Lock()
        self._trained = Moments()
        self._gradients: dict[int, dict[int, Vector]] = {}  # by relay and leaf, until `descend`
        self._velocities: dict[int, Vector] = {}

    def store(self, key: Key, model: Vector) -> str:
        """Keep a model that was made elsewhere. Return a name that a restart changes."""
        self._made(key, self._memory.load(model))
        return self._birth

    def fetch(self, keys: Iterable[Key]) -> dict[Key, Vector]:
        """Hand out stored models."""
        stored = self._stored
        return {key: to_travel(stored[key]) for key in keys if key in stored}

    def lend(self, key: Key) -> Vector:
        """A stored model, where it lies."""
        return self._memory.load(self._stored[key])

    def newest(self) -> tuple[int, Vector]:
        """This host's latest relay models as one, and the version of their round."""
        stored, (key, spare, opened) = dict(self._stored), self._spare
        latest = [stored[each] for each in sorted(stored) if each.version == key.version]
        return opened, None if spare is None else mean_of(map(to_numpy, latest or [spare]))

    def open(self, version: int, senders: Iterable[int]) -> None:
        """Start taking one round's pushes."""
        with self._inbox_lock:
            self._inbox, self._opened = Inbox(version, senders, self._memory, self._rule), version

    def receive(self, push: Push) -> None:
        """Take a push, unless its round has closed. A model to keep is taken at any time."""
        with self._inbox_lock:
            self._kept.update(push.kept)
            if self._inbox is not None and self._inbox.version == push.version:
                self._inbox.receive(push)

    def close(self) -> tuple[dict[int, float] | None, set[int], dict[Key, float]]:
        """End the push stage. Return each relay's weight, the leaves heard, and those kept.

        There are no weights if this host was restarted during the stage.
        """
        with self._inbox_lock:
            inbox, self._inbox, kept, self._kept = self._inbox, None, self._kept, {}
        self._stored.update({key: self._memory.load(model) for key, (model, _) in kept.items()})
        own = {key: weight for key, (_, weight) in kept.items()}
        if inbox is None:
            return None, set(), own
        heard = inbox.close()
        for relay, (model, _) in heard.items():
            # A rule works in NumPy, wherever the host keeps its models.
            here = model if self._rule is None else self._memory.load(model)
            self._made(Key(inbox.version, relay), here)
        self._trained, self._gradients = inbox.moments, inbox.gradients
        return {relay: weight for relay, (_, weight) in heard.items()}, inbox.leaves, own

    def gossip(self, recipes: Mapping[Key, Recipe], needed: set[Key]) -> None:
        """Make one hop's models from this host's and its peers', in the room of unneeded ones."""
        self.retain(needed)
        sources = keys_of(recipes.values())
        if self._rule is not None:
            models = dict(self._gather(sources))
            for key, recipe in recipes.items():
                if heard := [(to_numpy(models[k]), weight) for k, weight in recipe if k in models]:
                    self.store(key, self._rule(*zip(*heard, strict=True)))
        elif self._holds_ready(sources):
            for key, model in zip(recipes, blend_all(recipes.values(), self._stored), strict=True):
                self._made(key, model)
        else:
            self._sum_as_they_come(recipes)

    def extrapolate(
        self, steps: Mapping[Key, tuple[Momentum, Key, Key, int]], needed: set[Key]
    ) -> None:
        """Make the models to serve, each from a relay's z of this round and an earlier one."""
        self.retain(needed)
        for key, (momentum, now, before, rounds) in steps.items():
            if now in (models := dict(self._gather({now, before}))):
                earlier = models.get(before, models[now])
                self._made(key, momentum.served(models[now], earlier, rounds))

    def compress(self, wires: Mapping[Key, Wire], needed: set[Key]) -> None:
        """Put models into the form in which they are about to travel."""
        self.retain(needed)
        for key in wires.keys() & self._stored.keys():
            if not isinstance(model := to_travel(self._stored[key]), Compressed):
                self._stored[key] = wires[key].compress(model, key.version, 2 * key.relay + 1)

    @np.errstate(over="ignore", invalid="ignore")  # infinity says it: the models diverged
    def descend(self, moves: Sequence[Move], algorithm: Algorithm, lr: float, measured: int) -> int:
        """Step agents with the gradients pushed. Return how many cross-gradients were usable.

        An agent whose own gradient is missing or not finite only mixes, and keeps its velocity.
        """
        recipes = {recipe for move in moves for recipe in (move.own, move.start)}
        keys, usable = keys_of(recipes), 0
        found = self._peers.completed(dict(self._gather(keys)), keys)
        stored = {key: self._memory.load(model) for key, model in found.items()}
        models = {recipe: blend(recipe, stored) for recipe in recipes}
        for move in moves:
            agent, change = move.key.relay, 0.0
            pushed = sorted(self._gradients.pop(agent, {}).items())
            finite = {leaf: gradient for leaf, gradient in pushed if is_finite(gradient)}
            own = finite.pop(agent, None)
            usable += len(finite)
            if own is not None:
                last = self._velocities.get(agent)
                velocity: Vector = algorithm.velocity(last, own, [*finite.values()], lr)
                change = velocity if move.weight == 1 else velocity / move.weight
                if algorithm.momentum:
                    self._velocities[agent] = velocity
            self._made(move.key, models[move.start] + change)
            if measured:
                self._trained.merge(Moments(1, models[move.own] + change, measured=measured))
        return usable

    def velocity(self, agent: int, given: Vector = None) -> Vector:
        """An agent's velocity, if it has one, or else take it as `given`."""
        if given is not None:
            self._velocities[agent] = self._memory.load(given)
        elif agent in self._velocities:
            return to_numpy(self._velocities[agent])
        return None

    def retain(self, keys: set[Key]) -> str:
        """Drop the models that nothing refers to any more. Return the name that `store` does."""
        self._stored = {key: model for key, model in self._stored.items() if key in keys}
        return self._birth

    def recover(self, keys: set[Key]) -> None:
        """Make any of these models that this host has lost anew, from its peers'."""
        own = {key for key in keys if self._peers.host_of(key.relay) == self._index}
        for key, model in self._peers.completed({}, own - self._stored.keys()).items():
            self.store(key, model)

    def observe(self, leaves: Mapping[Recipe, int], with_trained: bool, measured: int) -> Moments:
        """The moments of these leaves' models, and perhaps of those pushed this round."""
        moments, self._trained = self._trained if with_trained else Moments(), Moments()
        models = dict(self._gather(keys_of(leaves)))
        for recipe, count in leaves.items():
            if all(key in models for key, _ in recipe):
                moments.merge(Moments(count, blend(recipe, models), measured=measured))
        return moments.moved(self._peers.packed)

    def survey(
        self, leaves: Mapping[Recipe, int], with_trained: bool, measured: int
    ) -> tuple[int, float, Vector]:
        """Have every host `observe` its share. Return the count, consensus distance and mean.

        The mean of the trained models is no part of the protocol, so it stays here.
        """
        shares: dict[int, dict[Recipe, int]] = defaultdict(dict)
        for recipe, count in leaves.items():
            shares[self._peers.host_of(recipe[0][0].relay)][recipe] = count
        asks = {h: (shares[h], with_trained, measured) for h in range(self._peers.num_hosts)}
        moments = Moments()
        for part in self._peers.call("observe", asks):
            moments.merge(part)
        distance = moments.consensus_distance if moments.count else 0.0
        mean = to_numpy(moments.mean) if moments.count and not with_trained else None
        return moments.count, distance, mean

    def _made(self, key: Key, model: Vector) -> None:
        self._stored[key] = model
        if key.version >= self._spare[0].version:
            self._spare = key, model, self._opened or key.version

    def _holds_ready(self, keys: set[Key]) -> bool:
        """Whether summing these models needs no room for fetched or expanded copies."""
        stored = self._stored
        return all(key in stored and not isinstance(stored[key], Compressed) for key in keys)

    def _sum_as_they_come(self, recipes: Mapping[Key, Recipe]) -> None:
        sums = {key: WeightedSum() for key in recipes}
        receivers = defaultdict(list)
        for key, recipe in recipes.items():
            for source, weight in recipe:
                receivers[source].append((sums[key], weight))
        for source, model in self._gather(set(receivers)):
            for total, weight in receivers[source]:
                total.add(model, weight)
        for key, total in sums.items():
            if total.weight:
                self._made(key, total.mean())

    def _gather(self, wanted: set[Key]) -> Iterator[tuple[Key, Vector]]:
        """Those of the models that exist, in order. Peers' large ones come a few at a time."""
        keys = sorted(wanted)
        foreign = deque(key for key in keys if self._peers.host_of(key.relay) != self._index)
        size = next((model.nbytes for model in self._stored.values()), _FETCH_BYTES)
        fetched: dict[Key, Vector] = {}
        for key in keys:
            if foreign and key == foreign[0]:
                count = min(len(foreign), max(1, _FETCH_BYTES // size))
                fetched = self._peers.fetch([foreign.popleft() for _ in range(count)])
            if key in fetched or key in self._stored:
                yield key, self._memory.load(fetched.pop(key, self._stored.get(key)))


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
