"""Where on Ray the relay actors go."""

import time
from typing import Any

import ray

from tgl_flower.errors import SettingError


def default_actors() -> int:
    """How many actors the relays share unless told: one for each Ray node, and at least two."""
    return max(2, sum(node["Alive"] for node in ray.nodes()))


def relay_options(num_actors: int, num_gpus: float) -> list[dict[str, Any]]:
    """Each relay actor's options for Ray. Refuses actors that could never be placed."""
    if num_gpus:
        _require_free_gpus(num_actors, num_gpus)
    # Flower's clients take every CPU, so an actor that asked for one would never start.
    return [{"num_cpus": 0, "num_gpus": num_gpus}] * num_actors


def _require_free_gpus(num_actors: int, num_gpus: float) -> None:
    if ray.cluster_resources().get("GPU", 0):
        time.sleep(2)  # the clients claim their share just after Ray starts, and must get it
    free = ray.available_resources().get("GPU", 0.0)
    if num_actors * num_gpus > free + 1e-9:
        raise SettingError(
            f"relay_num_gpus={num_gpus} for each of {num_actors} relay actors needs "
            f"{num_actors * num_gpus:g} GPUs, and Ray has {free:g} free. Lower it (0 keeps the "
            "relays on the CPU), or give the clients a smaller share."
        )
