"""Median relays, where every tenth leaf is hostile."""
