"""A report's data as CSV, in which no name can pass for a formula."""

import csv
import io
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np

_FORMULA_SIGNS = "=", "+", "-", "@"


def as_csv(blocks: Sequence[Mapping[str, Any]]) -> bytes:
    """Blocks of rows. A column of a block is an array, or one value for all its rows."""
    columns = list(dict.fromkeys(name for block in blocks for name in block))
    # Text is quoted, so that a spreadsheet that splits at semicolons finds no cell inside it.
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    for block in blocks:
        cells = [np.atleast_1d(np.asarray(block.get(name), dtype=object)) for name in columns]
        safe = [np.array([_cell(value) for value in each], dtype=object) for each in cells]
        writer.writerows(zip(*np.broadcast_arrays(*safe), strict=True))
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(_FORMULA_SIGNS) else value
    if isinstance(value, float):
        return None if not isfinite(value) else int(value) if value.is_integer() else value
    return value
