"""Engines: where the built-in ClientApp's nodes run."""

import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from flwr.serverapp import Grid

from tgl_flower.app.client import app
from tgl_flower.app.cluster import connected, require_package_everywhere
from tgl_flower.app.grids import LocalGrid
from tgl_flower.app.memory import require_cluster_room
from tgl_flower.app.protocol_settings import RelaySettings
from tgl_flower.app.settings import RAY_ONLY, Settings
from tgl_flower.errors import (
    SettingError,
)
from tgl_flower.strategy.flower_private import is_simulation
from tgl_flower.strategy.hosting import wait_for_engine
from tgl_flower.training.hardware import find_device

if typing.TYPE_CHECKING:
    from tgl_flower.app.ray_engine import RayEngine

GridFor = Callable[[Settings], Grid]


class Engine(typing.Protocol):
    """What runs the jobs of a front door."""

    def grid_for(self, settings: Settings) -> Grid:
        """The nodes that a job runs on."""

    def lanes(self, jobs: Iterable[Settings]) -> Sequence[GridFor]:
        """A `grid_for` for each of these jobs that can run at one time, in a thread of its own."""

    def interrupt(self) -> None:
        """Make the jobs that other threads are running raise KeyboardInterrupt."""


@dataclass(frozen=True)
class FlowerEngine:
    """The nodes of `flwr run`, which serve one job after another."""

    grid: Grid

    def grid_for(self, settings: Settings) -> Grid:
        """The nodes that a job runs on."""
        if is_simulation(self.grid):
            wait_for_engine(self.grid)
            from tgl_flower.app.flower_pool import require_placeable
            from tgl_flower.app.flower_private import ActorPool
            from tgl_flower.strategy.placement import ray_nodes

            require_placeable(ray_nodes(), *ActorPool().claims)
            if settings.ray_address:
                require_package_everywhere()
                require_cluster_room(settings, [node.memory for node in ray_nodes()])
        return self.grid

    def lanes(self, jobs: Iterable[Settings]) -> Sequence[GridFor]:
        """Only one: the jobs take turns on the nodes."""
        return [self.grid_for]

    def interrupt(self) -> None:
        """With one lane, no other thread runs a job."""


class Engines(ExitStack):
    """Those of `tgl run`. Ray and its workers start when first needed, and serve later jobs."""

    def __init__(self) -> None:
        super().__init__()
        self._ray: RayEngine | None = None
        self._address: str | None = None

    def grid_for(self, settings: Settings) -> Grid:
        """The nodes that a job runs on."""
        if settings.engine == "ray":
            return self._on_ray(settings).lanes([settings])[0](settings)
        find_device(settings.device)
        return LocalGrid(app, num_nodes=1)

    def lanes(self, jobs: Iterable[Settings]) -> Sequence[GridFor]:
        """As many as fit on Ray. Jobs that differ in what they ask of it take turns."""
        others = iter(jobs)
        if (first := next(others, None)) is None or first.engine != "ray":
            return [self.grid_for]
        every = [first, *others]
        names = "engine", "device", "timeout", *RAY_ONLY
        asked = {tuple(getattr(job, name) for name in names) for job in every}
        if len(asked) > 1 or len({*filter(None, map(_relays_on_gpus, every))}) > 1:
            return [self.grid_for]
        engine = self._on_ray(first)
        try:
            return engine.lanes(every)
        except SettingError:  # then each job that cannot be placed says so in its own turn
            return [self.grid_for]

    def interrupt(self) -> None:
        """Make the jobs that other threads are running raise KeyboardInterrupt."""
        if self._ray is not None:
            self._ray.close()

    def _on_ray(self, settings: Settings) -> RayEngine:
        if self._ray is None:
            self.enter_context(connected(settings.ray_address))
            from tgl_flower.app.ray_engine import RayEngine

            self._ray, self._address = RayEngine(), settings.ray_address
            self.callback(self._ray.close)
        if settings.ray_address != self._address:
            raise SettingError(
                f"ray_address={settings.ray_address} differs from an earlier job's "
                f"{self._address}. A sweep uses one Ray: run one for each address."
            )
        return self._ray


def _relays_on_gpus(settings: Settings) -> tuple[int | None, float] | None:
    protocol = settings.protocol
    if not isinstance(protocol, RelaySettings) or not protocol.relay_num_gpus:
        return None
    return protocol.relay_actors, protocol.relay_num_gpus
