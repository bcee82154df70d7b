"""From a source to arrays: all the work that is alike for every seed and number of leaves."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from tgl_flower.data.cache import Arrays
from tgl_flower.data.encoding import Encoding
from tgl_flower.data.images import Images, choose_shape, decode, measure, read_digits
from tgl_flower.data.source import Source
from tgl_flower.data.splits import Rows, hold_out
from tgl_flower.data.tables import Table, scale
from tgl_flower.data.texts import MOST_TOKENS, Texts
from tgl_flower.errors import SettingError

if TYPE_CHECKING:
    from tgl_flower.data.records import Records

# The settings that `prepare` reads, and so the key of its cache.
RECIPE = ("label", "features", "target", "column", "test_fraction", "validation", "image_size")


@dataclass(frozen=True)
class Prepared:
    """The training rows, then those for validation, then those for the test."""

    inputs: NDArray[Any]
    labels: NDArray[Any]
    groups: Rows  # each row's value of `column`, counted from 0; -1 in a source's own test set
    ends: Rows  # of the training and the validation rows
    encoding: Encoding
    notes: tuple[str, ...] = ()

    def to_arrays(self) -> Arrays:
        """What `from_arrays` reads."""
        text = json.dumps([self.encoding.to_json(), self.notes])
        arrays = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return {**arrays, "text": np.frombuffer(text.encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """What `to_arrays` wrote."""
        encoding, notes = json.loads(arrays.pop("text").tobytes())
        return cls(**arrays, encoding=Encoding.from_json(encoding), notes=tuple(notes))


def prepare_digits(source: Source) -> Prepared:
    """scikit-learn's digits, which have no columns to choose."""
    for name in RECIPE:
        if name != "validation" and getattr(source, name) != getattr(Source, name):
            raise SettingError(f"{name} does not apply to the digits. Remove it, or set data.")
    train, test = read_digits()
    pixels = np.concatenate([train.pixels, test.pixels])
    labels = np.concatenate([train.labels, test.labels])
    order, ends = _split(labels, len(train.labels), None, source)
    encoding = Encoding(measure(pixels[order[: ends[0]]]), tuple(range(10)))
    return Prepared(pixels[order], labels[order], np.full(len(order), -1), ends, encoding)


def prepare(data: str, state: str, source: Source) -> Prepared:
    """Read, check, split and encode a source."""
    # These import pandas, which a load from the cache need not pay for.
    from tgl_flower.data.columns import choose_inputs
    from tgl_flower.data.labels import read_labels
    from tgl_flower.data.reading import read
    from tgl_flower.data.records import Records

    notes: list[str] = []
    train, test = read(data, state, source.label, notes)
    records, num_train = Records(train + test), len(Records(train))
    labels, classes = read_labels(records, source)
    kind, columns = choose_inputs(records, source, notes)
    groups = np.full(len(records), -1)
    if source.column:
        owners = Records(train).filled(train[0].find(source.column, "column"))
        groups[:num_train] = owners.factorize()[0]
    order, ends = _split(labels, num_train, groups[:num_train] if source.column else None, source)
    labels = labels[order]
    _require_learnable(labels[: ends[0]], labels[ends[1] :], source)
    inputs, stored = _encode(kind, columns, records, order, ends[0], source.image_size, notes)
    if classes is None:
        encoding = Encoding(inputs, None, *scale(labels[: ends[0]]))
        labels = ((labels - encoding.label_mean) / encoding.label_std).astype(np.float32)
    else:
        encoding = Encoding(inputs, classes)
    return Prepared(stored, labels, groups[order], ends, encoding, tuple(notes))


def _split(
    labels: NDArray[Any], num_train: int, groups: Rows | None, source: Source
) -> tuple[Rows, Rows]:
    """The rows in the order of `Prepared`, and its `ends`."""
    rng = np.random.default_rng(0)

    def cut(rows: Rows, setting: str) -> tuple[Rows, Rows]:
        owners = None if groups is None else groups[rows]
        held = hold_out(setting, getattr(source, setting), labels[rows], owners, rng)
        return rows[~held], rows[held]

    train, test = np.split(np.arange(len(labels)), [num_train])
    if not len(test):
        train, test = cut(train, "test_fraction")
    train, validation = cut(train, "validation")
    return np.concatenate([train, validation, test]), np.cumsum([len(train), len(validation)])


def _require_learnable(train: NDArray[Any], test: NDArray[Any], source: Source) -> None:
    if train.dtype.kind != "f" and not np.isin(test, train).any():
        raise SettingError(
            f"No {source.label} in the test split of {source.data} occurs in its train split. "
            "Give the test split the same classes."
        )
    if not np.ptp(train):
        raise SettingError(
            f"Every training row of {source.data} has the same {source.label}. Set label to "
            "another column. In an image folder, give each class a subfolder."
        )


def _encode(
    kind: str,
    columns: list[str],
    records: Records,
    order: Rows,
    num_train: int,
    image_size: int | None,
    notes: list[str],
) -> tuple[Images | Table | Texts, NDArray[Any]]:
    if kind == "table":
        table = Table.fit(columns, records, order[:num_train])
        return table, table.encode(records)[order]
    if kind == "text":
        joined = records.joined(columns)
        records.refuse_empty(columns[0], joined == "")
        texts = joined.iloc[order].tolist()
        words = Texts.fit(columns, texts[:num_train])
        if words.length == MOST_TOKENS:
            notes.append(f"Texts are cut after {MOST_TOKENS} tokens.")
        return words, words.encode(texts)

    def place(row: int) -> str:
        return records.place(row)[1]

    shape = choose_shape(records.images(columns[0]), place, image_size, notes)
    pixels = decode(records.images(columns[0]), place, shape, order)
    return measure(pixels[:num_train]), pixels
