"""The settings of a leaf's model and of its local training."""

from collections.abc import Callable
from dataclasses import dataclass
from math import cos, pi

from tgl_flower.declaration import setting
from tgl_flower.errors import SettingError, require_choice, require_count, require_number

# The share of the learning rate that is left when a share of the run has passed.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda passed: 1.0,
    "linear": lambda passed: 1 - passed,
    "cosine": lambda passed: (1 + cos(pi * passed)) / 2,
}


@dataclass
class Training:
    """What a leaf does with its data in a round. Optimiser state starts afresh each round."""

    model: str = setting("mlp", "a built-in model, auto, or the import path of a module's factory")
    norm: str = setting("batch", "batch or group, the normalisation in resnet20")
    weights: str | None = setting(None, "a safetensors file of weights to start from")
    lr: float | None = setting(0.1, "the learning rate; null chooses it for the model")
    local_steps: int = setting(3, "steps in a round")
    batch_size: int = setting(32, "samples in a step")
    augment: bool = setting(False, "crop and flip images at random")
    optimiser: str = setting("sgd", "sgd or adamw")
    momentum: float = setting(0.0, "SGD's momentum")
    weight_decay: float = setting(0.0, "as in PyTorch's SGD and AdamW")
    clip_norm: float | None = setting(None, "the longest that a leaf's gradient may be")
    schedule: str = setting("constant", "of lr over the rounds: constant, linear or cosine")
    lr_decay: float = setting(1.0, "a further factor on lr after each round")
    loss: str | None = setting(None, "an import path; null is cross-entropy or squared error")

    def __post_init__(self) -> None:
        for name, value in (("lr", self.lr), ("clip_norm", self.clip_norm)):
            if value is not None:
                require_number(name, value, most=1e30)
        require_number("momentum", self.momentum, zero=True, below=1)
        require_number("weight_decay", self.weight_decay, zero=True)
        require_number("lr_decay", self.lr_decay, most=1)
        require_count("local_steps", self.local_steps, most=10_000)
        require_count("batch_size", self.batch_size, most=16_384)
        require_choice("norm", self.norm, ("batch", "group"))
        require_choice("optimiser", self.optimiser, ("sgd", "adamw"))
        require_choice("schedule", self.schedule, _SCHEDULES)
        if self.momentum and self.optimiser != "sgd":
            raise SettingError("momentum is for optimiser=sgd: AdamW has its own. Leave it out.")

    @property
    def is_plain(self) -> bool:
        """Whether a step is the gradient times the learning rate, and nothing else."""
        extras = self.momentum, self.weight_decay, self.clip_norm
        return self.optimiser == "sgd" and not any(extras)

    def lr_in(self, round_number: int, num_rounds: int) -> float:
        """The learning rate of a round, counted from 1."""
        assert self.lr is not None
        left = _SCHEDULES[self.schedule]((round_number - 1) / num_rounds)
        return self.lr * left * self.lr_decay ** (round_number - 1)
