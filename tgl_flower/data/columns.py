"""Which columns are a model's inputs, and whether they make an image, a text or a table."""

import re

from tgl_flower.data.records import Records, folded, some
from tgl_flower.data.source import Source, listed
from tgl_flower.errors import SettingError

MOST_CATEGORIES = 100
MOST_NAMED_CATEGORIES = 1000
SAVED_INDEX = r"|unnamed: \d+|index level \d+|level 0"


def choose_inputs(records: Records, source: Source, notes: list[str]) -> tuple[str, list[str]]:
    """The kind of input, and its columns."""
    columns, named = _candidates(records, source, notes)
    images = [name for name in columns if records.is_image(name)]
    if len(images) == 1 and (columns == images or not named):
        return "image", images
    if images:
        raise SettingError(
            f"A model takes one image and nothing else, and {source.data} has: {some(columns)}. "
            "Set features to one image column."
        )
    roles: dict[str, list[str]] = {}
    for name in columns:
        roles.setdefault(_role(records, name, named, len(columns) == 1), []).append(name)
    if identifiers := roles.pop("identifier", []):
        notes.append(f"Left out, as each row has a value of its own: {some(identifiers)}.")
        columns = [name for name in columns if name not in identifiers]
    if not columns:
        raise SettingError(
            f"{source.data} has no column to learn from, among: "
            f"{some(records.sheets[0].frame.columns)}. Set features to the input columns."
        )
    if roles.keys() <= {"number", "category"}:
        notes += filter(None, map(records.misspelling, roles.get("category", [])))
        return "table", columns
    if roles.keys() == {"text"} or (named and "number" not in roles):
        return "text", columns
    loose = roles.get("text", []) + roles.get("unclear", [])
    raise SettingError(
        f"A model takes either text or a table, and {source.data} has text that is too varied to "
        f"be a table's categories, in: {some(loose)}. Set features={loose[0]} to learn from that "
        f"text, or features=-{loose[0]} to learn from the other columns."
    )


def _candidates(records: Records, source: Source, notes: list[str]) -> tuple[list[str], bool]:
    """The columns that may be inputs, and whether the user named them."""
    first, items = records.sheets[0], listed(source.features)
    taken = [first.find(source.label, "label")]
    taken += [first.find(source.column, "column")] if source.column else []
    named = [first.find(item) for item in items if not item.startswith("-")]
    if leaks := [name for name in named if name in taken]:
        raise SettingError(
            f"features names {leaks[0]!r}, which is the label or the partition's column. Remove it."
        )
    taken += [first.find(item[1:]) for item in items if item.startswith("-")]
    columns = named or list(first.frame.columns)
    index = [c for c in columns if c in first.saved_index or re.fullmatch(SAVED_INDEX, folded(c))]
    if index and not named:
        notes.append(f"Left out, as a saved index or without a name: {some([*map(repr, index)])}.")
        taken += index
    return [name for name in dict.fromkeys(columns) if name not in taken], bool(named)


def _role(records: Records, name: str, named: bool, alone: bool) -> str:
    texts = records.texts(name)
    distinct = texts.nunique()
    unique = not named and distinct == len(texts)
    if records.is_numeric(name):
        # In a file sorted by class, a row's number would give its label away.
        counter = re.search(r"(id|idx|index|\brow|\bno\.?|#)$", folded(name))
        return "identifier" if unique and counter and texts.str.isdigit().all() else "number"
    phrases = texts.str.contains(r"\s").mean() > 0.5
    if phrases and alone:
        return "text"
    if distinct <= min(MOST_CATEGORIES, len(texts) / 2):
        return "category"
    if phrases or (named and alone):
        return "text"
    if named and distinct <= MOST_NAMED_CATEGORIES:
        return "category"
    return "identifier" if unique else "unclear"
