"""Decentralised learning for Flower. The strategies are in `tgl_flower.strategy`."""

__version__ = "0.1.0"
