"""All that is needed to use a trained model on new data."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tgl_flower.data.images import Images, decode
from tgl_flower.data.tables import Table
from tgl_flower.data.texts import Texts
from tgl_flower.errors import SettingError
from tgl_flower.training.examples import Examples

KINDS = {"image": Images, "table": Table, "text": Texts}


@dataclass(frozen=True)
class Encoding:
    """How inputs become a model's tensors, and how its outputs become labels."""

    inputs: Images | Table | Texts
    classes: tuple[Any, ...] | None  # None for a regression
    label_mean: float = 0.0
    label_std: float = 1.0

    @property
    def kind(self) -> str:
        """One of `KINDS`."""
        return next(name for name, kind in KINDS.items() if isinstance(self.inputs, kind))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input."""
        return self.inputs.shape

    @property
    def num_outputs(self) -> int:
        """The number of classes, or 1 for a regression."""
        return 1 if self.classes is None else len(self.classes)

    @property
    def vocabulary_size(self) -> int:
        """With padding and the unknown token. It is 0 unless the inputs are texts."""
        return len(self.inputs.vocabulary) if isinstance(self.inputs, Texts) else 0

    @property
    def meaning(self) -> Any:
        """What each input value stands for. Weights carry over only where this is equal."""
        if isinstance(self.inputs, Table):
            return self.inputs.columns, self.inputs.categories
        return self.inputs.vocabulary if isinstance(self.inputs, Texts) else self.kind

    def to_json(self) -> str:
        """What `from_json` reads."""
        inputs = {each.name: getattr(self.inputs, each.name) for each in fields(self.inputs)}
        return json.dumps({"kind": self.kind, **vars(self), "inputs": inputs})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """What `to_json` wrote."""
        saved = json.loads(text)
        inputs = KINDS[saved.pop("kind")](**_with_tuples(saved.pop("inputs")))
        return cls(inputs, **_with_tuples(saved))

    def examples(self, stored: NDArray[Any], labels: NDArray[Any]) -> Examples:
        """Stored arrays as tensors that share their memory, with the scaling that they need."""
        scaling = (self.inputs.mean, self.inputs.std) if isinstance(self.inputs, Images) else ()
        return Examples(torch.from_numpy(stored), torch.from_numpy(labels), *scaling)

    def encode(self, inputs: Any) -> Tensor:
        """A batch for the model, from a list of images, paths, texts or dicts, or a DataFrame."""
        import pandas as pd

        from tgl_flower.data.records import Records, Sheet

        if isinstance(inputs, str | Path | dict) or not hasattr(inputs, "__len__"):
            raise SettingError("encode takes a batch of inputs. Put a single one in a list.")
        rows = np.arange(len(inputs))
        stored: NDArray[Any]
        if isinstance(self.inputs, Images):
            stored = decode(inputs, "input {}".format, self.shape, rows)
        elif isinstance(self.inputs, Table):
            if isinstance(inputs, np.ndarray):
                raise SettingError("An array names no columns. Give a DataFrame, or dicts.")
            stored = self.inputs.encode(Records([Sheet("the inputs", pd.DataFrame(inputs))]))
        elif isinstance(inputs, pd.DataFrame) or any(isinstance(each, dict) for each in inputs):
            records = Records([Sheet("the inputs", pd.DataFrame(inputs))])
            stored = self.inputs.encode(records.joined(self.inputs.columns).tolist())
        else:
            stored = self.inputs.encode(list(inputs))
        examples = self.examples(stored, rows)
        return examples.scaled(examples.inputs)

    def decode(self, outputs: Tensor) -> list[Any]:
        """A batch of the model's outputs as classes, or as numbers in the label's unit."""
        if self.classes is None:
            return [self.label_mean + self.label_std * each for each in outputs.flatten().tolist()]
        return [self.classes[each] for each in outputs.argmax(dim=-1).tolist()]


def _with_tuples(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
