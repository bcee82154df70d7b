"""Users' paths, and files that neither a crash nor a second run can spoil."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from tgl_flower.errors import SettingError


def absolute(setting: str, path: str) -> Path:
    """The full path that a setting names."""
    try:
        full = Path(path).expanduser().resolve()
        full.exists()  # raises for a name that no file can have
    except (OSError, RuntimeError) as error:
        raise SettingError(f"{setting}={path} is not a usable path ({error}). Change it.") from None
    return full


@contextmanager
def reading(file: Path, way_out: str) -> Iterator[None]:
    """Refuse one of a run's files if reading it fails."""
    try:
        yield
    except Exception as error:  # of the file system, a parser, or a lookup
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise SettingError(f"Cannot read {file} ({cause}). {way_out}") from error


def claim(folder: Path) -> BaseFileLock:
    """Keep other runs out of a folder, until the lock is released or this process ends."""
    lock = FileLock(folder / ".lock", blocking=False, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise SettingError(
            f"Another run is using {folder}. Wait for it to end, stop it, or use another folder."
        ) from None
    except OSError as error:
        raise unwritable(folder, error) from error
    return lock


def unwritable(folder: Path, error: OSError) -> SettingError:
    """The refusal of a folder that cannot be made."""
    return SettingError(f"Cannot write a run to {folder}: {error.strerror}. Choose another folder.")


def write_durably(path: Path, data: bytes) -> None:
    """Write a file that a power cut will not take back."""
    path.write_bytes(data)
    sync(path)


def replace_whole(path: Path, data: bytes) -> None:
    """Replace a file, whole or not at all."""
    unfinished = path.with_name(f".{path.name}.partial")
    try:
        write_durably(unfinished, data)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
