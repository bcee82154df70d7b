"""Tiered Gossip Learning, with its budgets chosen from the number of nodes."""
