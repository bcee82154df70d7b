"""Test accuracy of many models at once."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch

from tgl_flower.relays.vectors import Vector
from tgl_flower.training.examples import Examples
from tgl_flower.training.hardware import in_groups, run_jobs
from tgl_flower.training.stack import Stack


def accuracies(
    stack: Stack, examples: Examples, num_models: int, model_at: Callable[[int], Vector]
) -> list[float]:
    """The fraction of `examples` that each model gets right."""

    @torch.inference_mode()
    def count_correct(job: tuple[range, range]) -> list[int]:
        models, share = job
        _, parameters = stack.load([model_at(index) for index in models])
        correct = torch.zeros(len(models), dtype=torch.int64, device=stack.device)
        rows = torch.arange(share.start, share.stop, device=stack.device)
        for batch in rows.split(stack.rows_at_once(len(models))):
            inputs, labels = examples.take(batch)
            outputs = stack.forward(parameters, inputs.expand(len(models), *inputs.shape))
            correct += (outputs.argmax(dim=2) == labels).sum(dim=1)
        return correct.tolist()

    # The examples are shared out as well, so that a single model keeps every core busy.
    groups = in_groups(num_models, stack.models_at_once(batch_size=32))
    jobs = list(product(groups, in_groups(len(examples), 2500)))
    totals = np.zeros(num_models)
    for (models, _), correct in zip(jobs, run_jobs(count_correct, jobs, stack.device), strict=True):
        totals[models] += correct
    return [float(total) / len(examples) for total in totals]
