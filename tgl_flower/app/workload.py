"""What a node must know to train and evaluate leaves, and the trainer that it builds from it."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from torch import nn

from tgl_flower.app.settings import Settings, Task
from tgl_flower.data.dataset import load_dataset
from tgl_flower.data.partitions import partition
from tgl_flower.training.examples import Examples
from tgl_flower.training.hardware import find_device
from tgl_flower.training.models import start_model
from tgl_flower.training.sgd import LocalSGD
from tgl_flower.training.stack import Stack


@dataclass(frozen=True)
class Workload:
    """The leaves' data and local training. No protocol changes it."""

    start: nn.Module
    sgd: LocalSGD
    test: Examples
    num_classes: int

    @staticmethod
    def describe(settings: Settings, device: str | None = None) -> str:
        """The text from which any process builds the same workload."""
        spec = [vars(settings.task), settings.num_leaves, settings.seed, device or settings.device]
        return json.dumps(spec)

    @classmethod
    @lru_cache(maxsize=2)
    def build(cls, description: str) -> Self:
        """Load the workload, once in each process: Flower moves nodes between its workers."""
        task_fields, num_leaves, seed, device_name = json.loads(description)
        task, device = Task(**task_fields), find_device(device_name)
        data = load_dataset(task.data, task.label)
        shards = partition(task.partition, data.train.labels.numpy(), num_leaves, task.alpha, seed)
        model = start_model(task.model, data.shape, data.num_classes, seed)
        stack, train = Stack(model, data.shape, device), data.train.to(device)
        sgd = LocalSGD(stack, train, shards, task.lr, task.local_steps, task.batch_size, seed)
        return cls(model, sgd, data.test.to(device), data.num_classes)
