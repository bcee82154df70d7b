"""Flat graphs as the relays' gossip."""

from collections.abc import Callable
from typing import Any

from numpy.random import Generator
from scipy.sparse import csr_array

from tgl_flower.errors import SettingError, require_choice, require_count
from tgl_flower.protocols.base_graph import BaseGraph
from tgl_flower.protocols.epidemic import EpidemicLocal
from tgl_flower.protocols.erdos_renyi import ErdosRenyi
from tgl_flower.protocols.exponential import Exponential
from tgl_flower.protocols.graph import as_protocol
from tgl_flower.protocols.links import require_edges
from tgl_flower.protocols.oracle import EpidemicOracle
from tgl_flower.protocols.plan import Protocol, checked_plan
from tgl_flower.protocols.static import Bipartite, Complete, Ring, Torus

MAX_HOPS = 100

# The graphs whose degree is the gossip budget, and those that have a degree of their own.
BUDGETED: dict[str, Callable[[int], Protocol]] = {
    "ell": EpidemicLocal,
    "ell_pull": lambda degree: EpidemicLocal(degree, "pull"),
    "el_oracle": EpidemicOracle,
    "erdos_renyi": ErdosRenyi,
    "base_graph": BaseGraph,
}
FIXED: dict[str, Protocol] = {
    "exponential": Exponential(),
    "one_peer": Exponential(one_peer=True),
    "ring": Ring(),
    "torus": Torus(),
    "complete": Complete(),
    "bipartite": Bipartite(),
}


def takes_budget(gossip_graph: str | Protocol | None) -> bool:
    """Whether `gossip_budget` is this graph's degree. None is the paper's random gossip."""
    return gossip_graph is None or (isinstance(gossip_graph, str) and gossip_graph in BUDGETED)


def checked_gossip(
    gossip_graph: Any, gossip_hops: int, gossip_budget: int | None
) -> str | Protocol | None:
    """Refuse gossip that no relays could use. Return the graph: a name, a protocol or None."""
    require_count("gossip_hops", gossip_hops, most=MAX_HOPS)
    if isinstance(gossip_graph, str):
        require_choice("gossip_graph", gossip_graph, [*BUDGETED, *FIXED])
    graph = gossip_graph if isinstance(gossip_graph, str | None) else as_protocol(gossip_graph)
    if gossip_budget and not takes_budget(graph):
        raise SettingError(
            f"gossip_budget={gossip_budget} has no effect on gossip_graph={graph}, which has a "
            "degree of its own. Leave it out, or set it to 0."
        )
    return graph


def hops_over(
    graph: str | Protocol, budget: int, relays: int, steps: range, rng: Generator
) -> list[csr_array]:
    """The relays' stages, when they play these rounds of a flat protocol."""
    if takes_budget(graph) and not budget:
        return []
    if isinstance(graph, str):
        graph = FIXED.get(graph) or BUDGETED[graph](budget)
    hops: list[csr_array] = []
    for step in steps:
        try:
            plan = checked_plan(graph, relays, step, rng)
        except SettingError as error:
            raise SettingError(
                f"gossip_graph does not fit num_relays={relays}. Read relays for leaves, and "
                f"gossip_budget for degree: {error}"
            ) from error
        if plan.tiered:
            raise SettingError(f"gossip_graph={graph} has relays of its own. Give a flat graph.")
        require_edges(plan.edges * len(steps), "Lower gossip_hops.")
        hops += plan.gossip
    return hops
