"""The round plan: one round of any averaging protocol, as sparse weight matrices."""

import traceback
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, eye_array

from tgl_flower.errors import SettingError, TGLError
from tgl_flower.protocols.traffic import Flow, Traffic
from tgl_flower.randomness import Purpose, stream


@dataclass(frozen=True)
class RoundPlan:
    """X' = pull @ gossip[-1] @ ... @ gossip[0] @ push @ X.

    Row i of a stage holds the weights that receiver i gives to the senders. Each stage may be
    given dense or sparse; its rows are scaled to sum to 1.
    """

    push: csr_array  # relays x leaves
    gossip: Sequence[csr_array]  # relays x relays, one for each hop
    pull: csr_array  # leaves x relays
    tiered: bool = True  # if not, each leaf is its own relay, and push and pull are free

    def __post_init__(self) -> None:
        push = _weights("push", self.push)
        relays, leaves = push.shape
        hops = tuple(_weights("gossip", hop, (relays, relays)) for hop in self.gossip)
        object.__setattr__(self, "push", push)
        object.__setattr__(self, "gossip", hops)
        object.__setattr__(self, "pull", _weights("pull", self.pull, (leaves, relays)))

    @classmethod
    def flat(cls, graph: Any) -> Self:
        """The plan of a peer-to-peer graph, given as its leaves x leaves weights."""
        graph = csr_array(graph)
        itself = eye_array(graph.shape[0], format="csr")
        return cls(itself, [graph], itself, tiered=False)

    def ends(self, stage: str, links: coo_array) -> tuple[NDArray[Any], NDArray[Any]]:
        """The senders and the receivers of a stage's entries, as the nodes of a `Flow`."""
        from_relays, to_relays = self.tiered and stage != "push", self.tiered and stage != "pull"
        return ~links.col if from_relays else links.col, ~links.row if to_relays else links.row

    @property
    def flows(self) -> list[Flow]:
        """The round's messages."""
        stages = [("push", self.push), *(("gossip", h) for h in self.gossip), ("pull", self.pull)]
        return [Flow.of(name, *self.ends(name, stage.tocoo())) for name, stage in stages]

    @property
    def traffic(self) -> Traffic:
        """The round's edges in each stage, and the load on its busiest node."""
        return Traffic.of(self.flows)

    @property
    def edges(self) -> int:
        """Model-sized messages in the round."""
        return self.traffic.edges


class Protocol(typing.Protocol):
    """Anything that draws round plans. All its randomness must come from `rng`.

    One whose plans repeat may say after how many rounds, with a method `cycle(num_leaves)`.
    """

    def plan(self, num_leaves: int, round_number: int, rng: np.random.Generator) -> RoundPlan:
        """The plan of round `round_number`, counted from 1."""


def draw_plan(protocol: Protocol, num_leaves: int, round_number: int, seed: int) -> RoundPlan:
    """The plan of one round. Every node that knows the seed draws the same one."""
    rng = stream(seed, Purpose.PLAN, round_number)
    return checked_plan(protocol, num_leaves, round_number, rng)


def checked_plan(
    protocol: Protocol, num_leaves: int, round_number: int, rng: np.random.Generator
) -> RoundPlan:
    """`protocol.plan`, with whatever a user's own can get wrong turned into a clear error."""
    try:
        plan = protocol.plan(num_leaves, round_number, rng)
    except TGLError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        place = f", at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise SettingError(
            f"{type(protocol).__name__}.plan(num_leaves, round_number, rng) failed in round "
            f"{round_number}{place} ({type(error).__name__}: {error}). Correct it there."
        ) from error
    if not isinstance(plan, RoundPlan) or plan.push.shape[1] != num_leaves:
        raise SettingError(
            f"{type(protocol).__name__}.plan must return a RoundPlan for the {num_leaves} leaves "
            "that it is asked about. For a graph's weights, return RoundPlan.flat(weights)."
        )
    return plan


def rows(stage: csr_array) -> Iterator[list[tuple[int, float]]]:
    """Each row's (column, weight) pairs, by column."""
    pairs = list(zip(stage.indices.tolist(), stage.data.tolist(), strict=True))
    return (pairs[start:stop] for start, stop in pairwise(stage.indptr.tolist()))


def columns(stage: csr_array) -> dict[int, list[tuple[int, float]]]:
    """The (row, weight) pairs of each column that has any, in order."""
    by_sender = stage.T.tocsr()
    used = np.flatnonzero(np.diff(by_sender.indptr))
    return dict(zip(used.tolist(), rows(by_sender[used]), strict=True))


def distinct_rows(stage: csr_array) -> tuple[csr_array, list[int]]:
    """The rows that differ, and each row's place among them."""
    entries = np.column_stack([stage.indices, stage.data]).tobytes()  # 16 bytes each
    seen: dict[bytes, int] = {}
    spans = pairwise((stage.indptr * np.int64(16)).tolist())
    places = [seen.setdefault(entries[start:stop], len(seen)) for start, stop in spans]
    return stage[np.unique(places, return_index=True)[1]], places


def _weights(stage: str, given: Any, shape: tuple[int, int] | None = None) -> csr_array:
    matrix = csr_array(given, dtype=np.float64, copy=True)
    if matrix.ndim != 2 or (shape and matrix.shape != shape):
        raise SettingError(
            f"The plan's {stage} stage has shape {matrix.shape}. "
            f"It needs a row for each receiver and a column for each sender: {shape or '2-D'}."
        )
    if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
        raise SettingError(f"The plan's {stage} stage has a negative or non-finite weight.")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return matrix
