"""The plain path: one leaf at a time on an ordinary module. It takes any model."""

import threading
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from tgl_flower.training.generators import seed_globals
from tgl_flower.training.path import Group, Path, Streams
from tgl_flower.training.state import State, moving_tensors
from tgl_flower.training.torch_private import gradient_hooks
from tgl_flower.vectors import Vector


class Loop(Path):
    """Each thread has a copy of the module.

    A model that draws from a global generator is not `concurrent`: its leaves take turns, and each
    seeds those generators for itself.
    """

    def __init__(
        self, state: State, device: torch.device, activations: int, concurrent: bool
    ) -> None:
        super().__init__(state, device, activations)
        self.concurrent = concurrent
        self._per_thread = threading.local()

    def load(self, models: Sequence[Vector], rngs: Streams | None, dense: bool = True) -> Group:
        if not hasattr(self._per_thread, "module"):
            self._per_thread.module = self._copy()
        if not self.concurrent:
            seed_globals(int(rngs()[0].integers(2**63)) if rngs else 0)
        self._per_thread.module.train(rngs is not None)
        values = self.state.split(self.as_rows(models))
        return _One(self._per_thread.module, values, self.bf16)

    def _copy(self) -> nn.Module:
        module = deepcopy(self.state.model).to(self.device)
        for own, copy in zip(self.state.model.parameters(), module.parameters(), strict=True):
            for hook in gradient_hooks(own):
                copy.register_hook(hook)
        return module


class _One(Group):
    def __init__(self, module: nn.Module, values: list[Tensor], bf16: bool) -> None:
        self.bf16 = bf16
        self.module, tensors = module, moving_tensors(module).values()
        self.parameters = [tensor for tensor in tensors if tensor.requires_grad]
        with torch.no_grad():
            for tensor, [value] in zip(tensors, values, strict=True):
                tensor.copy_(value).grad = None

    def _outputs(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.module(inputs[0].contiguous())
        return outputs[None]

    def unload(self) -> Tensor:
        tensors = moving_tensors(self.module).values()  # `forward` may have replaced a buffer
        return torch.cat([tensor.detach().flatten().float() for tensor in tensors])[None]
