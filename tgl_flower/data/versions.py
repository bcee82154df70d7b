"""Where a dataset is, and a cheap mark that changes whenever it does."""

import os
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from tgl_flower.data.cache import cache_folder, digest, locked
from tgl_flower.errors import SettingError

HUB_CHECK_SECONDS = 24 * 3600


def locate(data: str) -> tuple[str, str]:
    """A local source's full path and its files' state, or a Hub id and its commit, if known."""
    path = Path(data).expanduser()
    if path.exists():
        path = path.absolute()
        states = [(file, file.stat()) for file in files_in(path)]
        # No program can set ctime, so this also sees a copy that kept its date.
        marks = [(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for file, s in states]
        return str(path), digest(marks)
    if path.is_absolute() or path.suffix.lower() in {".csv", ".tsv", ".jsonl", ".parquet"}:
        raise SettingError(
            f"Cannot load the dataset {data}: there is nothing at {path.absolute()}. Set data to "
            "a file or folder that exists, or to a Hub id."
        )
    return data, _hub_commit(data)


def files_in(path: Path) -> list[Path]:
    """A folder's files at any depth, or a file itself. Those that a system hides are left out."""
    if not path.is_dir():
        return [path]
    files = []
    for folder, inner, names in os.walk(path, onerror=_refuse, followlinks=True):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__")))
        files += [Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))]
    return [file for file in files if file.exists()]


def _refuse(error: OSError) -> None:
    raise SettingError(f"Cannot list {error.filename}: {error.strerror}. Make it readable.")


def _hub_commit(name: str) -> str:
    """Asked once a day, so that a run's workers agree and do not each wait for the network."""
    note = cache_folder() / f"{quote(name, safe='')[:200]}.commit"
    with locked(note):
        if not note.exists() or time.time() - note.stat().st_mtime > HUB_CHECK_SECONDS:
            from huggingface_hub import dataset_info

            note.touch()
            with suppress(Exception):  # its type depends on which HTTP library the client uses
                note.write_text(dataset_info(name, timeout=2).sha or "")
        return note.read_text()
