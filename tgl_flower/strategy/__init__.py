"""Flower strategies for decentralised learning. Importing this does not load PyTorch."""

from tgl_flower.strategy.gossip import Gossip
from tgl_flower.strategy.mod import relay_mod
from tgl_flower.strategy.tgl import TGL

__all__ = ["TGL", "Gossip", "relay_mod"]
