"""Many leaves' models as the rows of one flat buffer, run as one network."""

import threading
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from tgl_flower.relays.vectors import Vector
from tgl_flower.training.layers import STACKED, in_running_order

# The floats of parameters and widest activations that one stack may hold: on a CPU about what
# stays in the cache, on a GPU enough to fill the chip.
_FLOATS = {"cpu": 1 << 20, "cuda": 1 << 27}


class Stack:
    """Runs any number of models that have the architecture of `model`."""

    def __init__(self, model: nn.Sequential, shape: Sequence[int], device: torch.device) -> None:
        self.device = device
        self._layers = [(layer, len([*layer.parameters()])) for layer in in_running_order(model)]
        self._shapes = [parameter.shape for parameter in model.parameters()]
        self._sizes = [shape.numel() for shape in self._shapes]
        self._per_thread = threading.local()
        with torch.no_grad():
            x = torch.zeros(1, *shape)
            self._widest = max(x.numel(), *((x := layer(x)).numel() for layer in model))

    def models_at_once(self, batch_size: int) -> int:
        """How many models to stack for batches of this size."""
        return max(1, _FLOATS[self.device.type] // (sum(self._sizes) + batch_size * self._widest))

    def rows_at_once(self, num_models: int) -> int:
        """How large a batch to give this many models."""
        return max(1, _FLOATS[self.device.type] // (num_models * self._widest))

    def load(self, models: Sequence[Vector]) -> tuple[Tensor, list[Tensor]]:
        """Copy models into this thread's buffer. Return it, and each parameter's view of it."""
        if len(getattr(self._per_thread, "buffer", ())) < len(models):
            self._per_thread.buffer = np.empty((len(models), sum(self._sizes)), np.float32)
        staged = np.stack(models, out=self._per_thread.buffer[: len(models)])
        flat = torch.from_numpy(staged).to(self.device)
        columns = zip(flat.split(self._sizes, dim=1), self._shapes, strict=True)
        return flat, [part.view(len(models), *shape).detach() for part, shape in columns]

    def forward(self, parameters: Sequence[Tensor], x: Tensor) -> Tensor:
        """Each model's outputs for its own batch: (models, batch, ...) in and out."""
        unused = iter(parameters)
        for layer, count in self._layers:
            x = STACKED[type(layer)](layer, x, *islice(unused, count))
        return x
