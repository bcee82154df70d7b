"""Where a run's relays live, on Ray or in this process, and how a leaf finds them."""

import sys
import time
from dataclasses import dataclass
from functools import lru_cache
from uuid import uuid4
from weakref import WeakValueDictionary

from flwr.serverapp import Grid

from tgl_flower.errors import RunError, require_count, require_fraction, require_number
from tgl_flower.relays.host import LocalNetwork
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Rule
from tgl_flower.strategy.flower_private import is_simulation

MAX_ACTORS = 1024
_RAY_START_SECONDS = 180

_in_process: WeakValueDictionary[str, LocalNetwork] = WeakValueDictionary()


@dataclass(frozen=True)
class Address:
    """The name of one run's relays. No actors means that they are in the ServerApp's process."""

    name: str
    num_actors: int
    timeout: float = 0.0  # after which an actor counts as hung

    def connect(self) -> Network | None:
        """The relays, if this process can reach them."""
        if not self.num_actors:
            return _in_process.get(self.name)
        return _find_actors(self) if _ray_is_up() else None


@dataclass(frozen=True)
class Hosting:
    """How many actors the relays share (0 is in process), and the GPU fraction of each."""

    relay_actors: int | None = None
    relay_num_gpus: float = 0.0
    relay_timeout: float = 30.0

    def __post_init__(self) -> None:
        if self.relay_actors is not None:
            require_count("relay_actors", self.relay_actors, 0, MAX_ACTORS)
        require_fraction("relay_num_gpus", self.relay_num_gpus)
        require_number("relay_timeout", self.relay_timeout)

    def start(self, rule: Rule | None) -> tuple[Network, Address]:
        """Start one run's relay hosts: on Ray if it is up, and in this process otherwise."""
        name = f"tgl-{uuid4().hex}"
        if self.relay_actors == 0 or not _ray_is_up():
            local = LocalNetwork(device="cuda" if self.relay_num_gpus else None, rule=rule)
            _in_process[name] = local
            return local, Address(name, 0)
        from tgl_flower.strategy.actors import RayNetwork
        from tgl_flower.strategy.placement import default_actors

        actors = RayNetwork(name, self.relay_actors or default_actors(), self.relay_timeout)
        actors.start(self.relay_num_gpus, rule)
        return actors, Address(name, actors.num_hosts, self.relay_timeout)


def wait_for_engine(grid: Grid) -> None:
    """Flower starts the ServerApp before its Ray, and touching Ray in between crashes it."""
    deadline = time.monotonic() + _RAY_START_SECONDS
    while is_simulation(grid) and not _ray_is_up():
        if time.monotonic() > deadline:
            raise RunError(
                f"Flower's simulation engine did not start Ray within {_RAY_START_SECONDS} s. "
                "Its own error is earlier in this log."
            )
        time.sleep(0.05)


def _ray_is_up() -> bool:
    # Not an import: another thread may be half-way through one, and Ray may not be wanted.
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


@lru_cache(maxsize=2)
def _find_actors(address: Address) -> Network | None:
    from tgl_flower.strategy.actors import RayNetwork

    network = RayNetwork(address.name, address.num_actors, address.timeout)
    try:
        network.actor(0)
    except ValueError:
        return None
    return network
