"""A running weighted sum of models: the arithmetic of every stage."""

from collections.abc import Iterable

from tgl_flower.vectors import Vector, add_scaled

_MAX_RATIO = 1e6  # far from where `total` could overflow


class WeightedSum:
    """The sum `scale * total`, and the `weight` that went into it.

    The first model is only borrowed, so a sum of one model costs no copy and no rounding.
    """

    def __init__(self) -> None:
        self.total: Vector = None
        self.scale = 1.0
        self.weight = 0.0
        self._borrowed = True

    def add(self, model: Vector, weight: float, scale: float | None = None) -> None:
        """Add `scale * model`. Give `scale` only if `model` is another sum's `total`."""
        scale = weight if scale is None else scale
        self.weight += weight
        if self.total is None:
            self.total, self.scale = model, scale
            return
        ratio = scale / self.scale  # usually 1, which saves a pass over the model
        if ratio > _MAX_RATIO:
            self.total, self.scale, self._borrowed = self.total * (1 / ratio) + model, scale, False
        elif self._borrowed:
            self.total, self._borrowed = (
                self.total + (model if ratio == 1 else model * ratio),
                False,
            )
        else:
            add_scaled(self.total, model, ratio)

    def mean(self) -> Vector:
        """The sum divided by the weight that arrived. Nothing may be added afterwards."""
        if self.scale != self.weight:
            if self._borrowed:
                self.total = self.total * (self.scale / self.weight)
            else:
                self.total *= self.scale / self.weight
            self.scale = self.weight
        return self.total


def weighted_mean(terms: Iterable[tuple[Vector, float]]) -> Vector:
    """The mean of some models, each with its weight."""
    total = WeightedSum()
    for model, weight in terms:
        total.add(model, weight)
    return total.mean()


def mean_of(models: Iterable[Vector]) -> Vector:
    """The mean of some models, with equal weights."""
    return weighted_mean((model, 1.0) for model in models)
