"""The push stage, from both ends: a sender's outbox and a relay host's inbox."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tgl_flower.relays.memory import Memory, to_numpy
from tgl_flower.relays.moments import Moments
from tgl_flower.relays.recipes import Key, Recipe
from tgl_flower.relays.sums import WeightedSum
from tgl_flower.relays.wire import Wire
from tgl_flower.vectors import Vector

# What a relay makes of the models that it hears and their weights, in place of their mean.
Rule = Callable[[Sequence[Vector], Sequence[float]], Vector]


@dataclass(frozen=True)
class Errand:
    """One leaf's part in a round: the model it starts from, and the relays that drew it."""

    leaf: int
    recipe: Recipe
    targets: list[tuple[int, float]]
    # If not 0, the leaf does not train: it takes a gradient on this one of its minibatches.
    minibatch: int = 0
    keep: int = 0  # if not 0, its trained model is also stored by itself, under this version

    @property
    def owner(self) -> int:
        """The agent whose model a gradient is taken of."""
        return self.targets[0][0]

    @property
    def is_own(self) -> bool:
        """Whether that is the leaf itself. If not, it is a cross-gradient."""
        return self.owner == self.leaf


@dataclass(frozen=True)
class Push:
    """What one sender gives to the relays of one host in one round."""

    version: int
    sender: int
    leaves: Sequence[int]
    sums: Sequence[tuple[int, WeightedSum]]  # (relay, sum)
    moments: Moments  # of the sender's trained models; an observation, outside the exchange
    early: bool = False  # for relays that hear no other leaf, ahead of the sender's own push
    gradients: Mapping[int, Mapping[int, Vector]] = field(default_factory=dict)  # by relay and leaf
    kept: Mapping[Key, tuple[Vector, float]] = field(default_factory=dict)  # with their weights


@dataclass
class Outbox:
    """A sender's trained leaves, added up into one partial sum for each relay."""

    alone: bool = False  # keep each leaf's model apart, for a rule other than the mean
    measured: int = 0  # if any, the leading values over which the consensus distance is taken
    wire: Wire | None = None
    version: int = 0  # of the round, which keys the wire's rounding
    leaves: list[int] = field(default_factory=list)
    moments: Moments = field(default_factory=Moments)
    sums: dict[int, list[WeightedSum]] = field(default_factory=lambda: defaultdict(list))
    gradients: dict[int, dict[int, Vector]] = field(default_factory=dict)  # by relay and leaf
    kept: dict[Key, tuple[Vector, float]] = field(default_factory=dict)

    def add(self, errand: Errand, model: Vector, weight: float) -> None:
        """Add a leaf's trained model, for the relays that drew it."""
        self.leaves.append(errand.leaf)
        if self.measured:
            self.moments.merge(Moments(1, model, measured=self.measured))
        if self.wire and (errand.targets or errand.keep):
            version = errand.keep or self.version
            model = self.wire.compress(to_numpy(model), version, 2 * errand.leaf)
        if errand.keep:
            self.kept[Key(errand.keep, errand.leaf)] = model, weight
        if self.wire and errand.targets and not self.alone:
            model = to_numpy(model)
        for relay, share in errand.targets:
            if self.alone or not self.sums[relay]:
                self.sums[relay].append(WeightedSum())
            self.sums[relay][-1].add(model, weight * share)

    def add_gradient(self, errand: Errand, gradient: Vector, model: Vector) -> None:
        """Add a leaf's gradient of its owner's model. If that is its own, add the model as well."""
        self.gradients.setdefault(errand.owner, {})[errand.leaf] = gradient
        if errand.is_own:
            self.add(errand, model, 1.0)

    def take_sums(self) -> Outbox:
        """Move the leaves added so far into a new outbox. The moments stay."""
        taken = Outbox(leaves=self.leaves, sums=self.sums)
        self.leaves, self.sums = [], defaultdict(list)
        return taken


class Inbox:
    """One round's pushes to one host, added in sender order whatever order they arrive in.

    A push is added as soon as all expected before it are, so that few wait in memory.
    """

    def __init__(
        self, version: int, senders: Iterable[int], memory: Memory, rule: Rule | None
    ) -> None:
        self.version = version
        self.leaves: set[int] = set()
        self.moments = Moments()
        self.gradients: dict[int, dict[int, Vector]] = defaultdict(dict)
        self._memory = memory
        self._rule = rule
        self._expected = deque(sorted(senders))
        self._seen: set[int] = set()
        self._waiting: dict[int, Push] = {}
        self._sums: dict[int, WeightedSum] = defaultdict(WeightedSum)
        self._apart: dict[int, list[WeightedSum]] = defaultdict(list)

    def receive(self, push: Push) -> None:
        """Take a push, unless it is a repeat."""
        if push.early:
            if self.leaves.isdisjoint(push.leaves):
                self._add(push)
            return
        if push.sender in self._seen:
            return
        self._seen.add(push.sender)
        self._waiting[push.sender] = push
        while self._expected and self._expected[0] in self._waiting:
            self._add(self._waiting.pop(self._expected.popleft()))

    def close(self) -> dict[int, tuple[Vector, float]]:
        """The model and the weight of each relay that heard anything."""
        for sender in sorted(self._waiting):
            self._add(self._waiting.pop(sender))
        if self._rule is None:
            return {relay: (total.mean(), total.weight) for relay, total in self._sums.items()}
        heard = {}
        for relay, parts in self._apart.items():
            weights = [part.weight for part in parts]
            heard[relay] = (
                self._rule([to_numpy(part.total) for part in parts], weights),
                sum(weights),
            )
        return heard

    def _add(self, push: Push) -> None:
        self.leaves.update(push.leaves)
        self.moments.merge(push.moments.moved(self._memory.load))
        for relay, gradients in push.gradients.items():
            self.gradients[relay] |= {leaf: self._memory.load(g) for leaf, g in gradients.items()}
        for relay, part in push.sums:
            if self._rule is None:
                self._sums[relay].add(self._memory.load(part.total), part.weight, part.scale)
            else:
                self._apart[relay].append(part)
