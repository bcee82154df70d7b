"""`engine=ray`: workers on their seats, each sent its own part of a job."""

from collections.abc import Sequence
from dataclasses import replace

from flwr.serverapp import Grid

from tgl_flower.app.client import app
from tgl_flower.app.memory import require_cluster_room
from tgl_flower.app.parcels import Parcel
from tgl_flower.app.protocol_settings import RelaySettings
from tgl_flower.app.ray_grid import RayGrid
from tgl_flower.app.seats import Demand, Seat, free_nodes, require_gpus_for, seat_jobs
from tgl_flower.app.settings import Settings
from tgl_flower.strategy.hosting import Hosting
from tgl_flower.strategy.placement import home_nodes, ray_nodes


class Lane:
    """Workers that run one job after another."""

    def __init__(self, seats: Sequence[Seat], num_lanes: int) -> None:
        self.grid = RayGrid(app, len(seats), seats=seats)
        self._threads = int(seats[0].cpus)
        self._num_lanes = num_lanes

    def __call__(self, settings: Settings) -> Grid:
        """The workers, with this job's data on them."""
        seats = self.grid.seats
        if settings.ray_address or self._num_lanes > 1:
            require_cluster_room(settings, [n.memory for n in ray_nodes()], self._num_lanes)
        # With a relay actor on every node for each of many jobs, most of a cluster would be relays.
        home_nodes.set([seat.node for seat in seats] if self._num_lanes > 1 else ())
        pack = Parcel.packer(settings, len(seats), self._threads)
        self.grid.set_up(lambda node: pack(node).unpack)
        return self.grid


class RayEngine:
    """Keeps its workers for as long as jobs ask for the same ones."""

    def __init__(self) -> None:
        self._lanes: list[Lane] = []
        self._asked: tuple[Demand, int] | None = None

    def lanes(self, jobs: Sequence[Settings]) -> list[Lane]:
        """Workers for as many of these jobs as can run at one time."""
        asked = _demand(jobs), len(jobs)
        if asked != self._asked:
            self.close()
            seats = seat_jobs(asked[0], free_nodes(), len(jobs))
            require_gpus_for([seat for its in seats for seat in its])
            self._lanes, self._asked = [Lane(its, len(seats)) for its in seats], asked
        return self._lanes

    def close(self) -> None:
        """End the workers."""
        self._asked = None
        while self._lanes:
            self._lanes.pop().grid.close()


def _demand(jobs: Sequence[Settings]) -> Demand:
    """Of jobs that differ at most in their leaves, and in whether they have relays on GPUs."""
    # Beyond a leaf for each CPU their number changes nothing, and so restarts no worker.
    leaves = min(max(job.num_leaves for job in jobs), sum(node.cpus for node in ray_nodes()))
    job = jobs[0]
    demand = Demand(leaves, job.device, job.num_workers, job.leaf_num_gpus, job.parallel_jobs)
    for relays in (job.protocol for job in jobs):
        if isinstance(relays, RelaySettings) and (share := relays.relay_num_gpus):
            Hosting(relays.relay_actors, share)  # refuses values that are out of range
            return replace(demand, relay_actors=relays.relay_actors, relay_num_gpus=share)
    return demand
