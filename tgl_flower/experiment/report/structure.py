"""What `structure.json` holds: a run's loads, classes and first round, in bounded space."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import gossip_strategy
from tgl_flower.app.workload import workload_here
from tgl_flower.experiment.report.chart import evenly
from tgl_flower.protocols import RoundPlan
from tgl_flower.protocols.traffic import STAGES, Fate, Flow

_MOST_ROUNDS = 20  # whose plans are drawn again for the loads
_MOST_EDGES = 1_000_000  # after which no further plan is
_MOST_LOADS = 200  # of the leaves, and of the relays
_MOST_LINKS = 400  # of a stage
_MOST_LEAVES = 100
_MOST_CLASSES = 100


def structure_of(settings: Settings, num_rounds: int) -> dict[str, Any]:
    """The contents, for a run that has done `num_rounds`. The seed gives back its plans."""
    rounds = list(_first_rounds(settings, min(num_rounds, _MOST_ROUNDS)))
    relays = [plan.push.shape[0] if plan.tiered else 0 for plan, _ in rounds]
    flows = [flow for _, its in rounds for flow in its]
    ends = np.concatenate([np.zeros(0, int), *(e for f in flows for e in (f.senders, f.receivers))])
    load = {
        "rounds": len(rounds),
        "leaves": _ranked(ends[ends >= 0], settings.num_leaves, len(rounds)),
        "relays": _ranked(~ends[ends < 0], max(relays), len(rounds)),
    }
    stages = {name: _links(name, rounds[0][1]) for name in (STAGES if relays[0] else ["gossip"])}
    first_round = {"num_relays": relays[0], "stages": stages}
    return {"load": load, "class_mix": _class_mix(settings), "first_round": first_round}


def _first_rounds(settings: Settings, count: int) -> Iterator[tuple[RoundPlan, list[Flow]]]:
    strategy, edges = gossip_strategy(settings), 0
    for number in range(1, count + 1):
        outcome, flows = strategy.foreseen(settings.num_leaves, number)
        yield outcome.plan, flows
        edges += sum(len(flow.senders) for flow in flows)
        if edges >= _MOST_EDGES:
            return


def _ranked(ends: NDArray[Any], num_nodes: int, num_rounds: int) -> list[float]:
    """Loads at evenly spaced ranks, from the busiest node to the least busy."""
    loads = np.sort(np.bincount(ends, minlength=num_nodes))[::-1] / num_rounds
    return [float(loads[rank]) for rank in evenly(num_nodes, _MOST_LOADS)]


def _links(stage: str, flows: Sequence[Flow]) -> dict[str, Any]:
    """Evenly spaced messages among those that arrived. Leaves and relays each count from 0."""
    arrived = [flow.where(flow.fates == Fate.DELIVERED) for flow in flows if flow.stage == stage]
    ends = np.hstack([np.zeros((2, 0), int), *([f.senders, f.receivers] for f in arrived)])
    some = ends[:, evenly(ends.shape[1], _MOST_LINKS)]
    senders, receivers = np.where(some < 0, ~some, some).tolist()
    return {"edges": ends.shape[1], "senders": senders, "receivers": receivers}


def _class_mix(settings: Settings) -> dict[str, Any] | None:
    data = workload_here(settings).data
    if data.encoding.classes is None:
        return None
    names, labels = [str(name)[:200] for name in data.encoding.classes], data.train.labels.numpy()
    leaves = evenly(len(data.shards), _MOST_LEAVES)
    counts = np.array([np.bincount(labels[data.shards[at]], minlength=len(names)) for at in leaves])
    if len(names) > _MOST_CLASSES:
        kept = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[: _MOST_CLASSES - 1])
        counts = np.column_stack([counts[:, kept], np.delete(counts, kept, axis=1).sum(axis=1)])
        names = [*(names[each] for each in kept), "(the others)"]
    return {"leaves": leaves, "classes": names, "counts": counts.tolist()}
