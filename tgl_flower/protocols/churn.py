"""Leaves that join or leave a run at given rounds."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

from tgl_flower.errors import SettingError
from tgl_flower.protocols.plan import RoundPlan

_EVENT = re.compile(r"(\d+)(?:-(\d+))?@(\d+)")


@dataclass(frozen=True, order=True)
class Event:
    """Leaves `first` to `last` join, or leave, at the start of a round."""

    round_number: int
    joins: bool
    first: int
    last: int


@dataclass(frozen=True)
class Churn:
    """Who is in the run when. A leaf is there from the start, unless its first event is to join.

    >>> Churn.read(join="2-3@5", leave="0@9").present(4, round_number=4).tolist()
    [True, True, False, False]
    """

    events: tuple[Event, ...]

    @classmethod
    def read(cls, join: str | None, leave: str | None) -> Self:
        """From texts such as "80-99@10 7@20"."""
        return cls(tuple(sorted([*_events("join", join), *_events("leave", leave)])))

    def present(self, num_leaves: int, round_number: int) -> NDArray[np.bool_]:
        """Which leaves are in the run during a round. Round 0 is the start."""
        present = np.ones(num_leaves, dtype=bool)
        for event in reversed(self.events):
            if event.last >= num_leaves:
                raise SettingError(
                    f"{'join' if event.joins else 'leave'} names leaf {event.last}, and this run "
                    f"has leaves 0 to {num_leaves - 1}. Change it, or run with more leaves."
                )
            present[event.first : event.last + 1] = not event.joins
        for event in self.events:
            if event.round_number <= round_number:
                present[event.first : event.last + 1] = event.joins
        return present


def spread_out(
    plan: RoundPlan, members: NDArray[np.bool_], newcomers: NDArray[np.bool_], rng: Generator
) -> RoundPlan:
    """A plan that was drawn for the members, as one for all leaves. A newcomer only pulls.

    It asks the relays of a random member, or in a flat graph that member itself.
    """
    seats = eye_array(len(members), format="csr")[np.flatnonzero(members)].T  # leaves x members
    new = np.flatnonzero(newcomers)
    guides = np.ones(len(new)), (new, rng.integers(seats.shape[1], size=len(new)))
    guided: Any = csr_array(guides, shape=seats.shape)
    if plan.tiered:
        return RoundPlan(plan.push @ seats.T, plan.gossip, (seats + guided) @ plan.pull)
    hops = [seats @ hop @ seats.T for hop in plan.gossip]
    hops[-1] += guided @ seats.T
    own = seats @ seats.T
    return RoundPlan(own, hops, own + csr_array((guides[0], (new, new)), own.shape), tiered=False)


def _events(name: str, text: str | None) -> list[Event]:
    events = []
    for part in re.findall(r"[^\s,;]+", "" if text is None else str(text)):
        found = _EVENT.fullmatch(part)
        first, last, at = (int(n or found[1]) for n in found.groups()) if found else (0, 0, 0)
        if last < first or at < 1:
            raise SettingError(
                f"{name}={text} cannot be read at {part!r}. Write LEAF@ROUND or FIRST-LAST@ROUND, "
                "such as '80-99@10 7@20'. Leaves count from 0, and rounds from 1."
            )
        events.append(Event(at, name == "join", first, last))
    return events
