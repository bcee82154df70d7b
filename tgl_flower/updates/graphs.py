"""The graphs that LGA and its baselines run on: any flat protocol's."""

from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tgl_flower.errors import SettingError
from tgl_flower.protocols.plan import Protocol, RoundPlan, draw_plan
from tgl_flower.protocols.relay_gossip import FIXED
from tgl_flower.protocols.static import Bipartite

# The LGA paper does not give its bipartite graph's sides. Its authors' later code has 2 and n - 2.
GRAPHS: dict[str, Protocol] = FIXED | {"bipartite": Bipartite(side=2)}

_ROUNDS_TO_CONNECT = 100


def graph_of(plan: RoundPlan) -> csr_array:
    """The weights of a flat plan."""
    if plan.tiered or len(plan.gossip) != 1:
        raise SettingError(
            "This graph has relays or several hops, and LGA and its baselines link the leaves "
            "directly. Give a flat graph, such as ring."
        )
    return plan.gossip[0]


def require_connected(protocol: Protocol, num_leaves: int, seed: int) -> None:
    """Refuse a graph that stays in parts. One that changes may take some rounds to join them."""
    links = csr_array((num_leaves, num_leaves))
    for number in range(1, _ROUNDS_TO_CONNECT + 1):
        links += graph_of(draw_plan(protocol, num_leaves, number, seed))
        parts, _ = connected_components(links, connection="strong")
        if parts == 1:
            return
    raise SettingError(
        f"The graph falls into {parts} parts, even with the links of {_ROUNDS_TO_CONNECT} rounds "
        "together, so their models could never agree. Add links that join the parts."
    )
