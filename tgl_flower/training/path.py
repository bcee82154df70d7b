"""What training and evaluation need of a way to run leaves' models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from tgl_flower.relays.memory import Memory
from tgl_flower.training.state import State
from tgl_flower.vectors import Vector

# Makes each leaf's generator for dropout. Few models need one, and making it takes time.
Streams = Callable[[], Sequence[Generator]]

# The floats of state and activations to have in hand at once: on a CPU about what stays in the
# cache, on a GPU enough to fill the chip.
FLOATS = {"cpu": 1 << 22, "cuda": 1 << 29}


class Group(ABC):
    """Some leaves' models, loaded. Inputs, outputs and results have the leaves first."""

    module: nn.Module
    parameters: list[Tensor]
    bf16: bool

    def __len__(self) -> int:
        return 1

    def forward(self, inputs: Tensor) -> Tensor:
        """Each model's outputs for its own batch."""
        if not self.bf16:
            return self._outputs(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return self._outputs(inputs).float()

    @abstractmethod
    def _outputs(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def unload(self) -> Tensor:
        """The models as they are now, as the rows of a new matrix."""

    def descend(self, lr: float) -> None:
        """A step of plain SGD, after a backward pass."""
        with torch.no_grad():
            for parameter in self.parameters:
                if parameter.grad is not None:
                    parameter.sub_(parameter.grad, alpha=lr)
                    parameter.grad = None


class Path(ABC):
    """Runs any number of models that have the architecture of `state.model`."""

    bf16 = False  # whether products are taken in bfloat16, as under `torch.autocast`
    concurrent = True  # whether threads may each train a group at the same time
    trims = False  # whether a batch of texts may lose its padding, and be cut into parts

    def __init__(self, state: State, device: torch.device, activations: int) -> None:
        self.state = state
        self.device = device
        self.activations = activations  # the floats that the layers put out for one input

    def models_at_once(self, batch_size: int) -> int:
        """How many models to load as a group, for batches of this size."""
        return 1

    def rows_at_once(self, num_models: int) -> int:
        """How large a batch to evaluate this many models on. Large weights want many rows."""
        return (
            max(FLOATS[self.device.type] // num_models, 4 * self.state.size) // self.activations + 1
        )

    def as_rows(self, models: Sequence[Vector]) -> Tensor:
        """The models as a new matrix on the device. One that repeats goes there only once."""
        if self.device.type == "cpu" and isinstance(models[0], np.ndarray):
            return torch.from_numpy(np.stack(models))
        memory, distinct = Memory(str(self.device)), {id(model): model for model in models}
        here = {key: memory.load(model) for key, model in distinct.items()}
        return torch.stack([here[id(model)] for model in models])

    def as_vectors(self, rows: Tensor) -> Sequence[Vector]:
        """The other way. On a GPU they stay tensors, to be summed there."""
        return list(rows.numpy() if rows.is_cpu else rows)

    @abstractmethod
    def load(self, models: Sequence[Vector], rngs: Streams | None, dense: bool = True) -> Group:
        """Copy models in, to train with `rngs` or else to evaluate.

        With `dense=False` the only step will be `descend`, so gradients need not be built.
        """
