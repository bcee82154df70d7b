"""Protocols say who sends to whom in a round, and nothing else."""

from tgl_flower.protocols.budgets import Budgets
from tgl_flower.protocols.epidemic import EpidemicLocal
from tgl_flower.protocols.plan import Protocol, RoundPlan, Traffic, draw_plan
from tgl_flower.protocols.sampling import each_receiver_picks, gossip_by_pull, gossip_by_push
from tgl_flower.protocols.tiered import Tiered

__all__ = [
    "Budgets",
    "EpidemicLocal",
    "Protocol",
    "RoundPlan",
    "Tiered",
    "Traffic",
    "draw_plan",
    "each_receiver_picks",
    "gossip_by_pull",
    "gossip_by_push",
]
