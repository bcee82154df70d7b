"""The run folder: what a run leaves behind."""

import hashlib
import json
import re
import time
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from safetensors.numpy import save

from tgl_flower.app.server import Round
from tgl_flower.app.settings import Settings
from tgl_flower.errors import SettingError

FORMAT_VERSION = 1

_FILES = "config.yaml", "metrics.jsonl", "summary.json", "model.safetensors"


@dataclass
class Summary:
    """The contents of `summary.json`."""

    format_version: int = FORMAT_VERSION
    status: str = "failed"
    error: str | None = None
    rounds: int = 0
    seconds: float = 0.0
    edges_per_round: float = 0
    bytes_sent: int = 0
    accuracy: dict[str, float] | None = None


def new_folder(name: str) -> Path:
    """Make a folder under `runs/` that nothing else is using."""
    stem = Path("runs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}").resolve()
    for attempt in count(1):
        folder = stem if attempt == 1 else Path(f"{stem}_{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise _unwritable(folder, error) from error
        break
    return folder


def job_folder(sweep: Path, job_name: str) -> Path:
    """Where a job of a sweep goes, whatever characters its settings hold."""
    name = re.sub(r"[^\w.,=+-]", "_", job_name, flags=re.ASCII)[:200]
    digest = hashlib.sha256(job_name.encode()).hexdigest()[:8]
    return sweep / (name if name == job_name else f"{name}-{digest}")


def require_free(folder: Path) -> None:
    """Refuse a folder in which a run would overwrite anything."""
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise SettingError(
            f"{folder} already holds a run ({taken[0]}), and it stays as it is. "
            "Choose another out, or move that folder."
        )


class RunFolder:
    """Writes one run as it goes."""

    def __init__(self, path: Path, settings: Settings | None) -> None:
        """Claim `path`. A job whose settings could not be read has only a summary."""
        self.path = path
        self.summary = Summary()
        self._last: Round | None = None
        self._edges = 0
        require_free(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            # Of two runs that start at once, only one can create this file.
            (path / "metrics.jsonl").touch(exist_ok=False)
        except OSError as error:
            raise _unwritable(path, error) from error
        if settings is not None:
            config = {"format_version": FORMAT_VERSION, **asdict(settings), "out": str(path)}
            self._write("config.yaml", OmegaConf.to_yaml(config).encode())

    def record(self, done: Round) -> None:
        """Append a round to `metrics.jsonl`."""
        line: dict[str, Any] = {"round": done.number, "seconds": done.seconds}
        line |= {"train_loss": done.train_loss, **asdict(done.mixing)}
        if done.accuracy is not None:
            line["accuracy"] = self.summary.accuracy = done.accuracy
        with (self.path / "metrics.jsonl").open("a") as metrics:
            metrics.write(json.dumps(line) + "\n")
        self._last, self._edges = done, self._edges + done.mixing.edges
        self.summary.rounds = done.number
        self.summary.seconds += done.seconds
        self.summary.bytes_sent += done.mixing.bytes_sent
        whole, rest = divmod(self._edges, done.number)
        self.summary.edges_per_round = self._edges / done.number if rest else whole

    def finish(self, status: str, error: str | None = None) -> None:
        """Write the mean model of the last whole round, and then the summary."""
        if self._last is not None:
            arrays = {name: array.numpy() for name, array in self._last.mean_model.items()}
            self._write("model.safetensors", save(arrays))
        self.summary.status, self.summary.error = status, error
        self._write("summary.json", json.dumps(asdict(self.summary), indent=2).encode() + b"\n")

    def _write(self, name: str, data: bytes) -> None:
        partial = self.path / f".{name}.partial"
        partial.write_bytes(data)
        partial.replace(self.path / name)


def _unwritable(folder: Path, error: OSError) -> SettingError:
    return SettingError(f"Cannot write a run to {folder}: {error.strerror}. Choose another out.")
