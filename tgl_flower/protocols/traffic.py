"""A round's model-sized messages: who sends each to whom, and what becomes of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

STAGES = "push", "gossip", "pull"


class Fate(IntEnum):
    """What becomes of a message that a plan calls for."""

    DELIVERED = 0
    LOST = 1  # on the way, so it has used the network
    UNSENT = 2  # one of its ends was down


@dataclass(frozen=True)
class Flow:
    """Messages that travel at the same time. Leaf i is node i, and relay r is node ~r."""

    stage: str
    senders: NDArray[Any]
    receivers: NDArray[Any]
    fates: NDArray[Any]

    @classmethod
    def of(cls, stage: str, senders: Any, receivers: Any) -> Self:
        """Messages that all arrive. What a node gives itself is none."""
        senders, receivers = np.asarray(senders, np.int32), np.asarray(receivers, np.int32)
        flow = cls(stage, senders, receivers, np.zeros(len(senders), np.uint8))
        return flow.where(senders != receivers)

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        """Some of the messages."""
        parts = self.senders[chosen], self.receivers[chosen], self.fates[chosen]
        return type(self)(self.stage, *parts)

    def without(self, silent: Iterable[int], away: Iterable[int] = ()) -> Self:
        """The flow in which `silent` leaves send nothing, and those `away` receive nothing."""
        unsent = np.isin(self.senders, list(silent)) | np.isin(self.receivers, list(away))
        return replace(self, fates=np.where(unsent, np.uint8(Fate.UNSENT), self.fates))

    def losing(self, lost: NDArray[np.bool_]) -> Self:
        """The flow in which some messages, if they were sent, do not arrive."""
        return replace(self, fates=np.maximum(self.fates, lost * np.uint8(Fate.LOST)))

    @property
    def sent(self) -> Self:
        """The messages that use the network."""
        return self.where(self.fates != Fate.UNSENT) if self.fates.any() else self


@dataclass(frozen=True)
class Traffic:
    """The number of messages in each stage of a round."""

    push: int
    gossip: int
    pull: int
    busiest: int  # models in plus out at the busiest node, leaf or relay

    @classmethod
    def of(cls, flows: Iterable[Flow]) -> Self:
        """Count some flows."""
        counts, ends = dict.fromkeys(STAGES, 0), [np.zeros(0, np.int32)]
        for flow in flows:
            counts[flow.stage] += len(flow.senders)
            ends += [flow.senders, flow.receivers]
        return cls(**counts, busiest=max(peak_loads(np.concatenate(ends))))

    @property
    def edges(self) -> int:
        """In all three stages."""
        return self.push + self.gossip + self.pull


def peak_loads(nodes: NDArray[Any]) -> tuple[int, int]:
    """How often the most frequent leaf is among these nodes, and the most frequent relay."""
    relays = -int(nodes.min(initial=0))
    loads = np.bincount(nodes + relays)
    return int(loads[relays:].max(initial=0)), int(loads[:relays].max(initial=0))
