"""A label column, as classes or as numbers."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tgl_flower.data.records import NO_VALUE, Records
from tgl_flower.data.source import Source
from tgl_flower.errors import SettingError

ROWS_PER_CLASS = 5  # with fewer, a label's values look more like measurements than like classes


def read_labels(records: Records, source: Source) -> tuple[NDArray[Any], tuple[Any, ...] | None]:
    """Each row's class and the classes, or each row's number and None."""
    first = records.sheets[0]
    name = first.find(source.label, "label")
    texts, declared = records.texts(name), first.class_names.get(name)
    records.refuse_empty(name, texts.str.lower().isin([""] if declared else NO_VALUE))
    if source.target == "number":
        return records.numbers(name, ", or set target=classes"), None
    if declared:
        classes = pd.Index([*map(str.strip, declared), *texts.unique()]).unique()
        return classes.get_indexer(texts).astype(np.int64), tuple(classes)
    values = records.filled(name)
    if texts.str.lower().isin(["true", "false"]).all():
        values = texts.str.lower() == "true"
    elif _is_numeric(records, name, source.target):
        numbers = records.numbers(name, ", or set target=classes")
        whole = (numbers == numbers.round()).all() and np.abs(numbers).max() < 2**53
        if source.target == "auto" and not (whole and _are_classes(numbers, name)):
            return numbers, None
        values = pd.Series(numbers.astype(np.int64) if whole else numbers)
    elif source.target == "auto" and texts.nunique() > max(100, len(texts) / 2):
        raise SettingError(
            f"The label {name!r} has {texts.nunique():,} different texts in {len(texts):,} rows. "
            "Set label to another column, or target=classes if these are the classes."
        )
    elif source.target == "auto" and (misspelling := records.misspelling(name)):
        raise SettingError(f"{misspelling} Spell them alike, or set target=classes to keep both.")
    labels, classes = pd.factorize(values, sort=True)
    return labels.astype(np.int64), tuple(classes.tolist())


def _is_numeric(records: Records, name: str, target: str) -> bool:
    if target == "classes":
        return not any(np.isnan(sheet.numbers(name)).any() for sheet in records.sheets)
    return records.is_numeric(name)


def _are_classes(whole: NDArray[np.float64], name: str) -> bool:
    values = np.unique(whole)
    count, repeated = len(values), len(whole) >= ROWS_PER_CLASS * len(values)
    counted = values[0] in (0, 1) and values[-1] - values[0] == count - 1
    if count <= 10 or (repeated and count <= (100 if counted else 20)):
        return True
    if not repeated and not counted:
        return False
    raise SettingError(
        f"The label {name!r} has {count:,} different whole numbers, from {values[0]:.0f} to "
        f"{values[-1]:.0f}, which may be classes or amounts. Set target=classes or target=number."
    )
