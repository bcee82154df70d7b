"""How many workers the leaves get, with what cores and GPU share, and on which Ray nodes."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, floor

import ray

from tgl_flower.errors import RunError, SettingError
from tgl_flower.strategy.placement import RayNode, can_place, ray_nodes, shares_in
from tgl_flower.strategy.ray_private import free_by_node

# Each worker costs a PyTorch import and its memory, so beyond this many a node's get more cores.
_WORKERS_A_NODE = 8
_RELEASE_SECONDS = 3  # Ray reports an ended actor's resources as free only after a while


@dataclass(frozen=True)
class Seat:
    """A worker's place, and what it claims there."""

    node: str | None  # None leaves the choice to Ray
    cpus: float
    gpus: float = 0.0


@dataclass(frozen=True)
class Demand:
    """What a job asks of a cluster. The names are those of its settings."""

    num_leaves: int
    device: str = "cpu"
    num_workers: int | None = None
    leaf_num_gpus: float | None = None
    parallel_jobs: int | None = None
    relay_actors: int | None = None
    relay_num_gpus: float = 0.0

    @property
    def wants_gpus(self) -> bool:
        """Whether each worker claims part of a GPU."""
        return self.device == "cuda" or bool(self.leaf_num_gpus)


def free_nodes() -> list[RayNode]:
    """The nodes to seat workers on, with the whole cores and GPUs that others have left."""
    nodes, deadline = ray_nodes(), time.monotonic() + _RELEASE_SECONDS
    while True:
        free = free_by_node()
        left = [free.get(str(node.id), {}) for node in nodes]
        usable = [
            replace(node, cpus=int(its.get("CPU", 0)), gpus=int(its.get("GPU", 0)))
            for node, its in zip(nodes, left, strict=True)
        ]
        if usable == nodes or time.monotonic() > deadline:
            return usable
        time.sleep(0.1)


def require_gpus_for(seats: Sequence[Seat]) -> None:
    """Refuse seats whose GPUs are free only in pieces, for which Ray would wait for ever."""
    if seats[0].gpus and not _fit(seats):
        raise SettingError(
            f"{len(seats)} worker(s) at leaf_num_gpus={seats[0].gpus:g} do not fit: Ray has "
            f"{ray.available_resources().get('GPU', 0):g} GPUs free, but in pieces, and each "
            "worker needs its share of a single one. Lower it, or wait for the other jobs."
        )


def seat_jobs(demand: Demand, nodes: Sequence[RayNode], num_jobs: int = 1) -> list[list[Seat]]:
    """The seats of each job that runs at one time: first as many jobs as fit, then workers."""
    at_once = min(num_jobs, demand.parallel_jobs or 1)
    least = _seat(demand, nodes, at_once, demand.num_workers or 1)
    usual = _usual_workers(demand, nodes)
    most = at_once if demand.parallel_jobs else min(num_jobs, usual // (demand.num_workers or 1))
    for jobs in range(most, at_once - 1, -1):
        chosen = range(min(usual // jobs, demand.num_leaves), 0, -1)
        for workers in [demand.num_workers] if demand.num_workers else chosen:
            with suppress(SettingError):
                return _seat(demand, nodes, jobs, workers)
    return least


def seated_again(seats: Sequence[Seat], lost: Collection[int]) -> list[Seat]:
    """The seats once some workers restart: where they were, or else on the least crowded node."""
    nodes, seats = [node for node in ray_nodes() if node.cpus], list(seats)
    homeless = [i for i in sorted(lost) if seats[i].node not in [node.id for node in nodes]]
    if homeless and not nodes:
        raise RunError("Every Ray node that had CPUs is gone. Start one, and run again.")
    for index in homeless:
        # The other workers have claimed every core, so this one shares theirs.
        crowd, gpus = Counter(seat.node for seat in seats), seats[index].gpus
        roomiest = min(nodes, key=lambda node: crowd[node.id] / node.cpus)
        seats[index] = Seat(None if gpus else roomiest.id, 0, gpus)
    if (moved := [seats[index] for index in homeless if seats[index].gpus]) and not _fit(moved):
        raise RunError(
            f"A Ray node is gone. Its {len(moved)} worker(s) need {moved[0].gpus:g} of a GPU each, "
            f"and the other nodes have {ray.available_resources().get('GPU', 0):g} free. Add a "
            "node, or leave room with a lower num_workers."
        )
    return seats


def _fit(seats: Sequence[Seat]) -> bool:
    return can_place([{"GPU": seat.gpus} for seat in seats], [seat.node for seat in seats])


def _usable(demand: Demand, nodes: Sequence[RayNode]) -> list[RayNode]:
    return [node for node in nodes if node.cpus and (node.gpus or not demand.wants_gpus)]


def _usual_workers(demand: Demand, nodes: Sequence[RayNode]) -> int:
    nodes = _usable(demand, nodes)
    if demand.wants_gpus:
        return sum(_room(node, 1, demand.leaf_num_gpus or 1) for node in nodes)
    sizes = [node.cpus for node in nodes]
    cores = min(*sizes, ceil(max(sizes) / _WORKERS_A_NODE))
    return sum(size // cores for size in sizes)


def _room(node: RayNode, cores: int, share: float) -> int:
    by_cores = node.cpus // cores
    return min(by_cores, node.gpus * shares_in(1, share)) if share else by_cores


def _seat(demand: Demand, nodes: Sequence[RayNode], jobs: int, workers: int) -> list[list[Seat]]:
    usable, count = _usable(demand, nodes), jobs * workers
    relays = jobs * _relay_actors(demand, nodes, jobs, workers) if demand.relay_num_gpus else 0
    share = _share(demand, sum(node.gpus for node in usable), count, relays)
    asked = f"num_workers={workers}" + (f" for each of parallel_jobs={jobs}" if jobs > 1 else "")
    if count > sum(_room(node, 1, share) for node in usable):
        raise _too_many(demand, asked, nodes, count, share)
    # Cohorts are equal, and a round waits for the slowest. So all workers get equal cores.
    cores = min(node.cpus for node in usable)
    while sum(_room(node, cores, share) for node in usable) < count:
        cores -= 1
    turns = sorted(
        (turn, place)
        for place, node in enumerate(usable)
        for turn in range(_room(node, cores, share))
    )
    taken = Counter(place for _, place in turns[:count])
    if relays:
        used = [(node.gpus, taken[place]) for place, node in enumerate(usable)]
        unused = sum(node.gpus for node in nodes) - sum(node.gpus for node in usable)
        _require_relays_fit(demand, relays, [*used, (unused, 0)], share)
    seats = [Seat(usable[place].id, cores, share) for place in sorted(taken.elements())]
    return [seats[first : first + workers] for first in range(0, count, workers)]


def _relay_actors(demand: Demand, nodes: Sequence[RayNode], jobs: int, workers: int) -> int:
    if demand.relay_actors is not None:
        return demand.relay_actors
    hosts = len({node.id for node in nodes if node.cpus})
    return max(2, min(hosts, workers) if jobs > 1 else hosts)


def _share(demand: Demand, gpus: int, workers: int, relays: int) -> float:
    """Unless it is given, all that the relays leave of each GPU."""
    if demand.leaf_num_gpus is not None or not demand.wants_gpus:
        return demand.leaf_num_gpus or 0.0
    if not gpus:
        return 1.0
    left = 1 - ceil(relays / gpus) * demand.relay_num_gpus
    return max(0.01, floor(round(100 * left / ceil(workers / gpus), 6)) / 100)


def _too_many(
    demand: Demand, asked: str, nodes: Sequence[RayNode], count: int, share: float
) -> SettingError:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    if count > cpus:
        way_out = "Lower it, or add nodes" if cpus else "Wait for its other jobs, or add nodes"
        return SettingError(
            f"{asked} needs {count} CPU(s), one for each worker, and Ray has {cpus} free. "
            f"{way_out}."
        )
    if not gpus:
        wanted = "device=cuda" if demand.device == "cuda" else f"leaf_num_gpus={share:g}"
        return SettingError(
            f"{wanted} asks for a GPU, and Ray has none that is wholly free. Use "
            "device=cpu and leaf_num_gpus=null, or add a node that has one."
        )
    usable = _usable(demand, nodes)
    kinds = Counter((node.gpus, node.cpus, _room(node, 1, share)) for node in usable)
    held = "; ".join(
        f"{number} node(s) with {its_gpus} GPU(s) and {its_cpus} CPU(s) hold {room} each"
        for (its_gpus, its_cpus, room), number in kinds.items()
    )
    return SettingError(
        f"{asked} at leaf_num_gpus={share:g} does not fit. A GPU holds {shares_in(1, share)} of "
        f"them, and each needs a CPU on its node: {held or 'no node has both'}. That is "
        f"{sum(_room(node, 1, share) for node in usable)} of the {count}. Lower either setting."
    )


def _require_relays_fit(
    demand: Demand, relays: int, nodes: Sequence[tuple[int, int]], share: float
) -> None:
    """`nodes` has the GPUs and workers of each. Ray fills one GPU before it starts on the next."""
    left, each = [], shares_in(1, share) if share else 0
    for gpus, workers in nodes:
        left += [1 - share * min(each, max(0, workers - gpu * each)) for gpu in range(gpus)]
    if relays > (room := sum(shares_in(part, demand.relay_num_gpus) for part in left)):
        parts = ", ".join(f"{n} with {part:.4g} left" for part, n in Counter(left).items())
        raise SettingError(
            f"relay_num_gpus={demand.relay_num_gpus:g} for each of {relays} relay actors does not "
            f"fit. Beside workers of leaf_num_gpus={share:g}, Ray's GPUs ({parts or 'none'}) "
            f"hold {room} of them. Lower either setting; 0 keeps the relays on the CPU."
        )
