"""Checkpoints on disk: each a folder of safetensors files and one JSON file that vouches for them.

A checkpoint is written under another name and then renamed, so it is whole or not there at all.
"""

import json
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from logging import getLogger
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from tgl_flower.errors import RunError, SettingError, require_known_format
from tgl_flower.files import sync, write_durably

log = getLogger("flwr")

FORMAT_VERSION = 1

_KEPT = 2  # so that one damaged later has another behind it
_FILE_BYTES = 16_000_000  # small models share a file, up to about this size
_WORK_PER_SAVE = 40  # the run goes on for this many times as long as a checkpoint takes
_GUESSED_SECONDS, _GUESSED_BYTES_PER_SECOND = 0.02, 300e6  # until one has been timed

Vectors = Iterable[tuple[str, NDArray[Any]]]


@dataclass(frozen=True)
class Snapshot:
    """A run between two rounds. Its vectors are read one at a time."""

    round_number: int
    state: dict[str, Any]
    vectors: Callable[[], Vectors]


class _Damaged(Exception):
    pass


class Checkpoints:
    """The checkpoints of one run. `identity` is whatever must not change between its parts."""

    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        self._folder = folder
        self._identity = json.loads(json.dumps(identity, default=_plain))
        self._since = time.monotonic()
        self._seconds: float | None = None

    def due(self, num_bytes: Callable[[], int]) -> bool:
        """Whether one now would keep them to a small share of the time. Only the first is sized."""
        seconds = self._seconds or _GUESSED_SECONDS + num_bytes() / _GUESSED_BYTES_PER_SECOND
        return time.monotonic() - self._since >= _WORK_PER_SAVE * seconds

    def save(self, snapshot: Snapshot) -> None:
        """Write a checkpoint. The earlier ones are untouched until it is safely on disk."""
        began, unfinished = time.monotonic(), self._folder / "partial"
        final = self._folder / f"round-{snapshot.round_number}"
        try:
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            self._write(unfinished, snapshot)
            # Any of this round or a later one was damaged, or the run would have begun there.
            older = [path for number, path in self._found() if number < snapshot.round_number]
            self._discard(path for _, path in self._found() if path not in older)
            unfinished.rename(final)
            sync(self._folder)
            self._discard(older[_KEPT - 1 :])
        except OSError as error:
            shutil.rmtree(unfinished, ignore_errors=True)
            raise RunError(
                f"Cannot write a checkpoint to {self._folder}: {error.strerror}. The earlier ones "
                "are intact. Make room, and resume the run."
            ) from error
        self._since = time.monotonic()
        # One slow write says little about the next, and must not put it off for long.
        self._seconds = min(self._since - began, 2 * (self._seconds or self._since - began))

    def latest(self) -> Snapshot | None:
        """The newest checkpoint that is whole. None if there has been none."""
        damage = []
        for _, path in self._found():
            try:
                snapshot = self._read(path)
            except _Damaged as error:
                damage.append(f"The checkpoint {path} is damaged: {error}.")
                continue
            if damage:
                log.warning("%s Going on from round %d.", " ".join(damage), snapshot.round_number)
            return snapshot
        if damage:
            raise SettingError(
                f"{' '.join(damage)} Restore a copy, or delete {self._folder} to begin the run "
                "again from its first round."
            )
        return None

    def _found(self) -> list[tuple[int, Path]]:
        """The checkpoints and their rounds, newest first."""
        named = {path.name.removeprefix("round-"): path for path in self._folder.glob("round-*")}
        return sorted(((int(n), path) for n, path in named.items() if n.isdecimal()), reverse=True)

    def _discard(self, paths: Iterable[Path]) -> None:
        # By a rename first, so that no kill can leave half a checkpoint under a proper name.
        for path in paths:
            shutil.rmtree(self._folder / "old", ignore_errors=True)
            shutil.rmtree(path.rename(self._folder / "old"))

    def _write(self, folder: Path, snapshot: Snapshot) -> None:
        checksums = {}
        for number, group in enumerate(_in_files(snapshot.vectors())):
            name, data = f"models-{number}.safetensors", safetensors.numpy.save(group)
            checksums[name] = zlib.crc32(data)
            write_durably(folder / name, data)
        content = {
            "format_version": FORMAT_VERSION,
            "round": snapshot.round_number,
            "identity": self._identity,
            "files": checksums,
            "state": snapshot.state,
        }
        content["crc32"] = zlib.crc32(json.dumps(content).encode())
        write_durably(folder / "state.json", json.dumps(content).encode())
        sync(folder)

    def _read(self, folder: Path) -> Snapshot:
        try:
            content = json.loads((folder / "state.json").read_bytes())
            require_known_format(folder, content["format_version"], FORMAT_VERSION)
            if content.pop("crc32") != zlib.crc32(json.dumps(content).encode()):
                raise _Damaged("state.json is not as it was written")
            for name, checksum in content["files"].items():
                if zlib.crc32((folder / name).read_bytes()) != checksum:
                    raise _Damaged(f"{name} is cut short, or not as it was written")
        except SettingError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise _Damaged(f"a file is missing or cut short ({error})") from error
        self._require_same(content["identity"])
        files = [folder / name for name in content["files"]]
        return Snapshot(content["round"], content["state"], partial(_vectors_in, files))

    def _require_same(self, identity: dict[str, Any]) -> None:
        for name, then in identity.items():
            if (now := self._identity.get(name, then)) != then:
                raise SettingError(
                    f"The run in {self._folder} was started with {name}={then}, and now has "
                    f"{name}={now}. Put it back, or start a new run in another folder."
                )


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _in_files(vectors: Vectors) -> Iterator[dict[str, NDArray[Any]]]:
    group, size = {}, 0
    for name, vector in vectors:
        group[name], size = vector, size + vector.nbytes
        if size >= _FILE_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


def _vectors_in(files: Iterable[Path]) -> Vectors:
    for file in files:
        yield from safetensors.numpy.load_file(file).items()
