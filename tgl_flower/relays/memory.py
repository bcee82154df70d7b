"""Moving a model between NumPy, a GPU and its compressed form."""

import numpy as np

from tgl_flower.errors import SettingError
from tgl_flower.relays.wire import Compressed
from tgl_flower.vectors import Vector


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
