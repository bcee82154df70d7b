"""One file as a sheet: CSV as a spreadsheet saves it, JSON Lines or Parquet."""

import csv
import io
import json
from contextlib import suppress
from itertools import islice
from mmap import mmap
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tgl_flower.data.cache import cache_folder
from tgl_flower.data.memory import require_memory
from tgl_flower.data.records import Sheet, folded
from tgl_flower.errors import SettingError

DELIMITERS = ",;\t|"
TITLE_ROWS = 50
TOTALS = ("total", "totals", "grand total", "sum")


def read_sheet(path: Path, label: str) -> Sheet:
    """A file, by its extension. The label's name tells a header from a title above it."""
    try:
        match path.suffix.lower():
            case ".parquet":
                return _read_parquet(path)
            case ".jsonl" | ".ndjson":
                return _read_json_lines(path)
            case ".csv" | ".tsv" | ".txt":
                return _read_csv(path, label)
    except (OSError, pa.ArrowException) as error:
        reason = str(error).partition("\n")[0]
        raise SettingError(
            f"Cannot read {path}: {reason}. Check the file, and the disk."
        ) from error
    raise SettingError(
        f"Cannot read {path}: it is not a .csv, .tsv, .parquet or .jsonl file. Save it as one."
    )


def arrow_sheet(name: str, table: pa.Table) -> Sheet:
    """A table, with what `datasets` and pandas noted about its columns. Nothing is copied."""
    notes = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = notes.get("info", {}).get("features", {})
    names = {c: kind["names"] for c, kind in features.items() if "names" in kind}
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    frame = table.replace_schema_metadata().to_pandas(types_mapper=pd.ArrowDtype)
    return Sheet(name, frame, class_names=names, saved_index=index)


def _read_parquet(path: Path) -> Sheet:
    # Unpacked on disk and mapped, as a file of photos may be far larger than their resized pixels.
    with pq.ParquetFile(path, pre_buffer=False) as file, TemporaryFile(dir=cache_folder()) as copy:
        with pa.ipc.new_stream(copy, file.schema_arrow) as writer:
            for batch in file.iter_batches(1024):
                writer.write(batch)
        copy.flush()
        table = pa.ipc.open_stream(pa.py_buffer(mmap(copy.fileno(), 0))).read_all()
    parts = table.flatten()
    for name in table.column_names:
        # The cache would not see a change to files elsewhere.
        if {f"{name}.bytes", f"{name}.path"} <= set(parts.column_names):
            linked = pc.and_(parts[f"{name}.bytes"].is_null(), parts[f"{name}.path"].is_valid())
            if (row := pc.index(linked, True).as_py()) >= 0:
                raise SettingError(
                    f"The column {name!r} has a path but no bytes in row {row} of {path}. Embed "
                    "the files, or set data to a folder with a subfolder of images for each class."
                )
    return arrow_sheet(str(path), table)


def _text(path: Path) -> str:
    require_memory(20 * path.stat().st_size, f"Reading {path}", "Save it as Parquet.")
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, and no BOM is kept
    except UnicodeDecodeError as error:
        line = len(data[: error.end].splitlines())
        raise SettingError(
            f"Line {line} of {path} is not Unicode, and the file does not say which encoding it "
            'has. Save it as UTF-8, which a spreadsheet calls "CSV UTF-8".'
        ) from error


def _read_json_lines(path: Path) -> Sheet:
    rows = {}
    for number, line in enumerate(io.StringIO(_text(path), newline=None), 1):
        if line.strip():
            with suppress(json.JSONDecodeError):
                rows[number] = json.loads(line)
            if not isinstance(rows.get(number), dict):
                raise SettingError(
                    f"Line {number} of {path} is not a JSON object. Write each row as one whole "
                    "object, on a line of its own."
                )
    return Sheet(str(path), pd.DataFrame(rows.values(), list(rows), dtype=object), "line")


def _read_csv(path: Path, label: str) -> Sheet:
    text = _text(path)
    csv.field_size_limit(2**31 - 1)
    delimiter, titles, header = _find_header(text, label)
    lines = islice(io.StringIO(text, newline=None), titles, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, titles + 1
    try:
        for cells in reader:
            if "".join(cells[len(header) :]).strip():
                raise csv.Error(f"it has {len(cells)} cells, and the header has {len(header)}")
            if "".join(cells).strip() and cells != header:  # joined files repeat their header
                rows[line] = (cells + [""] * len(header))[: len(header)]
            line = titles + reader.line_num + 1
    except csv.Error as error:
        raise SettingError(
            f"Cannot read line {line} of {path}: {error}. Put a cell that holds {delimiter!r} or "
            "a quote in double quotes, and write its own quotes twice."
        ) from error
    _refuse_total(rows, path)
    names = [name.strip() for name in header]
    frame = pd.DataFrame(rows.values(), list(rows), names, dtype="string[pyarrow]")
    frame = frame.loc[:, (frame.columns != "") | frame.ne("").any().to_numpy(bool)]
    return Sheet(str(path), frame, "line", _has_decimal_commas(frame, delimiter))


def _refuse_total(rows: dict[int, list[str]], path: Path) -> None:
    firsts = [folded(next(filter(str.strip, cells))).rstrip(":") for cells in rows.values()]
    if firsts and firsts[-1] in TOTALS and firsts.count(firsts[-1]) == 1:
        raise SettingError(f"Line {max(rows)} of {path} is a total, not a sample. Remove it.")


def _find_header(text: str, label: str) -> tuple[str, int, list[str]]:
    """The delimiter, the lines above the header, and the header: the first row with the label."""
    found = []
    for delimiter in DELIMITERS:
        lines = io.StringIO(text[:1_000_000], newline=None)
        reader, above = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
        for cells in islice(reader, TITLE_ROWS):
            names = [folded(cell) for cell in cells if cell.strip()]
            rank = (len(names) > 1, folded(label) in names, bool(names), -above, len(names))
            found.append((rank, (delimiter, above, cells)))
            above = reader.line_num
    return max(found, key=lambda each: each[0])[1] if found else (",", 0, [])


def _has_decimal_commas(frame: pd.DataFrame, delimiter: str) -> bool:
    """By the cells that settle it, as 1,5 does and 1,500 does not, or else by the delimiter."""
    votes = dict.fromkeys(",.", 0)
    for _, cells in frame.items():
        cells = cells.str.strip()
        for mark in votes:
            decimal = cells.str.fullmatch(rf"[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?")
            thousands = cells.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
            votes[mark] += int((decimal & ~thousands).sum())
    return votes[","] > votes["."] if any(votes.values()) else delimiter == ";"
