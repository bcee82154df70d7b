"""Finds run folders and reads them, with plain JSON and YAML."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from tgl_flower.errors import SettingError, require_known_format
from tgl_flower.files import absolute, reading

FORMAT_VERSION = 1  # of the run folder
SPREAD = "mean", "min", "q25", "median", "q75", "max"
STRUCTURE, SUMMARY = "structure.json", "summary.json"

Table = dict[str, NDArray[np.float64]]  # columns of one length, with NaN for null

_PER_ROUND = "round", "seconds", "edges", "bytes_sent", "train_loss", "cd_ratio"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WAY_OUT = "Restore it, or leave that run out."


@dataclass(frozen=True)
class Run:
    """What a report needs of a run. Its numbers are from `metrics.jsonl`, which is never behind."""

    name: str
    settings: dict[str, Any]  # by whole key; empty for a job whose settings could not be read
    status: str
    error: str | None
    measure: str  # accuracy or rmse
    rounds: Table  # `bytes_sent` is the total so far
    scores: Table  # a row for each evaluation: round, bytes_sent, SPREAD and mean_model
    structure: dict[str, Any]  # empty unless the run lived to write it

    @property
    def num_rounds(self) -> int:
        """The rounds that it completed."""
        return len(self.rounds["round"])

    @property
    def state(self) -> str:
        """Its status, and for a run that did not finish how far it got."""
        if self.status == "finished":
            return self.status
        when = f"after round {self.num_rounds:,}" if self.num_rounds else "before its first round"
        return f"{self.status} {when}"


def read_runs(folders: Sequence[str]) -> list[Run]:
    """Every run in or under these folders, once."""
    paths: dict[Path, None] = {}
    for folder in folders:
        found = sorted(_runs_under(absolute("DIR", folder)), key=lambda path: in_order(str(path)))
        if not found:
            raise SettingError(
                f"{folder} holds no run. Give a folder that `tgl run` wrote, or one above it."
            )
        paths |= dict.fromkeys(found)
    shared, uses = os.path.commonpath(list(paths)), Counter(path.name for path in paths)
    return [
        read_run(path, path.name if uses[path.name] == 1 else str(path.relative_to(shared)))
        for path in paths
    ]


def read_run(path: Path, name: str) -> Run:
    """The run in a folder, even one that was killed or is still going."""
    config, summary = read_mapping(path / "config.yaml"), read_mapping(path / SUMMARY)
    for version in (config.pop("format_version", 1), summary.get("format_version", 1)):
        require_known_format(path, version, FORMAT_VERSION)
    with reading(path / "metrics.jsonl", _WAY_OUT):
        measure, rounds, scores = _tables(list(lines_of(path)))
    status, error = printable(summary.get("status", "interrupted")), summary.get("error")
    error = error and "\n".join(map(printable, str(error).splitlines()))
    settings, structure = _printable_settings(config), read_mapping(path / STRUCTURE)
    return Run(printable(name), settings, status, error, measure, rounds, scores, structure)


def read_mapping(file: Path, way_out: str = _WAY_OUT) -> dict[str, Any]:
    """One of a run's JSON or YAML files, or nothing if it is not there."""
    with reading(file, way_out), suppress(FileNotFoundError):
        text = file.read_bytes()
        return dict(json.loads(text) if file.suffix == ".json" else yaml.load(text, _LOADER))
    return {}


def lines_of(folder: Path) -> Iterator[dict[str, Any]]:
    """The whole lines of a run's `metrics.jsonl`. A kill may have cut off the last."""
    with suppress(FileNotFoundError), (folder / "metrics.jsonl").open("rb") as file:
        yield from (json.loads(line) for line in file if line.endswith(b"\n"))


def by_whole_key(nested: Mapping[str, Any], joint: str = ".") -> dict[str, Any]:
    """Nested values under keys such as `task.lr`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= {f"{key}{joint}{k}": its for k, its in by_whole_key(value, joint).items()}
        else:
            flat[key] = value
    return flat


def printable(value: object) -> str:
    """Text without control characters, or the bytes of a file name that are not UTF-8."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in str(value))


def in_order(text: str) -> list[Any]:
    """A key that sorts `seed=2` before `seed=10`."""
    parts = re.split(r"(\d+(?:\.\d+)?)", text)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]


def _runs_under(root: Path) -> Iterator[Path]:
    for folder, below, files in os.walk(root):
        # A run is known by its format version, since other tools use these names too.
        for name in {"config.yaml", SUMMARY} & set(files):
            with reading(file := Path(folder, name), _WAY_OUT):
                if b"format_version" in file.read_bytes():
                    yield Path(folder)
                    break
        below[:] = [name for name in below if not name.startswith(".")]


def _tables(lines: list[dict[str, Any]]) -> tuple[str, Table, Table]:
    def column(values: list[Any]) -> NDArray[np.float64]:
        return np.array(values, dtype=float)

    rounds = {name: column([line[name] for line in lines]) for name in _PER_ROUND}
    rounds["bytes_sent"] = rounds["bytes_sent"].cumsum()
    measure = "rmse" if any("rmse" in line for line in lines) else "accuracy"
    scored = [place for place, line in enumerate(lines) if measure in line]
    scores = {name: rounds[name][scored] for name in ("round", "bytes_sent")}
    scores |= {name: column([lines[at][measure][name] for at in scored]) for name in SPREAD}
    scores["mean_model"] = column([lines[at]["mean_model"].get(measure) for at in scored])
    return measure, rounds, scores


def _printable_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        printable(key): value if isinstance(value, int | float | None) else printable(value)
        for key, value in by_whole_key(config).items()
    }
