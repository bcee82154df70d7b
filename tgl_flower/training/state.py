"""What of a model is trained and averaged, and its place in the flat vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tgl_flower.errors import SettingError
from tgl_flower.vectors import Vector

_LARGEST_INTEGER = 1 << 20  # up to here, a mean in float32 rounds back to it


class State:
    """A model's trainable parameters and then its buffers, each tensor once however many names
    it has. Frozen parameters are no part of it: they never change, so they never travel."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.tensors = moving_tensors(model)
        buffers = {name: each for name, each in self.tensors.items() if not each.requires_grad}
        for name, buffer in buffers.items():
            limit = torch.inf if buffer.is_floating_point() else _LARGEST_INTEGER
            if not (buffer.double().abs() < limit).all():
                raise SettingError(
                    f"The model's buffer {name} holds a number that is too large to average. If "
                    "it never changes, register it with persistent=False."
                )
        self.sizes = [tensor.numel() for tensor in self.tensors.values()]
        self.size = sum(self.sizes)
        self.parameter_sizes = self.sizes[: len(self.tensors) - len(buffers)]
        self.num_parameters = sum(self.parameter_sizes)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The model's own values, by name. All travel as float32, and integers are rounded back."""
        return {name: tensor.detach().float().numpy() for name, tensor in self.tensors.items()}

    def vector(self) -> Vector:
        """The model's own values, flat."""
        return np.concatenate([array.ravel() for array in self.arrays().values()])

    def split(self, flat: Tensor) -> list[Tensor]:
        """The rows of `flat` as each tensor for every row, in the tensor's own dtype."""
        pairs = zip(flat.split(self.sizes, dim=1), self.tensors.values(), strict=True)
        return [_in_dtype_of(own, part.view(len(flat), *own.shape)) for part, own in pairs]

    def state_dict(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """The whole state dict of the model with these values: tied and frozen names too."""
        values = {id(t): _in_dtype_of(t, torch.tensor(arrays[n])) for n, t in self.tensors.items()}
        return {
            name: np.array(values.get(id(tensor), tensor).detach().numpy(), order="C")
            for name, tensor in self.model.state_dict(keep_vars=True).items()
            if isinstance(tensor, Tensor)
        }


def moving_tensors(model: nn.Module) -> dict[str, Tensor]:
    """The trainable parameters, and then the buffers that a state dict holds."""
    saved = model.state_dict(keep_vars=True)
    parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}
    return parameters | {name: each for name, each in model.named_buffers() if name in saved}


def _in_dtype_of(own: Tensor, values: Tensor) -> Tensor:
    return values.to(own.dtype) if own.is_floating_point() else values.round().to(own.dtype)
