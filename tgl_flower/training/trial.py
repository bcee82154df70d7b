"""Trying a model on a stack, beside the plain loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tgl_flower.training.examples import PADDING
from tgl_flower.training.generators import global_state
from tgl_flower.training.loop import Loop
from tgl_flower.training.path import Group
from tgl_flower.training.stacking.stack import Stack

# Far above rounding, and far below what a wrong rule or a lost gradient gives.
_TOLERANCE = 0.02

# The functions that draw masks on a stack, with the place and the name of their rate.
_RATES: dict[Any, tuple[int, str]] = {
    functional.dropout: (1, "p"),
    functional.dropout2d: (1, "p"),
    functional.scaled_dot_product_attention: (4, "dropout_p"),
    functional.multi_head_attention_forward: (10, "dropout_p"),
}


class Differs(Exception):
    """A stack does not do what the model's own module does."""


class Trial:
    """Steps of one or two leaves on a few inputs."""

    def __init__(self, stack: Stack, inputs: Tensor) -> None:
        self._stack, self._inputs = stack, inputs
        count, state = min(2, stack.models_at_once(batch_size=1)), stack.state
        self._batches = torch.stack([inputs.roll(leaf, 0)[1:] for leaf in range(count)])
        self._streams = lambda: [np.random.default_rng(leaf) for leaf in range(count)]
        start = state.vector()
        for part in torch.from_numpy(start)[: state.num_parameters].split(state.parameter_sizes):
            if not part.any():  # zeros would hide whatever comes before them
                part += torch.arange(len(part)).cos() / 20
        self._models = [start] * count
        self._random_state = global_state(stack.device)

    def require_plain_results(self) -> None:
        """Raise unless an evaluation, and a step without dropout, are the plain loop's."""
        stack, start, batches = self._stack, self._models[0], self._batches
        loop = Loop(stack.state, stack.device, stack.activations, concurrent=True)
        with torch.no_grad():
            ours = stack.load(self._models, None).forward(batches[-1].expand_as(batches))
            _require_close("scores", ours[-1], loop.load([start], None).forward(batches[-1:])[0])
        with _WithoutDropout():  # the two paths draw different masks
            expected = _step(loop.load([start], self._streams), batches[-1:])
            for dense in (False, True):
                group = stack.load(self._models, self._streams, dense)
                self._require_same_step(*_step(group, batches), *expected)

    def _require_same_step(
        self, outputs: Tensor, model: Tensor, expected_outputs: Tensor, expected_model: Tensor
    ) -> None:
        _require_close("outputs", outputs, expected_outputs)
        before, state = torch.from_numpy(self._models[0]).to(model.device), self._stack.state
        ours, theirs = model - before, expected_model - before
        # A gradient that should be zero, such as that of a bias before BatchNorm, is all rounding.
        floor = 1e-4 * float(theirs[: state.num_parameters].norm())
        parts = zip(state.tensors, ours.split(state.sizes), theirs.split(state.sizes), strict=True)
        for name, our_part, their_part in parts:
            _require_close(name, our_part, their_part, floor)

    def draws_masks(self) -> bool:
        """Whether a real step has dropout. Raises if it draws in a way that a stack cannot key."""
        group = self._stack.load(self._models, self._streams, dense=False)
        outputs, masks = group.forward(self._batches), group.masks
        assert masks is not None
        drawn = masks.drawn
        outputs.sum().backward()
        group.descend(0.0)
        if masks.drawn != drawn:
            raise Differs("its backward pass runs dropout again, as under `checkpoint`")
        if global_state(self._stack.device) != self._random_state:
            raise Differs("it draws from a global generator")
        return drawn > 0

    @torch.no_grad()
    def ignores_padding(self) -> bool:
        """Whether a text gives the same outputs alone and unpadded as in a padded batch."""
        modules = self._stack.state.model.modules()
        if any(hasattr(layer, "track_running_stats") for layer in modules):
            return False
        group, texts = self._stack.load(self._models[:1], None), self._inputs.clone()
        texts[0, 1:] = PADDING
        try:
            alone = group.forward(texts[None, :1, :1])[0, 0]
        except Exception:  # such as a layer that needs the full length
            return False
        return torch.allclose(alone, group.forward(texts[None])[0, 0], rtol=1e-4, atol=1e-5)


class _WithoutDropout(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        call = partial(function, **kwargs or {})
        if function not in _RATES:
            return call(*args)
        place, name = _RATES[function]
        if place < len(args):
            return call(*args[:place], 0.0, *args[place + 1 :])
        return call(*args, **{name: 0.0})


def _step(group: Group, batches: Tensor) -> tuple[Tensor, Tensor]:
    """The last leaf's outputs, and its model after a step."""
    outputs = group.forward(batches)
    errors = torch.arange(outputs[0].numel(), device=outputs.device).cos().view(outputs.shape[1:])
    (outputs * errors).sum().backward()  # given a gradient, `backward` imports SymPy
    group.descend(1.0)
    return outputs[-1].detach(), group.unload()[-1]


def _require_close(what: str, ours: Tensor, theirs: Tensor, floor: float = 0.0) -> None:
    close = ours.shape == theirs.shape and ours.dist(theirs) <= _TOLERANCE * theirs.norm() + floor
    if not close:
        raise Differs(what)
