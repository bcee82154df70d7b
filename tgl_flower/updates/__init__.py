"""Algorithms that step with gradients over a graph: LGA and its baselines. No model, no I/O."""
