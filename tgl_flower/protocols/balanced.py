"""Balanced stages of a plan: leaves take turns, and every node's load is as even as can be."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tgl_flower.protocols.links import require_edges
from tgl_flower.protocols.sampling import hearing
from tgl_flower.randomness import Purpose, stream


def turn_order(num_leaves: int, rng: Generator) -> NDArray[np.int64]:
    """The order in which leaves take turns: the same for every stream of one seed."""
    seeds: Any = rng.bit_generator.seed_seq
    return stream(seeds.entropy, Purpose.TURNS).permutation(num_leaves)


def dealt_push(
    order: NDArray[np.int64], relays: int, budget: int, round_number: int, rng: Generator
) -> csr_array:
    """The round's relays * budget turns, dealt to the relays."""
    slots = relays * budget
    queue = _queue(order, (round_number - 1) * slots, slots % len(order), rng)
    return _dealt(queue, rng.permutation(relays), budget)


def dealt_pull(
    order: NDArray[np.int64],
    relays: int,
    budget: int,
    round_number: int,
    slots: int,
    rng: Generator,
) -> csr_array:
    """The relays, dealt evenly to all leaves, and to those in the next round's `slots` turns."""
    queue = _queue(order, round_number * slots, min(slots, len(order)), rng)
    return _dealt(rng.permutation(relays), queue, budget)


def shuffled_ring(nodes: int, budget: int, rng: Generator) -> csr_array:
    """The nodes stand in a random ring, and each sends to the next `budget`."""
    ring = rng.permutation(nodes)
    picks = np.empty((nodes, budget + 1), dtype=np.int64)
    picks[ring] = ring[np.arange(nodes)[:, None] - np.arange(budget + 1)]
    return hearing(picks, nodes)


def _queue(order: NDArray[np.int64], start: int, count: int, rng: Generator) -> NDArray[np.int64]:
    """All leaves, shuffled, with the `count` whose turns begin at `start` in front."""
    queue = np.roll(order, -(start % len(order)))
    rng.shuffle(queue[:count])
    rng.shuffle(queue[count:])
    return queue


def _dealt(senders: NDArray[np.int64], receivers: NDArray[np.int64], budget: int) -> csr_array:
    """Each receiver in turn takes the next `budget` senders, which start over when they run out."""
    slots = len(receivers) * budget
    require_edges(slots, "Lower the budgets.")
    picks = np.empty((len(receivers), budget), dtype=np.int64)
    picks[receivers] = np.tile(senders, -(-slots // len(senders)))[:slots].reshape(-1, budget)
    return hearing(picks, len(senders))
