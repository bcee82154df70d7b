"""Random streams keyed by seed, purpose, round and node, never by who asks or when."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """What a stream is for. Changing a value changes every seed's results."""

    PLAN = 1
    PARTITION = 2
    START_MODEL = 3
    BATCHES = 4
    EVALUATION = 5
    JOINING = 6
    AUGMENTATION = 7
    DROPOUT = 8
    SHUFFLE = 9
    INTERACTIONS = 10
    TURNS = 11
    ROUNDING = 12
    FAULTS = 13
    STRAGGLERS = 14


def stream(
    seed: int, purpose: Purpose, round_number: int = 0, node: int = 0
) -> np.random.Generator:
    """The generator for this key, independent of every other key's."""
    key = (int(purpose), round_number, node)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
