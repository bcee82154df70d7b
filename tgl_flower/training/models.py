"""The built-in models."""

from collections.abc import Callable, Sequence
from math import prod

import torch
from torch import nn

from tgl_flower.errors import SettingError, require_choice
from tgl_flower.randomness import Purpose, stream


def mlp(shape: Sequence[int], num_classes: int) -> nn.Sequential:
    """One hidden layer of 64."""
    return nn.Sequential(
        nn.Flatten(), nn.Linear(prod(shape), 64), nn.ReLU(), nn.Linear(64, num_classes)
    )


def lenet(shape: Sequence[int], num_classes: int) -> nn.Sequential:
    """LeNet-5 (LeCun et al., 1998), with ReLU and max-pooling."""
    channels, *sides = shape
    if min(sides) < 12:
        raise SettingError(
            f"model=lenet needs images of at least 12x12 pixels, and these are "
            f"{sides[0]}x{sides[1]}. Use model=mlp."
        )
    return nn.Sequential(
        nn.Conv2d(channels, 6, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * prod((side // 2 - 4) // 2 for side in sides), 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, num_classes),
    )


MODELS: dict[str, Callable[[Sequence[int], int], nn.Sequential]] = {"mlp": mlp, "lenet": lenet}


def start_model(name: str, shape: Sequence[int], num_classes: int, seed: int) -> nn.Sequential:
    """The model that every leaf starts from, for inputs of (channels, height, width)."""
    require_choice("model", name, MODELS)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream(seed, Purpose.START_MODEL).integers(2**63)))
        return MODELS[name](shape, num_classes)
