"""Flower strategies for decentralised learning. Importing this does not load PyTorch."""

from tgl_flower.protocols.faults import Faults
from tgl_flower.protocols.timing import Links
from tgl_flower.strategy.frugal import FrugalTGL
from tgl_flower.strategy.gossip import Gossip
from tgl_flower.strategy.gradient_gossip import GradientGossip
from tgl_flower.strategy.lga import LGA
from tgl_flower.strategy.mod import relay_mod
from tgl_flower.strategy.tgl import TGL

__all__ = ["LGA", "TGL", "Faults", "FrugalTGL", "Gossip", "GradientGossip", "Links", "relay_mod"]
