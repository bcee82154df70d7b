"""Choosing the fastest path that gives a model's own results.

The choice rests on results for fixed inputs and never on a timing, so it is the same in every run.
"""

import warnings
from copy import deepcopy
from functools import partial
from logging import getLogger

import numpy as np
import torch
from torch import Tensor

from tgl_flower.training.examples import PADDING
from tgl_flower.training.hardware import exact_float32, on_one_core
from tgl_flower.training.loop import Loop
from tgl_flower.training.path import FLOATS, Group, Path
from tgl_flower.training.stacking.stack import Stack
from tgl_flower.training.state import State

# Far above rounding, and far below what a wrong rule or a lost gradient gives.
_TOLERANCE = 0.02


class _Differs(Exception):
    pass


def choose_path(state: State, inputs: Tensor, device: torch.device) -> Path:
    """A stack of many leaves, else a stack of one, else the plain loop. `inputs` is a few rows."""
    return on_one_core(partial(_choose, state, inputs, device))


def _choose(state: State, inputs: Tensor, device: torch.device) -> Path:
    activations, inputs = _activations(state, inputs), inputs.to(device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), exact_float32():
        for floats in (FLOATS[device.type], 0):
            stack = Stack(state, device, activations, floats)
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", "There is a performance drop")  # from vmap
                    return _checked(stack, inputs)
            except Exception as error:  # a `forward` may raise anything at what is not a tensor
                getLogger(__name__).debug("A stack of %d floats fails: %r", floats, error)
        before = _random_state(device)
        module = deepcopy(state.model).to(device)
        module.train()(inputs), module.eval()(inputs)
        return Loop(state, device, activations, concurrent=before.equal(_random_state(device)))


def _checked(stack: Stack, inputs: Tensor) -> Stack:
    """The stack, if a step on it is the plain loop's step."""
    state, device = stack.state, stack.device
    start, count = state.vector(), min(2, stack.models_at_once(batch_size=1))
    batches = torch.stack([inputs.roll(leaf, 0)[1:] for leaf in range(count)])
    rngs, before = lambda: [np.random.default_rng(0)] * count, _random_state(device)
    group = stack.load([start] * count, rngs, dense=False)
    outputs = group.forward(batches)
    # The two paths draw different masks, so a model with dropout is compared without it.
    if drops := bool(group.masks and group.masks.drawn):
        group = stack.load([start] * count, rngs, dense=False)
        group.module.eval()
        outputs = group.forward(batches)
    stepped = _step(group, outputs)[-1]
    with torch.no_grad():
        evaluated = stack.load([start] * count, None).forward(batches[-1].expand_as(batches))
    if not before.equal(_random_state(device)):
        raise _Differs("it draws from PyTorch's generator")

    plain = Loop(state, device, stack.activations, concurrent=True).load([start], rngs)
    with torch.no_grad():
        plain.module.eval()
        _require_close("evaluation", evaluated[-1], plain.forward(batches[-1:])[0])
    plain.module.train(not drops)
    expected = plain.forward(batches[-1:])
    _require_close("outputs", outputs[-1], expected[0])
    _require_same_step(
        state, torch.from_numpy(start).to(device), stepped, _step(plain, expected)[0]
    )

    if not inputs.is_floating_point() and _ignores_padding(stack, inputs):
        stack.trims = True
        if drops and device.type == "cpu":
            stack.floats = 0  # or the other leaves' texts would decide the shape of a leaf's masks
    return stack


def _step(group: Group, outputs: Tensor) -> Tensor:
    errors = torch.arange(outputs[0].numel(), device=outputs.device).cos().view(outputs.shape[1:])
    outputs.backward(errors.expand_as(outputs))
    group.descend(1.0)
    return group.unload()


def _require_same_step(state: State, start: Tensor, ours: Tensor, theirs: Tensor) -> None:
    ours, theirs = ours.sub_(start), theirs.sub_(start)
    # A gradient that should be zero, such as that of a bias before BatchNorm, is all rounding.
    floor = 1e-4 * float(theirs[: state.num_parameters].norm())
    parts = (vector.split(state.sizes) for vector in (ours, theirs))
    for name, our_part, their_part in zip(state.tensors, *parts, strict=True):
        _require_close(name, our_part, their_part, floor)


def _require_close(what: str, ours: Tensor, theirs: Tensor, floor: float = 0.0) -> None:
    if (
        ours.shape != theirs.shape
        or not (ours - theirs).norm() <= _TOLERANCE * theirs.norm() + floor
    ):
        raise _Differs(what)


@torch.no_grad()
def _ignores_padding(stack: Stack, texts: Tensor) -> bool:
    """Whether a text gives the same outputs alone and unpadded as it does in a padded batch."""
    if any(hasattr(layer, "track_running_stats") for layer in stack.state.model.modules()):
        return False
    # Start weights may be zero, or so small that they would hide a difference.
    model, count = stack.state.vector(), stack.state.num_parameters
    model[:count] += np.resize(np.cos(np.arange(1009, dtype=np.float32)) / 20, count)
    group, short = stack.load([model], None), texts.clone()
    short[0, 1:] = PADDING
    try:
        alone = group.forward(short[None, :1, :1])[0, 0]
    except Exception:  # such as a layer that needs the full length
        return False
    return bool(torch.allclose(alone, group.forward(short[None])[0, 0], rtol=1e-4, atol=1e-5))


def _activations(state: State, inputs: Tensor) -> int:
    """How many floats the layers put out for one input."""
    sizes = [inputs.numel()]
    hooks = [
        layer.register_forward_hook(lambda _, __, out: sizes.append(getattr(out, "numel", int)()))
        for layer in state.model.modules()
        if not any(layer.children())
    ]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        state.model.eval()(inputs)
    for hook in hooks:
        hook.remove()
    return sum(sizes) // len(inputs)


def _random_state(device: torch.device) -> Tensor:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_gpu])
