"""The Base-(k+1) Graph, from "Beyond Exponential Graph: Communication-Efficient Topologies for
Decentralized Learning via Finite-time Convergence" (Takezawa et al., 2023).

Each construction takes a 2-D array of nodes, and runs inside every row of it at once. A size is
smooth if it has no prime factor above k + 1, the `base`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tgl_flower.errors import require_count
from tgl_flower.protocols.links import require_edges
from tgl_flower.protocols.plan import RoundPlan

_Nodes = NDArray[np.int64]
_Entries = Iterator[tuple[_Nodes, _Nodes, Any]]  # receivers, senders and weight, to broadcast


@dataclass(frozen=True)
class BaseGraph:
    """A short cycle of graphs, of at most `degree` neighbours a leaf, that averages exactly.

    >>> BaseGraph(degree=4).cycle(num_leaves=100)
    3
    """

    degree: int  # k

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """The cycle's graph for this round."""
        base, step = self.degree + 1, (round_number - 1) % self.cycle(num_leaves)
        _, rough = _factors(num_leaves, base)
        groups = np.arange(num_leaves).reshape(-1, rough)
        if _simple_length(num_leaves, base) < _composite_length(num_leaves, base):
            entries = _simple(groups.reshape(1, -1), base, step)
        elif step < (within := _simple_length(rough, base)):
            entries = _simple(groups, base, step)
        else:
            entries = _hypercube(groups.T, base, step - within)
        pieces = [np.broadcast_arrays(*entry) for entry in entries]  # views: no memory yet
        require_edges(sum(piece[0].size for piece in pieces) - num_leaves, "Lower the degree.")
        rows, columns, weights = (np.concatenate(p, axis=None) for p in zip(*pieces, strict=True))
        return RoundPlan.flat(csr_array((weights, (rows, columns)), shape=(num_leaves, num_leaves)))

    def cycle(self, num_leaves: int) -> int:
        """The rounds after which every leaf holds the mean, and the plans repeat."""
        base = self.degree + 1
        return min(_simple_length(num_leaves, base), _composite_length(num_leaves, base))

    def __post_init__(self) -> None:
        require_count("degree", self.degree)


def _hypercube(nodes: _Nodes, base: int, step: int) -> _Entries:
    """The hyper-hypercube of a smooth size: each step pools along one mixed-radix digit."""
    radices, _ = _factors(nodes.shape[1], base)
    digit = step % len(radices)
    return _pool(nodes.reshape(-1, radices[digit], prod(radices[:digit])).swapaxes(1, 2))


def _simple(nodes: _Nodes, base: int, step: int) -> _Entries:
    """The Simple Base-(k+1) Graph, with one block of nodes for each nonzero digit of the size."""
    if _factors(nodes.shape[1], base)[1] == 1:
        yield from _hypercube(nodes, base, step)
        return
    digits = _digits(nodes.shape[1], base)
    blocks = np.split(nodes, np.cumsum([count * size for count, size in digits])[:-1], axis=1)
    turn = step - len(_factors(blocks[0].shape[1], base)[0])
    for place, (block, (count, size)) in enumerate(zip(blocks, digits, strict=True)):
        last = place == len(blocks) - 1
        if turn < 0:
            yield from _hypercube(block, base, step)
        elif place == turn and not last:
            yield from _share(block.reshape(-1, count, size), np.hstack(blocks[:place:-1]), base)
        elif place <= turn and size == 1:
            yield from _pool(block)
        elif place <= turn:
            yield from _hypercube(block.reshape(-1, size), base, turn - place - (not last))


def _share(parts: _Nodes, later: _Nodes, base: int) -> _Entries:
    """Link each node of the later blocks to one in every part, which gives this block the mean."""
    copies, count, size = parts.shape
    guests = later.shape[1]
    weight = size / (count * size + guests)
    hosts, visitors = parts[:, :, ::-1][:, :, :guests], later[:, None, :]
    yield from [(hosts, visitors, weight), (visitors, hosts, weight)]
    yield from [(hosts, hosts, 1 - weight), (later, later, 1 - count * weight)]
    unused = parts[:, :, : size - guests].reshape(copies, -1)
    whole = unused.shape[1] // base * base
    yield from _pool(unused[:, :whole].reshape(-1, base))
    if whole < unused.shape[1]:
        yield from _pool(unused[:, whole:])


def _pool(groups: _Nodes) -> _Entries:
    """The nodes along the last axis average."""
    yield groups[..., :, None], groups[..., None, :], 1 / groups.shape[-1]


def _simple_length(size: int, base: int) -> int:
    radices, rough = _factors(size, base)
    if rough == 1:
        return len(radices)
    count, part = _digits(size, base)[0]
    power = len(_factors(part, base)[0])
    return len(_factors(count * part, base)[0]) + power + 1


def _composite_length(size: int, base: int) -> int:
    radices, rough = _factors(size, base)
    return _simple_length(rough, base) + len(radices)


@lru_cache
def _factors(size: int, base: int) -> tuple[tuple[int, ...], int]:
    """The radices of the largest smooth divisor, ascending, and what is left of the size."""
    radices = []
    for radix in range(min(base, size), 1, -1):
        while size % radix == 0:
            radices.append(radix)
            size //= radix
    return tuple(sorted(radices)) or (1,), size


def _digits(size: int, base: int) -> list[tuple[int, int]]:
    """The nonzero digits in this base, highest first, each with its place value."""
    digits, value = [], 1
    while size:
        size, digit = divmod(size, base)
        if digit:
            digits.append((digit, value))
        value *= base
    return digits[::-1]
