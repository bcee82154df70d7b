"""The run folder: what a run leaves behind."""

import hashlib
import json
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from math import isfinite
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from safetensors.numpy import save

from tgl_flower.app.methods import Mixing
from tgl_flower.app.server import Round, workload_here
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import protocol_of
from tgl_flower.errors import SettingError
from tgl_flower.protocols import Tiered, theory

FORMAT_VERSION = 1

_FILES = (
    "config.yaml",
    "metrics.jsonl",
    "leaves.jsonl",
    "summary.json",
    "model.safetensors",
    "preprocessing.json",
)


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
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # the other measures
    theory: dict[str, Any] = field(default_factory=dict)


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
        self._settings = settings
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
        line: dict[str, Any] = {
            "round": done.number,
            "seconds": done.seconds,
            "train_loss": done.train_loss,
        }
        line |= _measures(done.mixing)
        if done.evaluation is not None:
            leaves, mean_model = done.evaluation.leaves, done.evaluation.mean_model
            scores: dict[str, Any] = done.evaluation.spreads()
            scores["mean_model"] = {name: _number(x) for name, x in mean_model.items()}
            line |= scores
            self.summary.accuracy, self.summary.scores = scores.pop("accuracy", None), scores
            each = {name: [_number(x) for x in v.tolist()] for name, v in leaves.items()}
            self._append("leaves.jsonl", {"round": done.number, **each})
        self._append("metrics.jsonl", line)
        self._last, self._edges = done, self._edges + done.mixing.edges
        self.summary.rounds = done.number
        self.summary.seconds += done.seconds
        self.summary.bytes_sent += done.mixing.bytes_sent
        whole, rest = divmod(self._edges, done.number)
        self.summary.edges_per_round = self._edges / done.number if rest else whole

    def finish(self, status: str, error: str | None = None) -> None:
        """Write the mean model of the last whole round, and then the summary."""
        if self._last is not None and self._settings is not None:
            workload = workload_here(self._settings)
            arrays = {name: array.numpy() for name, array in self._last.mean_model.items()}
            self._write("model.safetensors", save(workload.state.state_dict(arrays)))
            self._write("preprocessing.json", workload.data.encoding.to_json().encode())
            with suppress(SettingError):  # a user's protocol may have no plan for a later round
                self.summary.theory = _theory(self._settings)
        self.summary.status, self.summary.error = status, error
        self._write("summary.json", json.dumps(asdict(self.summary), indent=2).encode() + b"\n")

    def _append(self, name: str, line: dict[str, Any]) -> None:
        with (self.path / name).open("a") as lines:
            lines.write(json.dumps(line) + "\n")

    def _write(self, name: str, data: bytes) -> None:
        partial = self.path / f".{name}.partial"
        partial.write_bytes(data)
        partial.replace(self.path / name)


def _measures(mixing: Mixing) -> dict[str, Any]:
    edges, dropped = vars(mixing.traffic), mixing.dropped_gradients
    return {
        "edges": mixing.edges,
        "bytes_sent": mixing.bytes_sent,
        "edges_at": edges,
        "bytes_at": {name: count * mixing.model_bytes for name, count in edges.items()},
        "cd_before": mixing.cd_before,
        "cd_after": mixing.cd_after,
        "cd_ratio": mixing.cd_after / mixing.cd_before if mixing.cd_before else None,
        **({} if dropped is None else {"dropped_gradients": dropped}),
    }


def _number(value: float) -> float | None:
    return value if isfinite(value) else None  # JSON has no NaN


def _theory(settings: Settings) -> dict[str, Any]:
    protocol, leaves = protocol_of(settings), settings.num_leaves
    facts = theory.describe(protocol, leaves, settings.seed)
    if isinstance(protocol, Tiered) and "beta_tgl" in facts:
        constants = vars(settings.theory) | {"rounds": settings.num_rounds}
        facts["step_size"] = theory.step_size(protocol, leaves, **constants)
    return facts


def _unwritable(folder: Path, error: OSError) -> SettingError:
    return SettingError(f"Cannot write a run to {folder}: {error.strerror}. Choose another out.")
