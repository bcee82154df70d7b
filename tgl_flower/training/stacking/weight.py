"""A stacked parameter that can take plain SGD steps without a gradient of its own size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tgl_flower.training.stacking.dropout import Masks
from tgl_flower.training.stacking.products import add_product, product
from tgl_flower.training.stacking.stacked import Stacked

_PAST_THE_CACHE = 1 << 20


class Weight(Stacked):
    """The value is `stored + errors.mT @ inputs`, for the errors and inputs that are `owed`.

    A few steps of a large linear layer have a low rank. Owing them until the end saves rewriting
    the whole matrix after each, which would cost more than the step's arithmetic.
    """

    def __init__(self) -> None:
        self.load(torch.empty(0), None, dense=True)

    def load(self, values: Tensor, masks: Masks | None, dense: bool) -> None:
        """Hold other leaves' values. Unless `dense`, rules may leave `steps` for no gradient."""
        self.stored, self.leaves, self.masks = values, len(values), masks
        self.steps: list[Callable[[float], Any]] | None = None if dense else []  # given the rate
        self.owed: tuple[Tensor, Tensor] | None = None
        self._may_owe = values.numel() >= _PAST_THE_CACHE * self.leaves
        self._cast: Tensor | None = None

    @property
    def tensor(self) -> Tensor:  # type: ignore[override]
        self._may_owe, self._cast = False, None  # something other than a linear layer reads it
        self._settle()
        return self.stored

    @property
    def shape(self) -> torch.Size:
        return self.stored.shape[1:]

    def stored_as(self, dtype: torch.dtype) -> Tensor:
        """`stored` without its gradient. A copy in another dtype lasts while steps are owed."""
        if self._cast is None or self._cast.dtype != dtype:
            self._cast = self.stored.detach().to(dtype)
        cast = self._cast
        if not self._may_owe or (self.steps is None and self.stored.requires_grad):
            self._cast = None
        return cast

    def linear_step(self, errors: Tensor, inputs: Tensor, lr: float) -> None:
        """Subtract `lr * errors.mT @ inputs`."""
        if not self._may_owe:
            add_product(self.stored, errors.mT, inputs.mT, -lr)
            return
        old = self.owed or (errors[:, :0], inputs[:, :0])
        self.owed = torch.cat([old[0], errors * -lr], dim=1), torch.cat([old[1], inputs], dim=1)
        # Past this rank, what is owed adds an eighth to each product with the matrix.
        if 8 * self.owed[0].shape[1] * sum(self.shape) > self.numel():
            self._settle()

    @torch.no_grad()
    def _settle(self) -> None:
        if self.owed is not None:
            add_product(self.stored, self.owed[0].mT, self.owed[1].mT, 1.0)
            self.owed = self._cast = None


def through(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`x @ first.mT @ second`: what is owed, applied without being built."""
    return product(product(x, first), second.mT)
