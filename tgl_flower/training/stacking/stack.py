"""Many leaves' models run as one network, by putting `Stacked` values in place of their state."""

import threading
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from tgl_flower.training.path import Group, Path, Streams
from tgl_flower.training.stacking import layers
from tgl_flower.training.stacking.dropout import Masks
from tgl_flower.training.stacking.stacked import Stacked
from tgl_flower.training.stacking.weight import Weight
from tgl_flower.training.state import State
from tgl_flower.vectors import Vector

layers.register()


class Stack(Path):
    """Stacks up to `floats` of state and activations."""

    def __init__(self, state: State, device: torch.device, activations: int, floats: int) -> None:
        super().__init__(state, device, activations)
        self.floats = floats
        self._per_thread = threading.local()

    def models_at_once(self, batch_size: int) -> int:
        return max(1, self.floats // (self.state.size + batch_size * self.activations))

    def load(self, models: Sequence[Vector], rngs: Streams | None, dense: bool = True) -> Loaded:
        if not hasattr(self._per_thread, "module"):
            self._per_thread.module, self._per_thread.places = self._hollow_copy()
        flat = self.as_rows(models)
        module, places = self._per_thread.module, self._per_thread.places
        if module.training != (rngs is not None):
            module.train(rngs is not None)
        masks = Masks(rngs) if rngs else None
        parts = self.state.split(flat)
        for place, part, own in zip(places, parts, self.state.tensors.values(), strict=True):
            # Without `.data`, views would share one count of edits, and autograd would take a
            # running mean's update for a change to the weights.
            values = part.contiguous().data.requires_grad_(own.requires_grad and module.training)
            place.load(values, masks, dense or not values.requires_grad)
        return Loaded(module, places, flat, masks, self.bf16)

    def _hollow_copy(self) -> tuple[nn.Module, list[Weight]]:
        """A module whose state is empty places. Frozen tensors are shared with the original."""
        model = self.state.model
        places = {id(own): Weight() for own in self.state.tensors.values()}
        fixed = {id(own): own.detach().to(self.device) for own in model.parameters()}
        fixed |= {id(own): own.to(self.device, copy=True) for own in model.buffers()}
        return deepcopy(model, fixed | places), list(places.values())


class Loaded(Group):
    """The models in one thread's stack."""

    def __init__(
        self,
        module: nn.Module,
        places: list[Weight],
        flat: Tensor,
        masks: Masks | None,
        bf16: bool,
    ) -> None:
        self.bf16 = bf16
        self.parameters = [place.stored for place in places if place.stored.requires_grad]
        self.masks = masks
        self.module = module
        self._places = places
        self._flat = flat

    def __len__(self) -> int:
        return len(self._flat)

    def _outputs(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.module(Stacked(inputs, self.masks)).tensor
        return outputs

    def descend(self, lr: float) -> None:
        super().descend(lr)
        with torch.no_grad():
            for place in self._places:
                while place.steps:
                    place.steps.pop()(lr)

    def unload(self) -> Tensor:
        parts = [place.tensor.detach().view(len(self._flat), -1) for place in self._places]
        slots = self._flat.split([part.shape[1] for part in parts], dim=1)
        for slot, part in zip(slots, parts, strict=True):
            if slot.data_ptr() != part.data_ptr():  # a single model trained in place
                slot.copy_(part)
        for place in self._places:
            place.load(torch.empty(0), None, dense=True)  # or the thread would keep this memory
        return self._flat
