"""Models as flat vectors, and the operations on them that NumPy and PyTorch share."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

# A 1-D NumPy array, or a PyTorch tensor in a process that has it on a GPU. A vector that has
# been handed on is never written to again, so it can be shared instead of copied.
Vector = Any

_BLOCK = 1 << 16


def library_of(vector: Vector) -> ModuleType:
    """NumPy or PyTorch. A process that has a tensor has already paid for the import."""
    return np if isinstance(vector, np.ndarray) else sys.modules["torch"]


def is_finite(vector: Vector) -> bool:
    """Whether it holds no NaN and no infinity."""
    return bool(library_of(vector).isfinite(vector).all())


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
