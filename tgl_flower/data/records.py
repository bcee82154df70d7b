"""Rows as their files hold them, and the reading of a column as text, numbers or images."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from tgl_flower.errors import SettingError

NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?"
# Also what only a person reads as a number, such as $1,200 or 5.1 cm: better refused than one-hot.
LIKE_A_NUMBER = (
    f"{NUMBER}|true|false|[-+\u2212($€£¥' ]*[0-9][0-9.,'\u2019 \u00a0\u2009\u202f]*[-%)$€£¥]?"
    "|-?[0-9]+[.,][0-9]+ ?[a-z°]{1,3}"
)
NO_VALUE = ("", "n/a", "#n/a", "nan", "null")


def folded(name: object) -> str:
    """A column's name, without what people vary as they type it."""
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()


@dataclass(frozen=True)
class Sheet:
    """One file, or one split of a Hub dataset. The frame's index numbers its lines or rows."""

    name: str
    frame: pd.DataFrame
    unit: str = "row"
    decimal_comma: bool = False
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    saved_index: Sequence[str] = ()

    def matches(self, name: str) -> list[str]:
        """The columns that a name may mean."""
        columns = list(self.frame.columns)
        return [c for c in columns if c == name] or [
            c for c in columns if folded(c) == folded(name)
        ]

    def find(self, name: str, setting: str = "features") -> str:
        """The one column that a name means."""
        found = self.matches(name)
        if len(found) > 1:
            raise SettingError(f"{self.name} has {len(found)} columns named {name!r}. Rename one.")
        if not found:
            raise SettingError(
                f"{self.name} has no column {name!r}. It has: {some(self.frame.columns)}. "
                f"Add the column, or set {setting} to what it has."
            )
        return found[0]

    def cells(self, name: str) -> pd.Series:
        """A column, as stored."""
        return self.frame[self.find(name)]

    def texts(self, name: str) -> pd.Series:
        """A column as trimmed text, empty where it has no value."""
        cells = self.cells(name)
        if names := self.class_names.get(self.find(name)):
            cells = cells.astype(object).map(dict(enumerate(names)))
        elif _holds_several_values(cells):
            raise SettingError(
                f"The column {name!r} of {self.name} does not hold one number or text in each "
                "row. Set label and features to columns that do."
            )
        return cells.astype("string[pyarrow]").fillna("").str.strip()

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as numbers, NaN where a cell is not one."""
        if self.cells(name).dtype.kind in "iuf" and self.find(name) not in self.class_names:
            return np.asarray(self.cells(name).to_numpy(float, na_value=np.nan))
        texts = self.texts(name).str.lower().replace({"true": "1", "false": "0"})
        if self.decimal_comma:  # then a point groups thousands, or is a slip
            texts = texts.str.replace(".", "?", regex=False).str.replace(",", ".", regex=False)
        numbers = texts.where(texts.str.fullmatch(NUMBER)).astype("float64[pyarrow]")
        return np.asarray(numbers.to_numpy(float, na_value=np.nan))


@dataclass(frozen=True)
class Records:
    """Sheets end to end, with their rows counted from 0."""

    sheets: Sequence[Sheet]

    def __len__(self) -> int:
        return sum(len(sheet.frame) for sheet in self.sheets)

    def place(self, row: int) -> tuple[Sheet, str]:
        """A row's sheet, and the words by which the user finds it there."""
        for sheet in self.sheets:
            if row < len(sheet.frame):
                break
            row -= len(sheet.frame)
        return sheet, f"{sheet.unit} {sheet.frame.index[row]} of {sheet.name}"

    def texts(self, name: str) -> pd.Series:
        """A column as trimmed text, empty where it has no value."""
        return pd.concat([sheet.texts(name) for sheet in self.sheets], ignore_index=True)

    def joined(self, names: Sequence[str]) -> pd.Series:
        """Several columns as one text."""
        return reduce(lambda left, right: left + " " + right, map(self.texts, names)).str.strip()

    def filled(self, name: str) -> pd.Series:
        """A column as text, with a value in every row."""
        texts = self.texts(name)
        self.refuse_empty(name, texts == "")
        return texts.str.normalize("NFC")

    def misspelling(self, name: str) -> str | None:
        """Two values that differ only in case, spacing or a full stop. Letters may: a and A."""
        texts = self.filled(name)
        values = texts.value_counts().index.to_series()
        plain = values.str.normalize("NFKC").str.casefold().str.replace(r"\s|\.$", "", regex=True)
        for value in values[plain.duplicated() & (plain.str.len() > 1)]:
            usual, place = (
                (plain == plain[value]).idxmax(),
                self.place((texts == value).argmax())[1],
            )
            return f"The column {name!r} has {value!r} in {place}, and {usual!r} elsewhere."
        return None

    def refuse_empty(self, name: str, empty: pd.Series) -> None:
        """Name the first of the rows that `empty` marks."""
        if empty.any():
            raise SettingError(
                f"The column {name!r} has no value in {self.place(empty.argmax())[1]}. "
                "Fill it in, or remove that row."
            )

    def is_numeric(self, name: str) -> bool:
        """Whether a column is meant as numbers, though some cells may be wrong."""
        first = self.sheets[0]
        if first.cells(name).dtype.kind in "iuf":
            return first.find(name) not in first.class_names
        texts = self.texts(name).str.lower()
        texts = texts[~texts.isin([*NO_VALUE, "na", "none", "?", "-"])]
        return bool(len(texts) and texts.str.fullmatch(LIKE_A_NUMBER).mean() >= 0.5)

    def numbers(self, name: str, way_out: str = "") -> NDArray[np.float64]:
        """A column as numbers, with a finite one in every row."""
        numbers = np.concatenate([sheet.numbers(name) for sheet in self.sheets])
        wrong = ~(np.abs(numbers) < 1e100)
        if wrong.any():
            row = int(wrong.argmax())
            sheet, place = self.place(row)
            raise SettingError(
                f"The column {name!r} has {self.filled(name)[row]!r} in {place}, where a number "
                f"belongs. Write it like {'1234,5' if sheet.decimal_comma else '1234.5'}, with no "
                f"unit and no mark between thousands{way_out}."
            )
        return numbers

    def is_image(self, name: str) -> bool:
        """Whether a column holds images, in the form that `datasets` stores."""
        kind = getattr(self.sheets[0].cells(name).dtype, "pyarrow_dtype", None)
        return isinstance(kind, pa.StructType) and {f.name for f in kind} == {"bytes", "path"}

    def images(self, name: str) -> Iterator[Any]:
        """Each image's bytes or path, with only a few alive at a time."""
        for sheet in self.sheets:
            cells = pa.array(sheet.cells(name))
            for start in range(0, len(cells), 256):
                yield from cells[start : start + 256].to_pylist()


def some(names: Sequence[object], most: int = 30) -> str:
    """Names for a message of one line."""
    shown = ", ".join(" ".join(str(name).split())[:60] for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _holds_several_values(cells: pd.Series) -> bool:
    if isinstance(cells.dtype, pd.ArrowDtype):
        kind = cells.dtype.pyarrow_dtype
        return bool(pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))
    return cells.dtype == object and any(isinstance(cell, list | dict) for cell in cells)
