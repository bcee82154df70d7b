"""The work of the relay hosts between a round's push and its pull, planned before any is done.

Each stage can then reuse the room of the models that no later one needs.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scipy.sparse import csr_array

from tgl_flower.protocols.plan import distinct_rows, rows
from tgl_flower.relays.momentum import Momentum
from tgl_flower.relays.recipes import Key, Recipe, keys_of, recipe_of
from tgl_flower.relays.wire import Wire

# For each relay that has a model: where it is stored, and the weight behind it.
Holdings = dict[int, tuple[Key, float]]
# Stored models that a receiver hears, each with the weight that it gives it.
Terms = list[tuple[Key, float]]


class Stage(NamedTuple):
    """A method of the hosts, its work for each model, and the models that it reads."""

    method: str
    work: Mapping[Key, Any]
    sources: set[Key]


@dataclass
class Stages:
    """Each step brings `holdings` up to date, and `version` to that of the models that it makes."""

    holdings: Holdings
    version: int  # at first, that of the round's pushes
    wire: Wire | None
    planned: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._opened = self.version

    def take_in(self, late: Mapping[int, Terms]) -> None:
        """Add the models that have ended their trips to those that were pushed straight in."""
        fresh = self._fresh()
        self._sum((r, [*its, fresh[r]] if r in fresh else its) for r, its in sorted(late.items()))

    def gossip(self, hop: csr_array) -> None:
        """One hop, unless no relay sends in it."""
        if hop.nnz > (hop.diagonal() != 0).sum():
            self.compress()
            self._sum(self._receivers(hop))

    def extrapolate(
        self, momentum: Momentum, earlier: dict[int, tuple[Key, int]], round_number: int
    ) -> None:
        """Make the models to serve, and note this round's z in `earlier`."""
        self.version += 1
        made: dict[Any, Key] = {}
        for relay, (now, weight) in self._fresh().items():
            before, then = earlier.get(relay, (now, 0))
            self._give(relay, (momentum, now, before, round_number - then), weight, made)
            earlier[relay] = now, round_number
        work = {key: step for (step, _), key in made.items()}
        self.planned.append(Stage("extrapolate", work, {k for s in work.values() for k in s[1:3]}))

    def compress(self) -> None:
        """Round the models that are about to travel."""
        if self.wire is not None:
            work = {key: self.wire for key, _ in self._fresh().values()}
            self.planned.append(Stage("compress", work, set(work)))

    def pulled(self, pull: csr_array, before: list[Recipe]) -> list[Recipe]:
        """Each leaf's recipe after the pull. One that hears nothing keeps the one it has."""
        distinct, places = distinct_rows(pull)
        recipes = {place: recipe_of(terms) for place, terms in self._receivers(distinct)}
        return list(map(recipes.get, places, before, strict=True))

    def _fresh(self) -> Holdings:
        """Those of the relays that have heard anything in this round."""
        return {r: held for r, held in self.holdings.items() if held[0].version >= self._opened}

    def _receivers(self, stage: csr_array) -> Iterator[tuple[int, Terms]]:
        """Each receiver that hears anything, and what it hears."""
        held = dict(self.holdings)
        for receiver, row in enumerate(rows(stage)):
            if terms := [(held[r][0], share * held[r][1]) for r, share in row if r in held]:
                yield receiver, terms

    def _sum(self, heard: Iterable[tuple[int, Terms]]) -> None:
        self.version += 1
        made: dict[Any, Key] = {}
        for relay, terms in heard:
            self._give(relay, recipe_of(terms), sum(weight for _, weight in terms), made)
        if work := {key: recipe for (recipe, _), key in made.items()}:
            self.planned.append(Stage("gossip", work, keys_of(work.values())))

    def _give(self, relay: int, work: Any, weight: float, made: dict[Any, Key]) -> None:
        """Relays with the same work share its result, unless each must round it for itself."""
        key = made.setdefault((work, relay if self.wire else None), Key(self.version, relay))
        self.holdings[relay] = key, weight
