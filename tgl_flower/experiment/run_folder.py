"""The run folder: what a run leaves behind."""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock
from omegaconf import OmegaConf
from safetensors.numpy import save

from tgl_flower.app.server import Round
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import protocol_of
from tgl_flower.app.workload import workload_here
from tgl_flower.errors import RunError, SettingError
from tgl_flower.experiment.report.at_end import REPORT_FILES, write_run_report
from tgl_flower.experiment.report.runs import FORMAT_VERSION, SUMMARY
from tgl_flower.experiment.summary import Summary, Target, json_number, line_of
from tgl_flower.files import claim, reading, replace_whole, sync, unwritable
from tgl_flower.protocols import Tiered, theory

_LINES = "metrics.jsonl", "leaves.jsonl"
_FILES = (
    "config.yaml",
    *_LINES,
    "checkpoint",
    SUMMARY,
    "model.safetensors",
    "preprocessing.json",
    *REPORT_FILES,
    "tensorboard",
)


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
            raise unwritable(folder, error) from error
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
            "Choose another out, move that folder, or go on with it: `tgl resume`."
        )


class RunFolder:
    """Writes one run as it goes. No other run can use the folder until `release`."""

    def __init__(
        self, path: Path, settings: Settings | None, done: int = 0, lock: BaseFileLock | None = None
    ) -> None:
        """Claim `path`, or with its `lock` take up its run after round `done`.

        A job whose settings could not be read has only a summary.
        """
        self.path = path
        self.summary = Summary()
        self._last: Round | None = None
        self._settings = settings
        self._lock = lock or claim(path)
        if lock is None:
            require_free(path)
        lines = {name: self._lines_until(name, done) for name in _LINES}
        with reading(path / "metrics.jsonl", "Restore it."):
            for line in lines["metrics.jsonl"]:
                self.summary.add(json.loads(line))
        if len(lines["metrics.jsonl"]) != done:
            raise SettingError(
                f"{path / 'metrics.jsonl'} lacks some of the {done} rounds that the checkpoint has "
                f"done. Restore it, or delete {path / 'checkpoint'} to begin the run again."
            )
        if settings is not None:
            if settings.target_accuracy is not None:
                self.summary.target = Target(settings.target_accuracy)
            if lock is not None:  # first, as it may say that the run has finished
                self._write_summary()
                for name in REPORT_FILES:
                    (path / name).unlink(missing_ok=True)
            config = {"format_version": FORMAT_VERSION, **asdict(settings), "out": str(path)}
            self.write("config.yaml", OmegaConf.to_yaml(config).encode())
            for name, its in lines.items():
                self.write(name, b"".join(its))
            self._write_summary()

    def record(self, done: Round) -> None:
        """Append a round to `metrics.jsonl`."""
        if done.evaluation is not None:
            leaves = done.evaluation.leaves.items()
            each = {name: [json_number(x) for x in values.tolist()] for name, values in leaves}
            self._append("leaves.jsonl", {"round": done.number, **each})
        self._append("metrics.jsonl", line := line_of(done))
        self._last = done
        self.summary.add(line)
        if done.ends_by:
            self.summary.end(done.ends_by)

    def flush(self) -> None:
        """Put the rounds so far on the disk, as a checkpoint counts on them."""
        with self._writing():
            for name in _LINES:
                sync(self.path / name)
        self._write_summary()

    def finish(self, status: str, error: str | None = None) -> None:
        """Write the mean model of the last whole round, and then the summary."""
        if self._last is not None and self._settings is not None:
            workload = workload_here(self._settings)
            arrays = {name: array.numpy() for name, array in self._last.mean_model.items()}
            self.write("model.safetensors", save(workload.state.state_dict(arrays)))
            self.write("preprocessing.json", workload.data.encoding.to_json().encode())
            with suppress(SettingError):  # a user's protocol may have no plan for a later round
                self.summary.theory = _theory(self._settings)
        self.summary.status, self.summary.error = status, error
        self._write_summary()

    def write(self, name: str, data: bytes) -> None:
        """Replace a file, whole or not at all."""
        with self._writing():
            replace_whole(self.path / name, data)

    def release(self) -> None:
        """Leave the run's report, and let other runs use the folder."""
        try:
            write_run_report(self.path, self._settings)
        finally:
            self._lock.release(force=True)

    def _lines_until(self, name: str, last: int) -> list[bytes]:
        """A file's whole lines, up to a round. A kill may have cut off a later one."""
        lines, path = [], self.path / name
        with (
            reading(path, "Restore it."),
            suppress(FileNotFoundError, ValueError),
            path.open("rb") as file,
        ):
            for line in file:
                if not line.endswith(b"\n") or json.loads(line)["round"] > last:
                    break
                lines.append(line)
        return lines

    def _write_summary(self) -> None:
        self.write(SUMMARY, json.dumps(asdict(self.summary), indent=2).encode() + b"\n")

    def _append(self, name: str, line: dict[str, Any]) -> None:
        with self._writing(), (self.path / name).open("a") as lines:
            lines.write(json.dumps(line) + "\n")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot write to {self.path}: {error.strerror}. Its checkpoints are intact. Make "
                "room, and resume the run."
            ) from error


def _theory(settings: Settings) -> dict[str, Any]:
    protocol, leaves = protocol_of(settings), settings.num_leaves
    facts = theory.describe(protocol, leaves, settings.seed)
    if isinstance(protocol, Tiered) and "beta_tgl" in facts:
        constants = vars(settings.theory) | {"rounds": settings.num_rounds}
        facts["step_size"] = theory.step_size(protocol, leaves, **constants)
    return facts
