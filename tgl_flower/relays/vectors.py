"""Models as flat vectors, and the operations on them that NumPy and PyTorch share."""

from typing import Any

import numpy as np

from tgl_flower.errors import SettingError
from tgl_flower.relays.wire import Compressed

# A 1-D NumPy array, or a PyTorch tensor in a process that has it on a GPU. A vector that has
# been handed on is never written to again, so it can be shared instead of copied.
Vector = Any

_BLOCK = 1 << 16


def add_scaled(total: Vector, model: Vector, scale: float) -> None:
    """total += scale * model."""
    if scale == 1:
        total += model
        return
    for block in blocks(total):
        part = total[block]
        part += model[block] * scale


def squared_norm(vector: Vector) -> float:
    """The sum of squares of a block."""
    with np.errstate(over="ignore", invalid="ignore"):  # infinity says it: the models diverged
        return float(vector @ vector)


def blocks(vector: Vector, size: int = _BLOCK) -> list[slice]:
    """On a CPU a block's temporaries stay in the cache. A GPU is faster in one piece."""
    step = size if isinstance(vector, np.ndarray) else len(vector)
    return [slice(start, start + step) for start in range(0, len(vector), step)]


class Memory:
    """Where a relay host keeps its vectors: in NumPy, or in PyTorch on `device`."""

    def __init__(self, device: str | None = None) -> None:
        self._device = device
        if device is not None:
            import torch  # costs a second and 250 MB, so only when asked for

            self._tensor = torch.tensor
            if device == "cuda" and not torch.cuda.is_available():
                raise SettingError(
                    "relay_num_gpus asks for a GPU, but PyTorch finds none where the relays run. "
                    "Set relay_num_gpus=0."
                )

    def load(self, vector: Vector) -> Vector:
        """A vector, brought here."""
        if self._device is None:
            return to_numpy(vector)
        if isinstance(vector, np.ndarray | Compressed):
            return self._tensor(to_numpy(vector), device=self._device)
        return vector.to(self._device)


def to_numpy(vector: Vector) -> Vector:
    """A vector, or a compressed one, as a NumPy array."""
    if isinstance(vector, Compressed):
        return vector.expanded()
    return vector if isinstance(vector, np.ndarray) else vector.cpu().numpy()


def to_travel(vector: Vector) -> Vector:
    """A vector in a form that another process can read."""
    return vector if isinstance(vector, Compressed) else to_numpy(vector)
