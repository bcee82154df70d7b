"""Carries out round plans on a network of relay hosts, without handling their models."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from tgl_flower.errors import RunError
from tgl_flower.protocols.asynchrony import staleness_weight
from tgl_flower.protocols.plan import RoundPlan, columns
from tgl_flower.relays.momentum import Momentum
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Errand
from tgl_flower.relays.recipes import START, Key, Recipe, keys_of, recipe_of
from tgl_flower.relays.stages import Holdings, Stages, Terms
from tgl_flower.relays.wire import Wire
from tgl_flower.vectors import Vector

_RECOVERIES = 5  # in one round


@dataclass(frozen=True)
class Observation:
    """What to measure of each round. It changes no leaf's model."""

    measured: int = 0  # the leading values in the consensus distance; senders push their moments
    train_all: bool = False  # also train the leaves that no relay drew


@dataclass(frozen=True)
class Roles:
    """The leaves that do not simply train and push, if a relay draws them."""

    resting: Collection[int] = ()  # they do not train
    stranded: Collection[int] = ()  # they will hear no relay, and keep the model that they train
    delayed: Mapping[int, float] = field(default_factory=dict)  # they begin a trip, due then


@dataclass
class Trip:
    """A leaf's model on its way to the relays that drew it, for one round or for several."""

    round_number: int
    key: Key  # where it waits, once pushed
    start: Recipe  # the leaf may yet have to pull it
    targets: list[tuple[int, float]]
    due: float = inf  # the simulated seconds that it still takes
    weight: float | None = None  # known once it is pushed


@dataclass(frozen=True)
class Mixed:
    """What can be seen of a round from outside. A distance that was not measured is 0."""

    mean: Vector
    cd_before: float
    cd_after: float


class Exchange:
    """Keeps each leaf's recipe, and takes the relays through push, gossip and pull.

    Weights travel with the models, and each receiver divides by the weight that arrived. So a
    missing sender needs no special case, and with equal weights a round is the plan's product.
    A relay or a leaf that hears nothing keeps the model that it has.
    """

    def __init__(
        self,
        network: Network,
        start: Vector,
        num_leaves: int,
        wire: Wire | None = None,
        momentum: Momentum | None = None,
    ) -> None:
        self.network = network
        self.observation = Observation()
        self.leaves: list[Recipe] = [recipe_of([(START, 1.0)])] * num_leaves
        self.absent: Collection[int] = ()  # leaves that count in no mean and no distance
        self.holdings: Holdings = {}
        self.earlier: dict[int, tuple[Key, int]] = {}  # for momentum: each relay's last z, and when
        self.trips: dict[int, Trip] = {}  # by leaf
        self.version, self.rounds, self.restarts = START.version, 0, 0
        self.emptied: set[int] = set()  # the hosts that lost this round's pushes
        self.landed = 0  # the pushes of earlier rounds that reached a relay in this one
        self.tiered = True  # as the last plan was
        self._wire, self._momentum = wire, momentum
        self._relays = 0  # in this round
        self._heard: set[int] = set()
        self._stranded: set[Key] = set()  # the models that leaves will keep in this round
        self._late: dict[int, Terms] = {}
        self._births = network.call_all("store", START, start)

    @property
    def members(self) -> list[Recipe]:
        """The models of the leaves that are in the run."""
        absent = self.absent
        return [r for i, r in enumerate(self.leaves) if i not in absent] if absent else self.leaves

    @property
    def needed(self) -> set[Key]:
        """The stored models that later rounds may read."""
        return keys_of(set(self.leaves)) | self._needed_by_relays()

    def renumber(self, places: Sequence[int | None], guides: Sequence[int]) -> None:
        """Go on with the leaves that had these places. A newcomer pulls as its guide did."""
        moved = {old: new for new, old in enumerate(places) if old is not None}
        pairs = zip(places, guides, strict=True)
        self.leaves = [self.leaves[guide if old is None else old] for old, guide in pairs]
        self.trips = {moved[leaf]: trip for leaf, trip in self.trips.items() if leaf in moved}
        if not self.tiered:  # each leaf takes its relay with it
            self.earlier = {moved[r]: its for r, its in self.earlier.items() if r in moved}
            for leaf, trip in self.trips.items():
                trip.targets = [(leaf, 1.0)]

    def open(
        self, plan: RoundPlan, cohorts: Iterable[Sized], roles: Roles | None = None
    ) -> dict[int, list[Errand]]:
        """Start a round. Return the errands of each sender, by its place in `cohorts`.

        The cohorts are consecutive runs of leaves. A leaf that no relay drew usually has no
        errand: the pull would discard its training.
        """
        roles, drawn = roles or Roles(), columns(plan.push)
        own_version, self.version = self.version + 1, self.version + 2
        self.rounds += 1
        self._stranded = {Key(own_version, leaf) for leaf in roles.stranded}
        self._seat_relays(plan)
        wanted = range(len(self.leaves)) if self.observation.train_all else drawn
        leaves = sorted({*wanted, *roles.stranded}.difference(roles.resting, self.trips))
        places = np.searchsorted(np.cumsum([len(cohort) for cohort in cohorts]), leaves, "right")
        errands: dict[int, list[Errand]] = defaultdict(list)
        senders: dict[int, set[int]] = {host: set() for host in range(self.network.num_hosts)}
        for leaf, sender in zip(leaves, places.tolist(), strict=True):
            recipe, targets, keep = self.leaves[leaf], drawn.get(leaf, []), 0
            if leaf in roles.delayed or leaf in roles.stranded:
                keep = own_version
            if leaf in roles.delayed:
                key, due = Key(keep, leaf), roles.delayed[leaf]
                self.trips[leaf], targets = Trip(self.rounds, key, recipe, targets, due), []
            errands[sender].append(Errand(leaf, recipe, targets, keep=keep))
            for relay, _ in targets:
                senders[self.network.host_of(relay)].add(sender)
        self.network.call("open", {host: (self.version, its) for host, its in senders.items()})
        return dict(errands)

    def close(self, arrived: Iterable[int] = (), down: Collection[int] = ()) -> set[int]:
        """End the push stage, and the trips of the leaves that `arrived`. Return those heard."""
        self._heard, self._late, kept = set(), defaultdict(list), dict[Key, float]()
        closed, host_of = self.network.call_all("close"), self.network.host_of
        self.emptied = {host for host, (weights, *_) in enumerate(closed) if weights is None}
        # Their relays have nothing until their peers' gossip.
        self.holdings = {
            r: its for r, its in self.holdings.items() if host_of(r) not in self.emptied
        }
        for weights, leaves, its_kept in closed:
            self.holdings |= {r: (Key(self.version, r), w) for r, w in (weights or {}).items()}
            self._heard |= leaves
            kept |= its_kept
        for key in self._stranded & kept.keys():
            self.leaves[key.relay] = recipe_of([(key, 1.0)])
        for trip in self.trips.values():
            trip.weight = kept.get(trip.key, trip.weight)
        self.landed = 0
        for leaf in sorted(arrived):
            if (trip := self.trips.pop(leaf)).weight is not None:
                self._heard.add(leaf)
                weight = trip.weight * staleness_weight(self.rounds - trip.round_number)
                for relay, share in trip.targets:
                    if relay < self._relays and relay not in down:
                        self._late[relay].append((trip.key, share * weight))
                        self.landed += self.tiered and trip.round_number < self.rounds
        return self._heard

    def mix(self, plan: RoundPlan) -> Mixed:
        """Gossip and pull."""
        cd_before = self._distance_before(self._heard) if self.observation.measured else 0.0
        stages = Stages(self.holdings, self.version, self._wire)
        stages.take_in(self._late)
        for hop in plan.gossip:
            stages.gossip(hop)
        if self._momentum:
            stages.extrapolate(self._momentum, self.earlier, self.rounds)
        if plan.tiered:
            stages.compress()
        self.version, self.leaves = stages.version, stages.pulled(plan.pull, self.leaves)
        if not plan.tiered:
            self.holdings = {}  # they are the leaves' own models
        needed = [self.needed]
        for stage in reversed(stages.planned):
            needed.append(needed[-1] | stage.sources)
        for stage in stages.planned:
            self._share_out(stage.method, stage.work, needed.pop())
        return self._observed(cd_before)

    def _seat_relays(self, plan: RoundPlan) -> None:
        """Relays begin with the start model. One that a grown run adds has none until it hears."""
        self._relays = relays = plan.push.shape[0]
        self.tiered = plan.tiered
        if self.rounds == 1:
            self.holdings = dict.fromkeys(range(relays if plan.tiered else 0), (START, 1.0))
            self.earlier = dict.fromkeys(range(relays if self._momentum else 0), (START, 0))
        self.holdings = {r: held for r, held in self.holdings.items() if r < relays and plan.tiered}
        self.earlier = {r: held for r, held in self.earlier.items() if r < relays}

    def _share_out(self, method: str, work: Mapping[Key, Any], needed: set[Key]) -> None:
        shares: dict[int, dict[Key, Any]] = {host: {} for host in range(self.network.num_hosts)}
        for key, its in work.items():
            shares[self.network.host_of(key.relay)][key] = its
        self.network.call(method, {host: (its, needed) for host, its in shares.items()})

    def _needed_by_relays(self) -> set[Key]:
        trips, held = self.trips.values(), [*self.holdings.values(), *self.earlier.values()]
        return {key for key, _ in held} | {t.key for t in trips} | keys_of(t.start for t in trips)

    def _distance_before(self, trained: Collection[int]) -> float:
        idle = Counter(self.members)
        idle.subtract(self.leaves[leaf] for leaf in trained)
        [(_, distance, _)] = self.network.call(
            "survey", {0: (+idle, True, self.observation.measured)}
        )
        return float(distance)

    def _retain(self) -> None:
        births = self.network.call_all("retain", self.needed)
        self.restarts += sum(new != old for new, old in zip(births, self._births, strict=True))
        self._births = births

    def _observed(self, cd_before: float) -> Mixed:
        """End a round. Models that went with a host are first made anew from its peers'."""
        counts = Counter(self.members)
        for _ in range(_RECOVERIES):
            self._retain()
            asked = counts, False, self.observation.measured
            [(count, distance, mean)] = self.network.call("survey", {0: asked})
            if count == counts.total():
                return Mixed(mean, cd_before, distance)
            self.network.call_all("recover", keys_of(counts))
        raise RunError("The relay actors keep dying. Check that Ray's nodes have memory to spare.")
