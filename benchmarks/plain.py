"""The baseline: Algorithm 1 written plainly, on the same data, batches and graphs.

Every leaf trains in turn on one reused module with `torch.optim.SGD`, on all the cores, and dense
matrices mix the models. The data stays on the device, standardised beforehand unless it is cropped,
and nothing is measured.
"""

import time
from collections.abc import Iterator
from copy import deepcopy
from itertools import count

import torch
from torch import Tensor, nn

from tgl_flower.protocols import Protocol, draw_plan
from tgl_flower.training.examples import PADDING, Examples
from tgl_flower.training.sgd import LocalSGD


class Plain:
    """The leaves' models as the rows of a matrix. `sgd` only supplies the batches and settings.

    With `trim`, a batch of texts is cut to its longest. Without, texts keep their full length.
    """

    def __init__(self, start: nn.Module, sgd: LocalSGD, trim: bool = False) -> None:
        self.sgd, self.trim, self.device = sgd, trim, sgd.examples.labels.device
        self.module = deepcopy(start).to(self.device)
        state = [*self.module.parameters(), *self.module.buffers()]
        floats = [tensor for tensor in state if tensor.is_floating_point()]
        self.current = nn.utils.parameters_to_vector(floats).detach()
        nn.utils.vector_to_parameters(self.current, floats)  # they become views of `current`
        self.models = self.current.repeat(len(sgd.shards), 1)
        self.optimiser = torch.optim.SGD(self.module.parameters(), lr=sgd.training.lr)
        self.inputs = None if sgd.training.augment else sgd.examples.scaled(sgd.examples.inputs)

    def rounds(self, protocol: Protocol) -> Iterator[float]:
        """Each round's seconds."""
        self.current.copy_(self.models[0])
        self.train(0, 1)  # a warm-up, which is discarded
        for number in count(1):
            began = self.now()
            for leaf, model in enumerate(self.models):
                self.current.copy_(model)
                self.train(leaf, number)
                model.copy_(self.current)
            plan = draw_plan(protocol, len(self.models), number, self.sgd.seed)
            for stage in [plan.push, *plan.gossip, plan.pull] if plan.tiered else plan.gossip:
                self.models = self.models.new_tensor(stage.toarray()) @ self.models
            yield self.now() - began

    def train(self, leaf: int, number: int) -> None:
        """One leaf's steps, on the current model."""
        self.module.train()
        for inputs, labels in self._batches(leaf, number):
            self.optimiser.zero_grad()
            nn.functional.cross_entropy(self.module(inputs), labels).backward()
            self.optimiser.step()

    @torch.inference_mode()
    def evaluate(self, test: Examples, batch_size: int = 250) -> tuple[float, list[float]]:
        """The seconds that it takes to score every leaf in turn, and their accuracies."""
        batches = test.scaled(test.inputs).split(batch_size)
        began, accuracies = self.now(), []
        self.module.eval()
        for model in self.models:
            self.current.copy_(model)
            guesses = torch.cat([self.module(self._cut(batch)) for batch in batches]).argmax(dim=1)
            accuracies.append((guesses == test.labels).double().mean().item())
        return self.now() - began, accuracies

    def now(self) -> float:
        """The time, once the device has finished its work."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def _batches(self, leaf: int, number: int) -> Iterator[tuple[Tensor, Tensor]]:
        examples, batches = self.sgd.examples, self.sgd.batches(leaf, number)
        steps = torch.from_numpy(batches).to(self.device)
        if self.inputs is not None:
            yield from ((self._cut(self.inputs[rows]), examples.labels[rows]) for rows in steps)
            return
        crops = torch.from_numpy(self.sgd.crops(leaf, number)).to(self.device)
        for inputs, labels in map(examples.take, steps, crops, strict=True):
            yield inputs.contiguous(), labels

    def _cut(self, inputs: Tensor) -> Tensor:
        return inputs[:, : int((inputs != PADDING).sum(dim=1).max())] if self.trim else inputs
