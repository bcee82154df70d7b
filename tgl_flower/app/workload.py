"""What a node must know to train and evaluate leaves, and the trainer that it builds from it."""

import json
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from tgl_flower.app.settings import Settings
from tgl_flower.app.tasks import Task
from tgl_flower.data.dataset import Dataset, load_dataset
from tgl_flower.data.encoding import Encoding
from tgl_flower.errors import SettingError
from tgl_flower.imports import is_import_path, search_in
from tgl_flower.training.choice import choose_path
from tgl_flower.training.evaluation import Judge
from tgl_flower.training.examples import Examples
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
    def build(cls, description: str) -> Workload:
        """Load the workload, once in each process: Flower moves nodes between its workers."""
        if (workload := _built.get(description)) is None:
            # Making and trying a model seeds PyTorch's global generator, which threads share.
            with _building:
                workload = _built.get(description) or cls._load(description)
                _built[description] = workload
        if not any(each is workload for each in _recent.workloads):
            _recent.workloads.append(workload)
        return workload

    @classmethod
    def receive(
        cls, description: str, data: Dataset, trial: Examples, weights: Mapping[str, Tensor]
    ) -> None:
        """Have `build` give a workload of these, so that this process reads no file."""
        _recent.workloads.clear()
        model = _start_model(description, data.encoding)
        model.load_state_dict(weights, strict=False)
        _built[description] = workload = cls._of(description, data, trial, model, data.notes)
        _recent.workloads.append(workload)

    @classmethod
    def _load(cls, description: str) -> Self:
        fields, (num_leaves, _, seed), _, _ = json.loads(description)
        task = Task(**fields)
        data = load_dataset(task, num_leaves, seed)
        model, notes = _start_model(description, data.encoding), data.notes
        if task.weights and (head := _start_from(model, task.weights, data.encoding)):
            notes += (f"{', '.join(head)} start afresh: in the weights they have other classes.",)
        workload = cls._of(description, data, trial_rows(data.train), model, notes)
        if is_import_path(task.model) or task.batch_size == 1:
            _require_a_step(workload.sgd)
        return workload

    @classmethod
    def _of(
        cls,
        description: str,
        data: Dataset,
        trial: Examples,
        model: nn.Module,
        notes: tuple[str, ...],
    ) -> Self:
        fields, (_, num_rounds, seed), (device_name, precision), _ = json.loads(description)
        task, device = Task(**fields), find_device(device_name)
        inputs, labels = trial.take(torch.arange(len(trial)))
        state = State(model)
        loss = loss_named(task.loss, labels.to(device), data.encoding.num_outputs)
        path = choose_path(state, inputs, device, bf16=precision == "bf16")
        sgd = LocalSGD(path, data.train.to(device), data.shards, task, loss, seed, num_rounds)
        splits = {"test": data.test, "validation": data.validation}
        judges = {name: Judge(path, rows.to(device), loss) for name, rows in splits.items() if rows}
        return cls(data, state, sgd, judges, notes)


def workload_here(settings: Settings) -> Workload:
    """The workload, for the server. The nodes may have a GPU where it has none."""
    return Workload.build(Workload.describe(settings, device="cpu"))


class _Recent(threading.local):
    """Each thread keeps its latest workloads, so that parallel jobs do not evict each other's."""

    def __init__(self) -> None:
        self.workloads: deque[Workload] = deque(maxlen=2)


_built: WeakValueDictionary[str, Workload] = WeakValueDictionary()
_building = threading.Lock()
_recent = _Recent()


def trial_rows(train: Examples) -> Examples:
    """The few rows on which a model is tried. With the same ones, every node picks one path."""
    return train.only(torch.linspace(0, len(train) - 1, 5).long().numpy())


def _start_model(description: str, encoding: Encoding) -> nn.Module:
    fields, (_, _, seed), _, directory = json.loads(description)
    search_in(directory)  # a worker's own working directory is another
    return start_model(fields["model"], problem_of(encoding), seed, fields["norm"])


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
