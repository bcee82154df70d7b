"""Using the model that a run saved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tgl_flower.app.workload import problem_of
from tgl_flower.data.encoding import Encoding
from tgl_flower.errors import SettingError
from tgl_flower.experiment.recorded import read_config
from tgl_flower.training.models.factory import start_model
from tgl_flower.training.models.weights import load_weights

_BATCH = 256


@dataclass(frozen=True)
class SavedModel:
    """A run's mean model in evaluation mode, and the way between its tensors and real data."""

    module: nn.Module
    encoding: Encoding

    @torch.no_grad()
    def predict(self, inputs: Any) -> list[Any]:
        """Classes or numbers, for a list of images, paths, texts or dicts, or a DataFrame."""
        if len(inputs) == 0:
            return []
        outputs = [self.module(batch) for batch in self.encoding.encode(inputs).split(_BATCH)]
        return self.encoding.decode(torch.cat(outputs))


def load_model(folder: str | Path) -> SavedModel:
    """The model in a run folder. If `task.model` was an import path, that is imported."""
    config = read_config(folder := Path(folder))
    try:
        encoding = Encoding.from_json((folder / "preprocessing.json").read_text("utf-8"))
    except OSError as error:
        raise SettingError(
            f"{folder} holds no saved model: {error.filename} cannot be read. Give the folder of "
            "one run that finished a round."
        ) from error
    task = config["task"]
    # The seed matters for what a state dict does not hold, such as an unsaved random buffer.
    module = start_model(task["model"], problem_of(encoding), config["seed"], task["norm"])
    load_weights(module, folder / "model.safetensors", encoding.num_outputs)
    return SavedModel(module, encoding)
