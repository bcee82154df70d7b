"""From a model's name or import path to the module that every leaf starts from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from tgl_flower.errors import SettingError, TGLError
from tgl_flower.imports import import_named, is_import_path, signature_of
from tgl_flower.randomness import Purpose, stream
from tgl_flower.training.models import text, vision

# Each built-in model's factory, and the kinds of input that it takes.
MODELS: dict[str, tuple[Callable[..., nn.Module], set[str]]] = {
    "mlp": (vision.mlp, {"image", "table"}),
    "lenet": (vision.lenet, {"image"}),
    "leaf_cnn": (vision.leaf_cnn, {"image"}),
    "resnet20": (vision.resnet20, {"image"}),
    "vgg11": (vision.vgg11, {"image"}),
    "transformer": (text.Transformer, {"text"}),
    "bag_of_words": (text.BagOfWords, {"text"}),
}


@dataclass(frozen=True)
class Problem:
    """What a model must fit."""

    kind: str  # image, table or text
    shape: Sequence[int]  # of one input
    num_outputs: int
    vocabulary_size: int = 0

    @property
    def default_model(self) -> str:
        """A model that learns this kind of input in a few rounds on a CPU."""
        if self.kind == "image" and min(self.shape[1:]) >= 12:
            return "lenet"
        return "bag_of_words" if self.kind == "text" else "mlp"

    def blank_inputs(self) -> Tensor:
        """A batch of two."""
        return torch.ones(2, *self.shape, dtype=torch.int32 if self.kind == "text" else None)


def start_model(name: str, problem: Problem, seed: int, norm: str = "batch") -> nn.Module:
    """The model of that name or import path, in float32, with the seed's weights."""
    factory = _factory(name, problem.kind)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream(seed, Purpose.START_MODEL).integers(2**63)))
        try:
            more = {"norm": norm} if name in MODELS else {}
            model = factory(**_arguments(factory, problem, more))
        except TGLError:
            raise
        except Exception as error:  # the user's own code
            raise SettingError(
                f"model={name} could not be made ({type(error).__name__}: {error}). A factory is "
                f"given those that it names of: {', '.join(_offered(problem))}."
            ) from error
        if not isinstance(model, nn.Module):
            raise SettingError(
                f"model={name} gave a {type(model).__name__}. It must return a torch.nn.Module."
            )
        return _fitted(name, model.to("cpu", torch.float32), problem)


def _factory(name: str, kind: str) -> Any:
    if is_import_path(name):
        return import_named("model", name)
    fitting = [model for model, (_, kinds) in MODELS.items() if kind in kinds]
    if name not in fitting:
        raise SettingError(
            f"model={name} {f'cannot take {kind} inputs' if name in MODELS else 'is unknown'}. "
            f"Choose from: {', '.join(fitting)}. Or name your own, as module.Name."
        )
    return MODELS[name][0]


def _offered(problem: Problem) -> dict[str, Any]:
    return {
        "num_classes": problem.num_outputs,
        "shape": tuple(problem.shape),
        "in_features": prod(problem.shape),
        "in_channels": problem.shape[0],
        "vocabulary_size": problem.vocabulary_size,
    }


def _arguments(factory: Any, problem: Problem, more: dict[str, Any]) -> dict[str, Any]:
    named = signature_of(factory).parameters
    arguments = {name: value for name, value in (_offered(problem) | more).items() if name in named}
    open_ended = any(each.kind is Parameter.VAR_KEYWORD for each in named.values())
    # torchvision's factories pass `num_classes` on. A bare Module has no use for it.
    if open_ended and getattr(factory, "__init__", None) is not nn.Module.__init__:
        arguments["num_classes"] = problem.num_outputs
    return arguments


def _fitted(name: str, model: nn.Module, problem: Problem) -> nn.Module:
    """The model, once it has shown that it takes these inputs. That also sizes lazy layers."""
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    grey = problem.kind == "image" and problem.shape[0] == 1
    if grey and first is not None and first.in_channels == 3:
        model.register_forward_pre_hook(_as_rgb)
    if name not in MODELS:
        model.register_forward_hook(_as_matrix)
    inputs, expected = problem.blank_inputs(), (2, problem.num_outputs)
    try:
        with torch.no_grad():
            outputs = model.eval()(inputs)
    except Exception as error:  # the user's own code
        raise SettingError(
            f"model={name} cannot take a batch of shape {tuple(inputs.shape)} "
            f"({type(error).__name__}: {error}). Change the model, or for images set image_size."
        ) from error
    if (found := getattr(outputs, "shape", type(outputs).__name__)) != expected:
        raise SettingError(
            f"model={name} gives {found} for a batch of 2, and this task needs a tensor of shape "
            f"{expected}. Size its last layer by an argument named num_classes."
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise SettingError(f"model={name} has no parameter to train. Unfreeze some.")
    return model


def _as_rgb(model: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].expand(-1, 3, -1, -1)


def _as_matrix(model: nn.Module, inputs: Any, outputs: Any) -> Any:
    """GoogLeNet and its like wrap their outputs in training, and others squeeze them."""
    outputs = getattr(outputs, "logits", outputs)
    return outputs.reshape(len(inputs[0]), -1) if getattr(outputs, "ndim", 2) < 2 else outputs
