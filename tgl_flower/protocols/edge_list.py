"""A graph from a file that lists its links, one to a line."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import dropwhile
from math import inf, nan
from pathlib import Path
from typing import Any, NoReturn

from tgl_flower.errors import SettingError
from tgl_flower.protocols.graph import Graph

# A spreadsheet's error, such as #REF! or #N/A, is a faulty cell and not a comment.
_COMMENT = re.compile(r"(^|[\s,;])(#(?!N/A|[A-Z/0]+[!?])|%|//).*")
# What networkx.write_edgelist puts after each link.
_ATTRIBUTES = re.compile(r"\{(?:.*'weight': (?:np\.\w+\()?([^,})]+))?.*\}$")
_WHOLE = re.compile(r"([+-]?\d+)([.,]0{1,2})?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_COLUMNS = {"source", "src", "from"}, {"target", "dst", "to"}, {"weight"}


@dataclass(frozen=True)
class _Line:
    place: str
    cells: list[str]
    one_way: bool
    indent: int  # empty fields before the cells

    def refuse(self, problem: str) -> NoReturn:
        raise SettingError(f"{self.place}: {problem}")


def read_edge_list(path: str | Path) -> Graph:
    """The graph of a file whose lines are `a b`, `a b weight`, or `a -> b` for one direction.

    Commas, semicolons, tabs or spaces separate the fields. Nodes are whole numbers or names.
    """
    import networkx as nx

    lines = _lines_of(path)
    lines = _without_heading(lines) if (table := _by_column_names(lines)) is None else table
    if not lines:
        raise SettingError(f"{path} lists no links. Write one on each line, such as: 0 1")
    numbered = 2 * sum(map(_is_numbered, lines)) >= len(lines)
    weighted = len(lines[0].cells) > 2
    has_commas = any("," in weight for line in lines for weight in line.cells[2:])
    graph = nx.DiGraph() if any(line.one_way for line in lines) else nx.Graph()
    for line in lines:
        first, second = _ends(line, numbered)
        weight = _weight(line, weighted, has_commas)
        for link in [(first, second)] if line.one_way else [(first, second), (second, first)]:
            if graph.get_edge_data(*link, weight) != weight:
                line.refuse(
                    f"the link between {first} and {second} already has another weight. Keep "
                    f"one, or write {first} -> {second} for a single direction."
                )
            graph.add_edge(*link, **weight)
    return Graph(graph, str(path))


def _lines_of(path: str | Path) -> list[_Line]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise SettingError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    lines = []
    for number, typed in enumerate(text.split("\n"), start=1):
        place = f"{path}, line {number} ({typed.strip()[:60]!r})"
        bare = _ATTRIBUTES.sub(r"\1", _COMMENT.sub("", typed).strip()).replace("\xa0", " ").strip()
        delimiter = next((mark for mark in ";\t," if mark in bare), " ")
        fields, arrows = re.subn(r"\s*->\s*", delimiter, bare.strip(delimiter))
        try:
            [cells] = csv.reader([fields], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise SettingError(f"{place}: {error}. Write two nodes on each line.") from error
        if any(cells := [cell.strip() for cell in cells]):
            indent = len(typed) - len(typed.lstrip(delimiter)) if delimiter != " " else 0
            lines.append(_Line(place, cells, arrows > 0, indent))
    return lines


def _by_column_names(lines: list[_Line]) -> list[_Line] | None:
    """The links under a header that names its source and target, whatever else the table holds."""
    for place, header in enumerate(lines):
        titles = dict(enumerate(map(str.lower, header.cells), header.indent))
        found = [[at for at, title in titles.items() if title in names] for names in _COLUMNS]
        if found[0] and found[1]:
            columns = [places[0] for places in found if places]
            return [_in_columns(line, columns, max(titles)) for line in lines[place + 1 :]]
    return None


def _in_columns(line: _Line, columns: list[int], last: int) -> _Line:
    cells = dict(enumerate(line.cells, line.indent))
    if max(cells) > last:
        line.refuse("this has more fields than the header. Name each column.")
    return replace(line, cells=[cells.get(column, "") for column in columns])


def _without_heading(lines: list[_Line]) -> list[_Line]:
    """Drop any other title or header: in a connected graph, a link shares a node with another."""
    mentions = Counter(node for line in lines for node in set(line.cells[:2]))

    def is_heading(line: _Line) -> bool:
        return not _is_numbered(line) and all(mentions[node] == 1 for node in line.cells[:2])

    links = list(dropwhile(is_heading, lines[:-1])) + lines[-1:]
    if len(links) < len(lines):
        header, width = lines[-len(links) - 1], len(links[0].cells)
        if len(header.cells) == width == 3 and not re.match("w$|.*weight", header.cells[2].lower()):
            header.refuse(f"the third column is {header.cells[2]}. Name it weight, or remove it.")
    return links


def _is_numbered(line: _Line) -> bool:
    return all(_WHOLE.fullmatch(cell) for cell in line.cells[:2])


def _ends(line: _Line, numbered: bool) -> list[Any]:
    if len(line.cells) not in (2, 3) or not all(line.cells[:2]):
        line.refuse("this is not a link. Write two nodes, and then a weight if you want one.")
    if any(cell.startswith("#") for cell in line.cells[:2]):
        line.refuse("a spreadsheet's error stands where a node should. Correct it.")
    if not numbered:
        return line.cells[:2]
    if not _is_numbered(line):
        line.refuse("the other nodes are whole numbers. Number every node, or name every node.")
    return [int(_WHOLE.sub(r"\1", cell)) for cell in line.cells[:2]]


def _weight(line: _Line, weighted: bool, has_commas: bool) -> dict[str, float]:
    if weighted != (len(line.cells) == 3):
        line.refuse("only some links have a weight. Give one to all of them, or to none.")
    if not weighted:
        return {}
    typed = line.cells[2]
    if has_commas and (mark := _THOUSANDS.fullmatch(typed)):
        line.refuse(
            f"the '{mark[1]}' in {typed} may mark decimals or thousands. Write the weights with "
            "decimal points, and no other marks."
        )
    try:
        weight = float(typed.replace(",", "."))
    except ValueError:
        weight = nan
    if not 0 <= weight < inf:
        line.refuse(f"the weight {typed!r} is not a number of at least 0. Correct it.")
    return {"weight": weight}
