"""How long a round waits for its leaves, in real or in simulated time."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tgl_flower.errors import SettingError, require_number
from tgl_flower.protocols.asynchrony import Patience, Targets, Wait
from tgl_flower.protocols.faults import Faults, Outcome
from tgl_flower.protocols.plan import columns
from tgl_flower.protocols.timing import Links
from tgl_flower.relays.exchange import Roles, Trip


@dataclass(frozen=True)
class LeafSpeeds:
    """Each leaf's training time: as listed, or the network model's with some stragglers."""

    listed: Sequence[float] | None
    links: Links
    faults: Faults
    seed: int

    def __post_init__(self) -> None:
        for seconds in () if self.listed is None else self.listed:
            require_number("leaf_seconds", seconds)

    @property
    def are_given(self) -> bool:
        """Whether the user has said anything of them."""
        return self.listed is not None or bool(self.faults.stragglers)

    def __call__(self, num_leaves: int) -> NDArray[Any]:
        if self.listed is not None and len(self.listed) < num_leaves:
            raise SettingError(
                f"leaf_seconds has {len(self.listed)} times, and this run has {num_leaves} leaves. "
                "Give one for each."
            )
        usual = self.links.train_seconds if self.listed is None else self.listed[:num_leaves]
        return np.asarray(usual * self.faults.paces(num_leaves, self.seed))


class Pace:
    """Without `patience` a round waits for every leaf. With it, a slow one's model makes a trip.

    In simulated time each leaf really answers at once, and its model is held back until it is due.
    In real time nobody knows who will be late, so every model makes a trip.
    """

    def __init__(
        self,
        patience: Patience | None,
        leaf_seconds: LeafSpeeds,
        simulated: bool,
        alone: bool,
    ) -> None:
        """With `alone`, a relay's rule needs each of its models apart."""
        self.patience = patience
        self.in_real_time = patience is not None and not simulated
        self.waited = 0.0  # in the last round
        self.asked: Targets = {}  # the leaves that began to train in it, if it is asynchronous
        self._leaf_seconds = leaf_seconds
        self._alone = alone

    def begin(self, outcome: Outcome, trips: Mapping[int, Trip]) -> Roles:
        """What the leaves do in a round, while those with `trips` are still busy."""
        push, self._began = outcome.plan.push, time.monotonic()
        seconds, delayed = self._leaf_seconds(push.shape[1]), {}
        if self.patience is None:
            self.waited = float(seconds[[*push.indices, *outcome.stranded]].max(initial=0))
            return Roles(outcome.resting, outcome.stranded)
        asked = {
            leaf: [relay for relay, _ in targets]
            for leaf, targets in columns(push).items()
            if leaf not in trips
        }
        self.asked = asked
        if self.in_real_time:
            delayed = dict.fromkeys(asked, inf)
        else:
            due = {leaf: float(seconds[leaf]) for leaf in asked}
            wait = Wait(self.patience, asked)
            self.waited = wait.simulate(due | {leaf: trip.due for leaf, trip in trips.items()})
            delayed = {leaf: at for leaf, at in due.items() if at > self.waited or self._alone}
        return Roles(outcome.resting, outcome.stranded, delayed)

    def end(self, trips: Mapping[int, Trip]) -> list[int]:
        """Let the round's time pass. Return the leaves whose simulated trips it ends."""
        if self.in_real_time:
            self.waited = time.monotonic() - self._began
        for trip in trips.values():
            trip.due -= self.waited
        return [leaf for leaf, trip in trips.items() if trip.due <= 0]
