"""What a node must know to train and evaluate leaves, and the trainer that it builds from it."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import torch
from torch import nn

from tgl_flower.app.settings import Settings
from tgl_flower.app.tasks import Task
from tgl_flower.data.dataset import Dataset, load_dataset
from tgl_flower.data.encoding import Encoding
from tgl_flower.errors import SettingError
from tgl_flower.imports import is_import_path, search_in
from tgl_flower.training.choice import choose_path
from tgl_flower.training.evaluation import Judge
from tgl_flower.training.hardware import find_device
from tgl_flower.training.losses import loss_named
from tgl_flower.training.models.factory import Problem, start_model
from tgl_flower.training.models.weights import load_weights
from tgl_flower.training.sgd import LocalSGD
from tgl_flower.training.state import State


@dataclass(frozen=True)
class Workload:
    """The leaves' data and local training. No protocol changes it."""

    data: Dataset
    state: State  # of the start model
    sgd: LocalSGD
    judges: dict[str, Judge]  # for the test set, and for the validation set if there is one
    notes: tuple[str, ...]  # choices made for the user, who should be told of them

    @staticmethod
    def describe(settings: Settings, device: str | None = None) -> str:
        """The text from which any process builds the same workload."""
        sizes = settings.num_leaves, settings.num_rounds, settings.seed
        hardware = device or settings.device, settings.precision
        return json.dumps([vars(settings.task), sizes, hardware, str(Path.cwd())])

    @classmethod
    @lru_cache(maxsize=2)
    def build(cls, description: str) -> Self:
        """Load the workload, once in each process: Flower moves nodes between its workers."""
        fields, sizes, (device_name, precision), directory = json.loads(description)
        num_leaves, num_rounds, seed = sizes
        search_in(directory)  # a worker's own working directory is another
        task, device = Task(**fields), find_device(device_name)
        data = load_dataset(task, num_leaves, seed)
        problem = problem_of(data.encoding)
        model, notes = start_model(task.model, problem, seed, task.norm), data.notes
        if task.weights and (head := _start_from(model, task.weights, data.encoding)):
            notes += (f"{', '.join(head)} start afresh: in the weights they have other classes.",)
        inputs, labels = data.train.take(torch.linspace(0, len(data.train) - 1, 5).long())
        state, loss = State(model), loss_named(task.loss, labels.to(device), problem.num_outputs)
        path = choose_path(state, inputs, device, bf16=precision == "bf16")
        sgd = LocalSGD(path, data.train.to(device), data.shards, task, loss, seed, num_rounds)
        if is_import_path(task.model) or task.batch_size == 1:
            _require_a_step(sgd)
        splits = {"test": data.test, "validation": data.validation}
        judges = {name: Judge(path, rows.to(device), loss) for name, rows in splits.items() if rows}
        return cls(data, state, sgd, judges, notes)


def _start_from(model: nn.Module, weights: str, encoding: Encoding) -> list[str]:
    """Load start weights. If a run saved them, its inputs must have meant what these do."""
    beside, other_classes = Path(weights).with_name("preprocessing.json"), False
    if Path(weights).name == "model.safetensors" and beside.is_file():
        theirs = Encoding.from_json(beside.read_text("utf-8"))
        if theirs.meaning != encoding.meaning:
            raise SettingError(
                f"weights={weights} was trained on other columns, categories or words than this "
                f"data has, or on another order of them: see {beside}. Use the same ones, or "
                "leave weights out."
            )
        other_classes = theirs.classes != encoding.classes
    return load_weights(model, weights, encoding.num_outputs, other_classes)


def _require_a_step(sgd: LocalSGD) -> None:
    task, start = sgd.training, sgd.path.state.vector()
    try:
        list(replace(sgd, training=replace(task, local_steps=1)).train([0], lambda _: start, 1))
    except Exception as error:  # the user's own code
        raise SettingError(
            f"model={task.model} cannot take a training step with batch_size={task.batch_size} and "
            f"optimiser={task.optimiser} ({type(error).__name__}: {error}). Change the model, or "
            "those settings. BatchNorm needs a batch_size of at least 2."
        ) from error


def problem_of(encoding: Encoding) -> Problem:
    """What a model for this data must fit."""
    return Problem(encoding.kind, encoding.shape, encoding.num_outputs, encoding.vocabulary_size)


def with_choices(task: Task, num_leaves: int, seed: int) -> Task:
    """The task with a model and a learning rate that suit its data, where it leaves them open."""
    encoding = load_dataset(task, num_leaves, seed).encoding
    if task.augment and encoding.kind != "image":
        raise SettingError(f"augment is for images, not {encoding.kind} inputs. Set it to false.")
    model = problem_of(encoding).default_model if task.model == "auto" else task.model
    # A bag of words has inputs of unit length, most of them rare, so it takes long steps.
    rates = {"adamw": {"bag_of_words": 0.3}, "sgd": {"bag_of_words": 50, "mlp": 0.1}}
    lr = rates[task.optimiser].get(model, 0.05 if task.optimiser == "sgd" else 0.001)
    if task.optimiser == "sgd" and encoding.classes is None:
        lr = min(lr / 10, 0.5)  # the squared error's gradient has no bound
    return replace(task, model=model, lr=task.lr or round(lr * (1 - task.momentum), 10))
