"""The nodes of a Ray cluster, what fits on them, and where the relay actors go."""

import time
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tgl_flower.errors import SettingError

_GPU_UNITS = 10_000  # Ray counts a GPU in this many parts
_PLACING_SECONDS = 4

# The ids of the nodes that this thread's relays keep to, while several runs share a cluster.
home_nodes: ContextVar[Collection[str | None]] = ContextVar("home_nodes", default=())


@dataclass(frozen=True)
class RayNode:
    """A live node, and all that it offers, whether or not it is free."""

    id: str | None  # None for resources that may be on any node
    address: str
    cpus: int
    gpus: int = 0
    memory: int = 0  # bytes, with its object store


def ray_nodes() -> list[RayNode]:
    """The live nodes, always in the same order."""
    nodes = []
    for node in ray.nodes():
        if node["Alive"]:
            names = "CPU", "GPU", "memory", "object_store_memory"
            cpus, gpus, heap, store = (int(node["Resources"].get(name, 0)) for name in names)
            address = node["NodeManagerAddress"]
            nodes.append(RayNode(node["NodeID"], address, cpus, gpus, heap + store))
    return sorted(nodes, key=lambda node: (node.address, node.id))


def on_node(node_id: str | None, soft: bool = False) -> Any:
    """The scheduling strategy for a node. If it is `soft`, any other will do once that is gone."""
    return NodeAffinitySchedulingStrategy(node_id, soft) if node_id else "SPREAD"


def shares_in(room: float, share: float) -> int:
    """How many shares fit in this much of one GPU. No share can span two."""
    return round(room * _GPU_UNITS) // max(1, round(share * _GPU_UNITS))


def default_actors() -> int:
    """How many actors the relays share unless told: one for each Ray node, and at least two."""
    return max(2, len(_relay_nodes()))


def relay_options(num_actors: int, num_gpus: float) -> list[dict[str, Any]]:
    """Each relay actor's options for Ray. Refuses actors that could never be placed."""
    places = [node.id for node in _relay_nodes()]
    if num_gpus:
        _require_free_gpus(num_actors, num_gpus)
        places = [None]  # only Ray knows which GPUs have room
    # The leaves' workers take every CPU, so an actor that asked for one would never start.
    # One that claims nothing at all is put on a random node, whatever it prefers. Hence the byte.
    claims = {"num_cpus": 0, "num_gpus": num_gpus, "memory": 1}
    return [
        {**claims, "scheduling_strategy": on_node(place, soft=True)}
        for place in islice(cycle(places), num_actors)
    ]


def _relay_nodes() -> list[RayNode]:
    nodes = ray_nodes()
    # By Ray's convention, a head node that offers no CPUs is to be left alone.
    working = [node for node in nodes if node.cpus] or nodes
    home = [node for node in working if node.id in home_nodes.get()]
    if len(home) == 1 and len(working) > 1:  # or losing that node would lose every relay
        home.append(working[working.index(home[0]) - 1])
    return home or working


def _require_free_gpus(num_actors: int, num_gpus: float) -> None:
    gpus = sum(node.gpus for node in ray_nodes())
    if gpus:
        time.sleep(2)  # Flower's clients claim their share just after Ray starts, and must get it
    free, each = ray.available_resources().get("GPU", 0.0), shares_in(1, num_gpus)
    if num_actors * num_gpus > free + 1e-9:
        problem = f"needs {num_actors * num_gpus:g} GPUs, and Ray has {free:g} free"
    elif num_actors > gpus * each:
        problem = f"does not fit: a GPU holds {each} of them, so Ray's {gpus} hold {gpus * each}"
    elif not can_place([{"GPU": num_gpus}] * num_actors):
        problem = (
            f"does not fit: {free:g} GPUs are free, but in pieces, and each actor needs "
            f"{num_gpus:g} of a single one"
        )
    else:
        return
    raise SettingError(
        f"relay_num_gpus={num_gpus} for each of {num_actors} relay actors {problem}. Lower it "
        "(0 keeps the relays on the CPU), or give the clients a smaller share."
    )


def can_place(bundles: list[dict[str, float]], nodes: Sequence[str | None] = ()) -> bool:
    """Ray does not tell what is free on each GPU, so reserve the shares and give them back."""
    labels = [{"ray.io/node-id": node} if node else {} for node in nodes]
    group = ray.util.placement_group(bundles, "SPREAD", bundle_label_selector=labels or None)
    try:
        return bool(group.wait(_PLACING_SECONDS))
    finally:
        ray.util.remove_placement_group(group)
