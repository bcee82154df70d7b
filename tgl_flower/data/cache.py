"""Prepared arrays on disk, which the processes of one machine build once and share."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from tgl_flower.errors import SettingError

Arrays = dict[str, NDArray[Any]]


def cache_folder() -> Path:
    """Beside Hugging Face's own caches, and so moved by the same variable."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("HF_HOME") or caches / "huggingface", "tgl-flower").expanduser()


def digest(value: object) -> str:
    """A short name for a value."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


@contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Keep other processes from an entry of the cache."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{entry}.lock"):
            yield
    except OSError as error:
        raise SettingError(
            f"Cannot write the cache in {entry.parent}: {error}. Set the environment variable "
            "HF_HOME to a folder that you can write to and that has room."
        ) from error


def cached(recipe: object, state: str, build: Callable[[], Arrays]) -> Arrays:
    """What `build` gives. A new state of the data, or new code, replaces the recipe's old entry."""
    code = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    libraries = [version(name) for name in ("numpy", "pillow")]
    slot = cache_folder() / digest(recipe)
    entry, partial = slot / digest((state, code, libraries)), slot / "partial"
    with locked(slot):
        if not entry.exists():
            arrays = build()
            shutil.rmtree(slot, ignore_errors=True)
            partial.mkdir(parents=True)
            for name, array in arrays.items():
                np.save(partial / name, array, allow_pickle=False)
            partial.rename(entry)
        # Mapped, so that the workers on one machine share a single copy.
        return {file.stem: np.load(file, mmap_mode="c") for file in entry.glob("*.npy")}
