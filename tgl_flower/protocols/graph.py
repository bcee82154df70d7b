"""Any NetworkX graph as a protocol."""

import re
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from tgl_flower.errors import SettingError
from tgl_flower.imports import signature_of
from tgl_flower.protocols.links import metropolis, require_edges, with_own
from tgl_flower.protocols.plan import Protocol
from tgl_flower.protocols.static import StaticGraph


class Graph(StaticGraph):
    """A fixed graph with a node for each leaf. Leaf i is `nodes[i]`, the i-th in sorted order.

    An undirected graph gets Metropolis weights. In a directed one, u -> v means that u sends to
    v, which averages what it receives with its own model. A link with a `weight` counts as
    weight / (the mean weight) links. If every node has a weighted link to itself, the weights are
    the mixing matrix as they stand.

    >>> import networkx as nx
    >>> (3 * Graph(nx.path_graph(3)).weights(3).toarray()).round(6)
    array([[2., 1., 0.],
           [1., 1., 1.],
           [0., 1., 2.]])
    """

    def __init__(self, graph: Any, name: str = "The graph") -> None:
        """`name` says in an error where the graph came from."""
        if not _is_networkx(graph) or not len(graph):
            raise SettingError(f"{name} must be a NetworkX graph with nodes, not {graph!r:.60}.")
        require_edges(graph.size() * (1 if graph.is_directed() else 2), "Use a sparser graph.")
        self.nodes = sorted(graph, key=_natural_order)
        self._name = name
        self._weights = self._weigh(graph)
        self._require_connected(graph.is_directed())

    def weights(self, num_leaves: int) -> csr_array:
        """The mixing matrix, up to a factor in each row."""
        if num_leaves != len(self.nodes):
            raise SettingError(
                f"{self._name} has {len(self.nodes)} nodes, from {self.nodes[0]} to "
                f"{self.nodes[-1]}, but this run has {num_leaves} leaves. Give it a node for each "
                "leaf, or change the number of leaves."
            )
        return self._weights

    def __repr__(self) -> str:
        return f"Graph({len(self.nodes)} nodes)"

    def _weigh(self, graph: Any) -> csr_array:
        import networkx as nx

        weighted = [link for link in graph.edges(data="weight") if link[2] is not None]
        for first, second, weight in weighted:
            if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
                raise SettingError(
                    f"{self._name} gives the link from {first} to {second} the weight "
                    f"{weight!r}. Give a finite number of at least 0."
                )
        heard = csr_array(nx.to_scipy_sparse_array(graph, self.nodes, dtype=np.float64).T)
        if looped := {first for first, second, _ in weighted if first == second}:
            if unlooped := [node for node in self.nodes if node not in looped]:
                raise SettingError(
                    f"{self._name} has weighted links from some nodes to themselves, but none at "
                    f"{unlooped[0]}. Give one to every node, or to none."
                )
            return heard
        links = csr_array(heard - diags_array(heard.diagonal()))
        links.eliminate_zeros()
        links = links / links.data.mean() if weighted and links.nnz else links.sign()
        return with_own(links) if graph.is_directed() else metropolis(links)

    def _require_connected(self, directed: bool) -> None:
        count, group = connected_components(self._weights > 0, connection="strong")
        if count > 1:
            path = "round trip" if directed else "path"
            raise SettingError(
                f"{self._name} falls into {count} parts, whose models could never agree: there is "
                f"no {path} between {self.nodes[0]} and {self.nodes[np.argmax(group != group[0])]}."
                " Add links that join the parts."
            )


class GraphFamily(StaticGraph):
    """The graph that a function makes of the number of leaves, such as `networkx.wheel_graph`.

    A function that takes a `seed` is given one, so that a random graph can be made again.
    """

    def __init__(self, function: Callable[..., Any], seed: int = 0) -> None:
        self._function = function
        self._name = getattr(function, "__name__", repr(function))
        self._seed = {"seed": seed} if "seed" in signature_of(function).parameters else {}
        self._made: dict[int, Graph] = {}

    def weights(self, num_leaves: int) -> csr_array:
        """The mixing matrix, up to a factor in each row."""
        if num_leaves not in self._made:
            call = f"{self._name}({num_leaves})"
            try:
                graph = self._function(num_leaves, **self._seed)
            except Exception as error:  # the user's own code
                raise SettingError(
                    f"{call} failed ({type(error).__name__}: {error}). Name a function that takes "
                    "the number of nodes alone, and returns a NetworkX graph."
                ) from error
            self._made = {num_leaves: Graph(graph, call)}
        return self._made[num_leaves].weights(num_leaves)

    def __repr__(self) -> str:
        return f"GraphFamily({self._name})"


def as_protocol(given: Any) -> Protocol:
    """A protocol as it is, or a NetworkX graph as a protocol."""
    if _is_networkx(given):
        return Graph(given)
    if isinstance(given, type) or not hasattr(given, "plan"):
        raise SettingError(
            f"{given!r} is not a protocol. Pass an instance that has a method "
            "plan(num_leaves, round_number, rng), or a NetworkX graph."
        )
    return cast(Protocol, given)


def _is_networkx(given: Any) -> bool:
    # Whoever has a graph has loaded NetworkX, and nobody else should wait for it.
    return "networkx" in sys.modules and isinstance(given, sys.modules["networkx"].Graph)


def _natural_order(node: Any) -> tuple[float, list[Any]]:
    """Numbers by value, then the rest by name, with node2 before node10."""
    if isinstance(node, Real):
        return float(node), []
    pieces = re.split(r"(\d+)", str(node))
    return np.inf, [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
