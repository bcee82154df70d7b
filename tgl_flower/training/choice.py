"""Choosing the fastest path that gives a model's own results.

The choice rests on results for fixed inputs and never on a timing, so it is the same in every run.
"""

import warnings
from contextlib import suppress
from copy import deepcopy
from functools import partial
from logging import getLogger

import torch
from torch import Tensor

from tgl_flower.training.generators import global_state
from tgl_flower.training.hardware import exact_float32, on_one_core
from tgl_flower.training.loop import Loop
from tgl_flower.training.path import FLOATS, Path
from tgl_flower.training.stacking.stack import Stack
from tgl_flower.training.state import State
from tgl_flower.training.torch_private import gradient_hooks
from tgl_flower.training.trial import Trial


def choose_path(state: State, inputs: Tensor, device: torch.device, bf16: bool = False) -> Path:
    """A stack of many leaves, else a stack of one, else the plain loop. `inputs` is a few rows."""
    return on_one_core(partial(_choose, state, inputs, device, bf16))


def _choose(state: State, inputs: Tensor, device: torch.device, bf16: bool) -> Path:
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), exact_float32():
        activations, inputs = _activations(state, inputs), inputs.to(device)
        hooked = any(map(gradient_hooks, state.tensors.values()))
        for floats in () if hooked else (FLOATS[device.type], 0):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    warnings.filterwarnings("error", "There is a performance drop")  # from vmap
                    return _tried(Stack(state, device, activations, floats), inputs, bf16)
            except Exception as error:  # a `forward` may raise anything at what is not a tensor
                getLogger(__name__).debug("A stack of %d floats fails: %r", floats, error)
        before, module = global_state(device), deepcopy(state.model).to(device)
        with suppress(Exception):  # the first real step will say what is wrong
            module.train()(inputs), module.eval()(inputs)
        loop = Loop(state, device, activations, concurrent=before == global_state(device))
        loop.bf16 = bf16
        return loop


def _tried(stack: Stack, inputs: Tensor, bf16: bool) -> Stack:
    trial = Trial(stack, inputs)
    trial.require_plain_results()
    stack.trims = not inputs.is_floating_point() and trial.ignores_padding()
    stack.bf16 = bf16
    drops = trial.draws_masks()
    if drops and stack.trims and stack.device.type == "cpu":
        stack.floats = 0  # or the other leaves' texts would decide the shape of a leaf's masks
    return stack


def _activations(state: State, inputs: Tensor) -> int:
    """How many floats the layers put out for one input."""
    sizes = [inputs.numel()]
    hooks = [
        layer.register_forward_hook(lambda _, __, out: sizes.append(getattr(out, "numel", int)()))
        for layer in state.model.modules()
        if not any(layer.children())
    ]
    with torch.no_grad():
        state.model.eval()(inputs)
    for hook in hooks:
        hook.remove()
    return sum(sizes) // len(inputs)
