"""What a Ray worker is sent, so that it needs neither the data's files nor the user's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
import torch
from torch import Tensor

from tgl_flower.app.own_modules import OwnModules
from tgl_flower.app.settings import Settings
from tgl_flower.app.workload import Workload, trial_rows, workload_here
from tgl_flower.data.cohort import cohort_of, cut_to
from tgl_flower.data.dataset import Dataset
from tgl_flower.imports import is_import_path
from tgl_flower.training.examples import Examples


@dataclass(frozen=True)
class Parcel:
    """One worker's part of a job."""

    description: str
    data: Dataset  # the training rows of its own cohort alone
    trial: Examples
    shared: Any  # the test set, validation set and weights, which Ray stores once for all
    modules: OwnModules | None
    threads: int

    @classmethod
    def packer(cls, settings: Settings, num_nodes: int, threads: int) -> Callable[[int], Parcel]:
        """A way to cut any node's, now or after a restart, from the job as it is now."""
        whole, task = workload_here(settings), settings.task
        modules = OwnModules(Path.cwd()) if is_import_path(task.model) or task.loss else None
        state = whole.state.model.state_dict()
        weights = {name: value for name, value in state.items() if isinstance(value, Tensor)}
        description, trial = Workload.describe(settings), trial_rows(whole.data.train)
        shared = ray.put((whole.data.test, whole.data.validation, weights))

        def pack(node: int) -> Parcel:
            data = cut_to(whole.data, cohort_of(node, num_nodes, settings.num_leaves))
            own = replace(data, test=trial, validation=None)
            return cls(description, own, trial, shared, modules, threads)

        return pack

    def unpack(self) -> None:
        """Make it what `Workload.build` gives in this process."""
        # A worker that moves to another node claims no cores, and must still round as before.
        torch.set_num_threads(self.threads)
        if self.modules:
            self.modules.install()
        test, validation, weights = ray.get(self.shared)
        data = replace(self.data, test=test, validation=validation)
        Workload.receive(self.description, data, self.trial, weights)
