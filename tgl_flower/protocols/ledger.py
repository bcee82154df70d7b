"""The ledger: what a run's rounds put on the network, and how long they would take there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tgl_flower.protocols.timing import Links
from tgl_flower.protocols.traffic import Fate, Flow, Traffic

_NO_PULLS = Flow.of("pull", [], [])


@dataclass(frozen=True)
class Cost:
    """One round's."""

    attempted: Traffic  # the paper's count
    delivered: int
    moved: Traffic  # the messages that used the network in this round
    model_bytes: int
    seconds: dict[str, float]  # estimated: the wait for `train`, and each stage

    @property
    def edges(self) -> int:
        """Model-sized messages."""
        return self.attempted.edges

    @property
    def bytes_sent(self) -> int:
        """What had to move."""
        return self.moved.edges * self.model_bytes


class Ledger:
    """With `on_demand`, a leaf pulls only when it is about to train, and once after the run."""

    def __init__(self, model_bytes: int, links: Links, on_demand: bool = False) -> None:
        self.bytes_sent, self.seconds = 0, 0.0
        self.owed = _NO_PULLS  # those that leaves must make before they next train
        self._model_bytes = model_bytes
        self._links = links
        self._on_demand = on_demand

    def enter(
        self,
        flows: Sequence[Flow],
        train_seconds: float,
        stranded: Collection[int] = (),
        landed: int = 0,
    ) -> Cost:
        """Add a round, in which `landed` messages of earlier ones arrive.

        The `stranded` leaves train in it, whether or not they push.
        """
        self._moved, self.owed = self._split(flows, stranded)
        delivered = landed + sum(int((flow.fates == Fate.DELIVERED).sum()) for flow in flows)
        attempted = Traffic.of(flows)
        cost = Cost(attempted, delivered, attempted, self._model_bytes, {"train": train_seconds})
        return self._book(cost, self.bytes_sent, self.seconds)

    def settle(self) -> Cost:
        """End the run: every leaf pulls. Return the last round's cost, with that in it."""
        self._moved, self.owed = [*self._moved, self.owed], _NO_PULLS
        return self._book(self.last, *self._before)

    def total_after(self, flows: Sequence[Flow], stranded: Collection[int] = ()) -> int:
        """The run's bytes, if it had one more round with these messages and then ended."""
        now, later = self._split(flows, stranded)
        return self.bytes_sent + sum(len(f.senders) for f in [*now, later]) * self._model_bytes

    def _split(self, flows: Sequence[Flow], stranded: Collection[int]) -> tuple[list[Flow], Flow]:
        """What moves in a round, and what is owing after it."""
        sent, owed = [flow.sent for flow in flows], self.owed
        if not self._on_demand:
            return sent, owed
        pushing = [leaf for flow in sent if flow.stage == "push" for leaf in flow.senders.tolist()]
        due = np.isin(owed.receivers, [*pushing, *stranded])
        # A leaf that hears nothing in this round still lacks the model that it had put off.
        pulls = [flow for flow in sent if flow.stage == "pull"]
        outdated = due.copy()
        for pull in pulls:
            outdated |= np.isin(owed.receivers, pull.receivers[pull.fates == Fate.DELIVERED])
        pulls.append(owed.where(~outdated))
        ends = np.concatenate([(pull.senders, pull.receivers) for pull in pulls], axis=1)
        return [owed.where(due), *(f for f in sent if f.stage != "pull")], Flow.of("pull", *ends)

    def _book(self, cost: Cost, bytes_before: int, seconds_before: float) -> Cost:
        seconds = cost.seconds | self._links.seconds(self._moved, self._model_bytes)
        self.last: Cost = replace(cost, moved=Traffic.of(self._moved), seconds=seconds)
        self._before = bytes_before, seconds_before
        self.bytes_sent = bytes_before + self.last.bytes_sent
        self.seconds = seconds_before + sum(seconds.values())
        return self.last
