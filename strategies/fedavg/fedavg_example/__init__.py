"""Flower's FedAvg on the same leaves, to compare with."""
