"""Datasets as tensors, and their partition among the leaves."""
