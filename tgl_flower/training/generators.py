"""The global random generators that a user's model might draw from. All threads share them."""

import random
from typing import Any

import numpy as np
import torch


def global_state(device: torch.device) -> Any:
    """A value that changes whenever one of them is drawn from."""
    on_gpu = torch.cuda.get_rng_state(device).tolist() if device.type == "cuda" else None
    _, key, place, *_ = np.random.get_state()  # noqa: NPY002
    return torch.get_rng_state().tolist(), on_gpu, list(key), place, random.getstate()


def seed_globals(seed: int) -> None:
    """Seed them all."""
    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)
