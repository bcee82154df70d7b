"""A tensor that holds many leaves' values, and looks to a model like one leaf's.

A model's own `forward` runs on these unchanged. Each PyTorch function that it calls is done for
all the leaves at once: by a rule in `RULES` if there is one, and by `torch.vmap` otherwise.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, partialmethod
from typing import Any

import torch
from torch import Tensor

from tgl_flower.training.stacking.dropout import Masks

# A rule takes its function's arguments. It returns NotImplemented to leave a case to vmap.
RULES: dict[Callable[..., Any], Callable[..., Any]] = {}

# These would act on a passing view and be lost, so a model that uses them gets the plain loop.
_OF_AUTOGRAD = {"data", "grad", "register_hook", "retain_grad", "requires_grad_", "detach_"}


class Stacked:
    """`tensor` has the leaves as its first dimension, which the model never sees."""

    def __init__(self, tensor: Tensor, masks: Masks | None = None) -> None:
        self.tensor = tensor
        self.leaves = tensor.shape[0]
        self.masks = masks  # None switches dropout off

    def like(self, tensor: Tensor) -> Stacked:
        """Another value of the same leaves."""
        return Stacked(tensor, self.masks)

    def beside(self, other: Stacked | Tensor) -> Tensor:
        """Another argument with the leaves first. A plain tensor is the same for every leaf."""
        if isinstance(other, Stacked):
            return other.tensor
        return other.expand(self.leaves, *other.shape)

    @property
    def shape(self) -> torch.Size:
        return self.tensor.shape[1:]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return self.shape.numel()

    def __len__(self) -> int:
        return self.shape[0]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OF_AUTOGRAD or name == "requires_grad":
            raise AttributeError(name)
        object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in _OF_AUTOGRAD:
            raise AttributeError(name)
        if callable(method := getattr(Tensor, name)):
            return partial(self._call, method)
        value = getattr(self.tensor, name)
        return self._call(lambda one: getattr(one, name)) if isinstance(value, Tensor) else value

    def _call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.__torch_function__(method, (), (self, *args), kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in RULES and args and isinstance(args[0], Stacked):
            result = RULES[function](*args, **kwargs)
            if result is not NotImplemented:
                return result
        return for_each_leaf(function, args, kwargs)


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
for _name in [
    *_BINARY,
    *(f"r{name}" for name in _BINARY),
    *("iadd", "isub", "imul", "itruediv", "neg", "abs", "invert", "getitem", "setitem"),
    *("eq", "ne", "lt", "le", "gt", "ge", "bool", "int", "float"),
]:
    setattr(Stacked, f"__{_name}__", partialmethod(Stacked._call, getattr(Tensor, f"__{_name}__")))


def for_each_leaf(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Any function, on each leaf's own arguments."""
    found = list(_within([args, kwargs]))

    def on_one(*tensors: Tensor) -> Any:
        unused = iter(tensors)
        its_args, its_kwargs = _replaced([args, kwargs], Stacked, lambda _: next(unused))
        return function(*its_args, **its_kwargs)

    first = found[0]
    if first.leaves > 1:
        return _replaced(torch.vmap(on_one)(*(each.tensor for each in found)), Tensor, first.like)
    result = on_one(*(each.tensor.squeeze(0) for each in found))
    return _replaced(result, Tensor, lambda tensor: first.like(tensor.unsqueeze(0)))


def _within(value: Any) -> Iterator[Stacked]:
    if isinstance(value, Stacked):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _within(item)


def _replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return replace(value)
    if isinstance(value, dict):
        return {key: _replaced(item, kind, replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([_replaced(item, kind, replace) for item in value])
    return value
