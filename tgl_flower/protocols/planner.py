"""The planner: TGL's best configurations for a number of leaves, within limits."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tgl_flower.errors import SettingError, require_choice, require_count
from tgl_flower.protocols.candidates import Candidates
from tgl_flower.protocols.links import MAX_STAGE_EDGES
from tgl_flower.protocols.search import Space, best_in, ladder, mixing_error, whole_space
from tgl_flower.protocols.tiered import MAX_RELAYS, SAMPLINGS, Tiered

_MAX_LIMIT = 10**15  # keeps the arithmetic within 64 bits
_NEXT_ROW_EDGES = 0.9
_COSTS = {"max_relay_load": "relay_load", "max_leaf_load": "leaf_load", "max_edges": "edges"}


@dataclass(frozen=True)
class Configuration:
    """TGL's budgets, with what a round costs and how well it mixes.

    A load is models in plus out in a round, at the busiest node of its tier. It is exact under
    balanced sampling. Under random sampling, at least 99 rounds in 100 keep to it.
    """

    num_relays: int
    push_budget: int
    gossip_budget: int
    pull_budget: int
    sampling: str
    edges: int
    relay_load: int
    leaf_load: int
    contraction: float  # beta_TGL
    drift: float  # beta'
    error: float  # contraction + 2 drift / n_l, by which the planner ranks

    @classmethod
    def of(cls, one: Candidates) -> Self:
        """The facts of a single candidate."""
        *_, contraction, drift = one.factors()
        budgets = one.relays, one.push, one.gossip, one.pull
        facts = one.edges, one.relay_load, one.leaf_load, contraction, drift, mixing_error(one)
        sampling = np.array("balanced" if one.balanced else "random")
        values: list[Any] = [value.item() for value in (*budgets, sampling, *facts)]
        return cls(*values)

    @property
    def protocol(self) -> Tiered:
        """For `Gossip`, `draw_plan` and the theory."""
        budgets = self.num_relays, self.push_budget, self.gossip_budget, self.pull_budget
        return Tiered(*budgets, sampling=self.sampling)


def best_configurations(
    num_leaves: int,
    *,
    max_relay_load: int | None = None,
    max_leaf_load: int | None = None,
    max_edges: int | None = None,
    relay_failures: int = 0,
    sampling: str | None = None,
    top: int = 5,
) -> list[Configuration]:
    """The best within the limits, and then each time the best with a tenth fewer edges.

    >>> best_configurations(100, max_relay_load=40)[0].protocol
    Tiered(num_relays=10, push_budget=10, gossip_budget=9, pull_budget=1, sampling='balanced')

    Args:
        max_relay_load: Models in plus out at any relay, in a round.
        max_leaf_load: Likewise at any leaf.
        max_edges: Models sent in a round, in all.
        relay_failures: With any this many relays down, every leaf still pulls from a live one.
        sampling: "random" or "balanced". None considers both.
        top: The most configurations to list.

    Raises:
        SettingError: If none keeps to the limits. It says which to relax, and how far.
    """
    require_count("num_leaves", num_leaves, most=MAX_STAGE_EDGES)
    most_pull = min(MAX_RELAYS, MAX_STAGE_EDGES // num_leaves)
    require_count("relay_failures", relay_failures, 0, most_pull - 1)
    require_count("top", top)
    if sampling is not None:
        require_choice("sampling", sampling, SAMPLINGS)
    spaces = [
        replace(
            whole_space(num_leaves, each, relay_failures + 1),
            max_relay_load=max_relay_load,
            max_leaf_load=max_leaf_load,
            max_edges=max_edges,
        )
        for each in ([sampling] if sampling else SAMPLINGS)
    ]
    for name, limit in _limits(spaces[0]).items():
        require_count(name, limit, most=_MAX_LIMIT)

    # Whatever random sampling can keep to, balanced can too.
    found = [_best(spaces) or _barely_possible(spaces[-1])]
    while len(found) < top:
        edges = int(_NEXT_ROW_EDGES * found[-1].edges)
        if (cheaper := _best([replace(space, max_edges=edges) for space in spaces])) is None:
            break
        found.append(cheaper)
    return sorted(found, key=_rank)


def _rank(configuration: Configuration) -> tuple[float, int, int]:
    return configuration.error, configuration.edges, configuration.relay_load


def _best(spaces: list[Space]) -> Configuration | None:
    found = (Configuration.of(one) for one in map(best_in, spaces) if one is not None)
    return min(found, key=_rank, default=None)


def _limits(space: Space) -> dict[str, int]:
    return {name: getattr(space, name) for name in _COSTS if getattr(space, name) is not None}


def _barely_possible(space: Space) -> Configuration:
    """Try the cheapest budgets with every number of relays, which the search may step over."""
    limits, pull = _limits(space), space.pull[0]
    relays = np.arange(space.relays[0], space.relays[1] + 1)
    cheapest = Candidates.of(space.leaves, space.sampling, relays, 1, 0, pull)
    costs = {name: getattr(cheapest, _COSTS[name]) for name in limits}
    over = {name: costs[name] > limit for name, limit in limits.items()}
    broken = np.sum(list(over.values()), axis=0)
    if broken.min() == 0:
        return Configuration.of(cheapest[[broken.argmin()]])

    alone = {name: costs[name][over[name] & (broken == 1)] for name in limits}
    ways = [f"raise {name} to {needs.min()}" for name, needs in alone.items() if len(needs)]
    if not ways:
        at = np.max([costs[name] / limit for name, limit in limits.items()], axis=0).argmin()
        raises = (f"{name} to {costs[name][at]}" for name in limits if over[name][at])
        ways = [f"raise {' and '.join(raises)}"]
    if pull > 1:
        limits["relay_failures"] = pull - 1
        ways += _fewer_failures(space)
    given = ", ".join(f"{name}={limit}" for name, limit in limits.items())
    raise SettingError(
        f"No configuration for {space.leaves} leaves keeps to {given}. "
        f"To get one, {', or '.join(ways)}."
    )


def _fewer_failures(space: Space) -> list[str]:
    relays, pull = np.meshgrid(
        ladder((1, space.relays[1]), 1.02), ladder((1, space.pull[0] - 1), 1.05)
    )
    cheapest = Candidates.of(space.leaves, space.sampling, relays, 1, 0, pull)[pull <= relays]
    for name, limit in _limits(space).items():
        cheapest = cheapest[getattr(cheapest, _COSTS[name]) <= limit]
    return [f"lower relay_failures to {cheapest.pull.max() - 1}"] if len(cheapest.pull) else []
