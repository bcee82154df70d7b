"""Asynchronous rounds: when the relays stop waiting, and what a late model weighs."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import ceil, inf

from tgl_flower.errors import require_number

# The relays that each of some senders pushes to.
Targets = Mapping[int, Collection[int]]


def staleness_weight(rounds_late: int) -> float:
    """(1 + tau)^(-1/2), as in FedBuff (Nguyen et al., 2022)."""
    return float((1 + rounds_late) ** -0.5)


@dataclass(frozen=True)
class Patience:
    """A relay has enough with `quorum` of the models that it has asked for in this round.

    The round goes on when every relay has enough, or `deadline` seconds after it began. With no
    deadline given, once half of the models are in, it waits for each next as long as those took.
    """

    quorum: float = 1.0
    deadline: float | None = None

    def __post_init__(self) -> None:
        require_number("quorum", self.quorum, most=1)
        if self.deadline is not None:
            require_number("deadline", self.deadline)


class Wait:
    """One round's wait for models, on any clock that starts with the round."""

    def __init__(self, patience: Patience, asked: Targets, least_grace: float = 0.0) -> None:
        """`asked` begin now. If there are none, the wait is for any one that began earlier."""
        loads = Counter(relay for relays in asked.values() for relay in relays)
        self.end = inf  # unless more models come before then
        self._deadline = patience.deadline
        self._lacking = Counter({r: ceil(round(patience.quorum * n, 9)) for r, n in loads.items()})
        self._out, self._half = dict(asked), len(asked) // 2
        self._grace, self._least_grace = inf, least_grace

    def arrive(self, sender: int, seconds: float) -> None:
        """Note a sender's answer, which may be to an earlier round."""
        was_asked = sender in self._out
        for relay in self._out.pop(sender, ()):
            self._lacking[relay] -= 1
            if self._lacking[relay] <= 0:
                del self._lacking[relay]
        if not self._lacking:
            self.end = min(self.end, seconds)
        elif self._deadline is not None:
            self.end = max(seconds, self._deadline)
        elif was_asked and len(self._out) <= self._half:
            self._grace = min(self._grace, max(seconds, self._least_grace))
            self.end = seconds + self._grace

    def simulate(self, due: Mapping[int, float]) -> float:
        """The length of the wait, if each sender answers when it is due."""
        for sender in sorted(due, key=due.__getitem__):
            if due[sender] > self.end:
                break
            self.arrive(sender, due[sender])
        return self.end if due else 0.0
