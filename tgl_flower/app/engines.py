"""Engines: where the built-in ClientApp's nodes run."""

import logging
import os
import typing
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from flwr.serverapp import Grid

from tgl_flower.app.client import app
from tgl_flower.app.grids import LocalGrid
from tgl_flower.app.quiet import quiet_environment
from tgl_flower.app.settings import Settings
from tgl_flower.app.signals import stop_like_ctrl_c
from tgl_flower.training.hardware import find_device

# Each worker costs a PyTorch import and its memory, so beyond this many they get more cores.
_MAX_WORKERS = 8


class Engine(typing.Protocol):
    """What runs the jobs of a front door."""

    def grid_for(self, settings: Settings) -> Grid:
        """The nodes that a job runs on."""


@dataclass(frozen=True)
class FlowerEngine:
    """The nodes of `flwr run`, which serve one job after another."""

    grid: Grid

    def grid_for(self, settings: Settings) -> Grid:
        """The nodes that a job runs on."""
        return self.grid


class Engines(ExitStack):
    """Makes each job's grid. Ray and its workers start when first needed, and serve later jobs."""

    def __init__(self) -> None:
        super().__init__()
        self._ray_grid: Grid | None = None

    def grid_for(self, settings: Settings) -> Grid:
        """The nodes that a job runs on."""
        find_device(settings.device)
        if settings.engine == "local":
            return LocalGrid(app, num_nodes=1)
        if self._ray_grid is None:
            self._ray_grid = self._start_ray(on_gpu=settings.device == "cuda")
        return self._ray_grid

    def _start_ray(self, on_gpu: bool) -> Grid:
        own_home = str(Path.home())
        self.enter_context(quiet_environment())
        import ray

        from tgl_flower.app.ray_grid import RayGrid

        self.callback(ray.shutdown)
        ray.init(address="local", include_dashboard=False, logging_level=logging.WARNING)
        stop_like_ctrl_c()  # Ray has just put its own handler in place
        os.environ["HOME"] = own_home  # only Ray's own processes needed the other one
        cores = max(1, int(ray.cluster_resources()["CPU"]))
        workers = 1 if on_gpu else min(cores, _MAX_WORKERS)
        return RayGrid(app, workers, num_cpus=cores // workers)
