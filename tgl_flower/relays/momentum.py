"""Relay momentum: a relay serves z + mu (z - last round's z), where z is its model after gossip."""

from dataclasses import dataclass

from tgl_flower.relays.wire import Spans
from tgl_flower.vectors import Vector


@dataclass(frozen=True, eq=False)
class Momentum:
    """It moves the parameters alone. Buffers, such as BatchNorm's statistics, are only averaged."""

    mu: float
    buffers: Spans
    unsure: Spans  # arrays of a user's that may be buffers under a name that does not say so

    def served(self, now: Vector, before: Vector, rounds_between: int) -> Vector:
        """A relay that was down has come further than in one round, and must not go on so."""
        model = now - before
        model *= self.mu / rounds_between
        model += now
        for start, stop in self.unsure:
            part, was, is_now = model[start:stop], before[start:stop], now[start:stop]
            if part.min() <= 0 and is_now.min() >= 0 and was.min() >= 0:  # perhaps a variance
                part[part <= 0] = is_now[part <= 0]
        for start, stop in self.buffers:
            model[start:stop] = now[start:stop]
        return model
