"""A task's data, dealt to its leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from tgl_flower.data.cache import cached
from tgl_flower.data.encoding import Encoding
from tgl_flower.data.images import Images
from tgl_flower.data.partitions import partition, set_aside
from tgl_flower.data.preparation import RECIPE, Prepared, prepare, prepare_digits
from tgl_flower.data.source import Source, pixel_values
from tgl_flower.data.splits import Rows
from tgl_flower.data.versions import locate
from tgl_flower.errors import SettingError
from tgl_flower.training.examples import Examples


@dataclass(frozen=True)
class Dataset:
    """Each row of `train` is in exactly one leaf's shard or held-out rows."""

    train: Examples
    shards: Sequence[Rows]
    held_out: Sequence[Rows] | None
    test: Examples
    validation: Examples | None
    encoding: Encoding
    notes: tuple[str, ...] = ()  # choices made for the user, who should be told of them


def load_dataset(source: Source, num_leaves: int, seed: int) -> Dataset:
    """Read a source, once in each process, and deal it out."""
    data, state = (None, "") if source.data is None else locate(source.data)
    whole = _read(data, state, tuple((name, getattr(source, name)) for name in RECIPE))
    encoding = _with_given_scaling(whole.encoding, source)
    train_end, validation_end = whole.ends
    parts: list[Any] = [slice(train_end), slice(*whole.ends), slice(validation_end, None)]
    shards = partition(source, whole.labels[:train_end], whole.groups[:train_end], num_leaves, seed)
    dealt = np.sort(np.concatenate(shards))
    if len(dealt) < train_end:  # only some values of the column were chosen
        chosen = np.isin(whole.groups, [-1, *np.unique(whole.groups[dealt])])
        parts = [np.arange(len(chosen))[part][chosen[part]] for part in parts]
        shards = [np.searchsorted(dealt, shard) for shard in shards]
    train, validation, test = (encoding.examples(whole.inputs[p], whole.labels[p]) for p in parts)
    if not len(test) or (source.validation and not len(validation)):
        raise SettingError(
            f"The chosen values of {source.column} have too few rows to hold any out. Raise "
            "values_per_leaf or num_leaves."
        )
    held_out = None
    if source.held_out:
        shards, held_out = set_aside(shards, train.labels.numpy(), source.held_out, seed)
    return Dataset(train, shards, held_out, test, validation or None, encoding, whole.notes)


@lru_cache(maxsize=2)
def _read(data: str | None, state: str, recipe: tuple[tuple[str, Any], ...]) -> Prepared:
    source = Source(data, **dict(recipe))
    if data is None:
        return prepare_digits(source)
    arrays = cached((data, recipe), state, lambda: prepare(data, state, source).to_arrays())
    return Prepared.from_arrays(arrays)


def _with_given_scaling(encoding: Encoding, source: Source) -> Encoding:
    images = encoding.inputs
    if not isinstance(images, Images):
        return encoding

    def given(name: str, measured: tuple[float, ...]) -> tuple[float, ...]:
        values = pixel_values(name, getattr(source, name)) or measured
        if len(values) not in (1, len(measured)):
            raise SettingError(
                f"{name} has {len(values)} numbers, for images with {len(measured)} channel(s). "
                "Give one for each channel, or null to measure them."
            )
        return values * (len(measured) // len(values))

    mean, std = given("pixel_mean", images.mean), given("pixel_std", images.std)
    return replace(encoding, inputs=Images(images.shape, mean, std))
