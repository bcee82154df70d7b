"""Reading a gradient from a user's ClientApp: one that it gives, or the change that it trained."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from flwr.app import ArrayRecord, RecordDict
from numpy.typing import NDArray

from tgl_flower.errors import SettingError
from tgl_flower.strategy.layout import Layout, UnusableReply
from tgl_flower.strategy.replies import model_of
from tgl_flower.vectors import Vector


@dataclass(frozen=True)
class GradientReader:
    """Takes replies apart into a gradient, which is zero for buffers, and the buffers' values."""

    layout: Layout
    buffers: Collection[str]
    client_lr: float | None  # the learning rate that a trained model is taken to have stepped with

    def read(self, content: RecordDict, sent: Vector, own: bool) -> tuple[Vector, Vector]:
        """The gradient at `sent`, and after an `own` pass, that model with its new buffers."""
        records = content.array_records
        if "gradients" not in records:
            if self.client_lr is None:
                raise SettingError(
                    "The ClientApp replies with a trained model, and lr is a function, so the rate "
                    "that the app itself steps with is unknown. Give it as client_lr."
                )
            trained, _ = model_of(content, self.layout, weight_key=None)
            gradient = np.where(self._is_buffer, 0, (sent - trained) / self.client_lr)
            return gradient, np.where(self._is_buffer, trained, sent) if own else None
        gradient = np.where(
            self._is_buffer, 0, self._over(np.zeros_like(sent), records["gradients"])
        )
        if own and "buffers" in records:
            return gradient, self._over(sent, records["buffers"])
        return gradient, sent if own else None

    def _over(self, base: Vector, given: ArrayRecord) -> Vector:
        """`base`, with the arrays that are given in their places."""
        record = self.layout.unpack(base)
        if unknown := sorted(set(given) - set(record)):
            if all(name.isdigit() for name in given):
                return self.layout.pack(given)
            raise UnusableReply(f"it names {unknown[:5]}, which are not among the model's arrays")
        record.update(given)
        return self.layout.pack(record)

    @cached_property
    def _is_buffer(self) -> NDArray[np.bool_]:
        sizes = [prod(shape) for _, shape, _ in self.layout.arrays]
        return np.repeat([name in self.buffers for name, _, _ in self.layout.arrays], sizes)
