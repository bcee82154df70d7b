"""Protocols say who sends to whom in a round, and nothing else."""

from tgl_flower.protocols.base_graph import BaseGraph
from tgl_flower.protocols.budgets import Budgets
from tgl_flower.protocols.edge_list import read_edge_list
from tgl_flower.protocols.epidemic import EpidemicLocal
from tgl_flower.protocols.erdos_renyi import ErdosRenyi
from tgl_flower.protocols.exponential import Exponential
from tgl_flower.protocols.graph import Graph, GraphFamily
from tgl_flower.protocols.hierarchical import Hierarchical
from tgl_flower.protocols.oracle import EpidemicOracle
from tgl_flower.protocols.plan import Protocol, RoundPlan, draw_plan
from tgl_flower.protocols.planner import Configuration, best_configurations
from tgl_flower.protocols.sampling import each_receiver_picks, gossip_by_pull, gossip_by_push
from tgl_flower.protocols.static import Bipartite, Complete, Ring, Torus
from tgl_flower.protocols.tiered import Tiered
from tgl_flower.protocols.traffic import Traffic

__all__ = [
    "BaseGraph",
    "Bipartite",
    "Budgets",
    "Complete",
    "Configuration",
    "EpidemicLocal",
    "EpidemicOracle",
    "ErdosRenyi",
    "Exponential",
    "Graph",
    "GraphFamily",
    "Hierarchical",
    "Protocol",
    "Ring",
    "RoundPlan",
    "Tiered",
    "Torus",
    "Traffic",
    "best_configurations",
    "draw_plan",
    "each_receiver_picks",
    "gossip_by_pull",
    "gossip_by_push",
    "read_edge_list",
]
