"""Runs the jobs of a command, one or a sweep, for both front doors."""

import json
import logging
import shlex
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Lock

from tgl_flower.app.engines import Engine, GridFor
from tgl_flower.app.preparing import prepare
from tgl_flower.app.settings import Settings
from tgl_flower.app.signals import stop_requested
from tgl_flower.errors import RunError, SettingError
from tgl_flower.experiment.console import Display
from tgl_flower.experiment.jobs import Job
from tgl_flower.experiment.run_folder import RunFolder, job_folder, new_folder, require_free
from tgl_flower.experiment.runner import explain, out_of, run_alone, run_job
from tgl_flower.files import reading

_JOBS = "sweep.json"


def run_jobs(jobs: Sequence[Job], engine: Engine) -> None:
    """Run the jobs and show the results. Raises a `TGLError` unless all finish."""
    with without_flowers_chatter():
        if jobs[0].varied:
            _Sweep(jobs, engine, Display()).run()
        else:
            run_alone(jobs[0].settings(), engine.grid_for, Display())


class _Sweep:
    """Jobs that share a root folder. One that fails does not stop the others."""

    def __init__(self, jobs: Sequence[Job], engine: Engine, display: Display) -> None:
        self._jobs = jobs
        self._engine = engine
        self._display = display
        self._root = _shared_out(jobs)
        self._listed = False
        self._waiting = deque(jobs)
        self._composed: dict[str, Settings] = {}
        self._folders: dict[str, RunFolder] = {}
        # Recorded at the end: a sweep in which no job can start is bad input, and leaves nothing.
        self._unstarted: dict[str, tuple[Settings | None, Exception]] = {}
        self._preparing, self._naming = Lock(), Lock()

    def run(self) -> None:
        try:
            self._lanes = [*self._engine.lanes(self._valid_settings())]
            while self._waiting:  # again, if a lane was retired after the others had ended
                if len(self._lanes) == 1:
                    self._serve(self._lanes[0], labelled=False)
                else:
                    self._serve_together([*self._lanes])
            if not self._folders:
                raise self._why_none_started()
        finally:
            if self._folders:
                self._conclude()
        errors = {job.name: self._folders[job.name].summary.error for job in self._jobs}
        if failed := {name: error for name, error in errors.items() if error}:
            raise RunError(list_failures(failed, len(errors)))

    def _why_none_started(self) -> Exception:
        """Each reason once, with the first job that had it."""
        firsts: dict[str, str] = {}
        errors = [self._unstarted[job.name][1] for job in self._jobs]
        for job, error in zip(self._jobs, errors, strict=True):
            firsts.setdefault(explain(error), job.name)
        if len(firsts) == 1:
            return errors[0]
        kind = SettingError if all(isinstance(e, SettingError) for e in errors) else RunError
        return kind(_listed("No job could start.", {name: why for why, name in firsts.items()}))

    def _valid_settings(self) -> Iterator[Settings]:
        for job in self._jobs:
            with suppress(Exception):  # it comes again in the job's own turn, and is recorded
                self._composed[job.name] = job.settings()
            if job.name in self._composed:
                yield self._composed[job.name]

    def _serve_together(self, lanes: Sequence[GridFor]) -> None:
        """A job's driver mostly waits for its workers, so threads are enough."""
        self._display.say(f"Running {len(self._jobs)} jobs, {len(lanes)} at a time.")
        with ThreadPoolExecutor(len(lanes), "tgl-job") as threads:
            try:
                served = [threads.submit(self._serve, lane, labelled=True) for lane in lanes]
                wait(served)
            except KeyboardInterrupt:  # which only this thread gets
                self._waiting.clear()
                self._engine.interrupt()
                raise
        for lane in served:
            lane.result()

    def _serve(self, grid_for: GridFor, labelled: bool) -> None:
        while grid_for in self._lanes:
            try:
                job = self._waiting.popleft()
            except IndexError:
                return
            _stop_if_asked()
            self._run_job(job, grid_for, Display(job.name) if labelled else self._display)

    def _run_job(self, job: Job, grid_for: GridFor, display: Display) -> None:
        settings = grid = None
        try:
            with self._preparing:  # neither Hydra's parser nor reading data is made for threads
                settings = self._composed.get(job.name) or job.settings()
                settings = prepare(settings)
            grid = grid_for(settings)
            _stop_if_asked()
            run_job(settings, grid, partial(self._make_folder, job.name, settings), display)
        except Exception as error:
            if grid is None and isinstance(error, RunError) and self._retire(grid_for):
                self._waiting.appendleft(job)
            elif job.name not in self._folders:
                self._unstarted[job.name] = settings, error

    def _retire(self, lane: GridFor) -> bool:
        """A lane whose workers are gone would fail every job that is left. The last one must."""
        with self._naming:
            if spare := len(self._lanes) > 1:
                self._lanes.remove(lane)
        return spare

    def _make_folder(self, name: str, settings: Settings | None) -> RunFolder:
        with self._naming:
            self._root = self._root or new_folder("sweep")
            first, self._listed = not self._listed, True
        self._folders[name] = RunFolder(job_folder(self._root, name), settings)
        if first:  # so that the root holds run folders alone
            listing = json.dumps([vars(job) for job in self._jobs]).encode()
            self._folders[name].write(_JOBS, listing)
        return self._folders[name]

    def _conclude(self) -> None:
        for name, (settings, error) in self._unstarted.items():
            folder = self._make_folder(name, settings)
            folder.finish("failed", explain(error))
            folder.release()
        names = [job.name for job in self._jobs if job.name in self._folders]
        self._display.table({name: self._folders[name].summary for name in names})
        self._display.say(f"Run folders: {self._root}")
        ended = [run for run in self._folders.values() if run.summary.status != "interrupted"]
        if len(ended) < len(self._jobs):
            self._display.say(f"To go on with them all: tgl resume {shlex.quote(str(self._root))}")


def list_failures(errors: Mapping[str, str], num_jobs: int) -> str:
    """A message with a line for each job that failed."""
    return _listed(f"{len(errors)} of {num_jobs} jobs failed.", errors)


def _listed(heading: str, errors: Mapping[str, str]) -> str:
    return "\n  ".join([heading, *(f"{name}: {error}" for name, error in errors.items())])


def listed_jobs(root: Path) -> list[Job]:
    """The jobs of the sweeps that have run in a folder, whether or not they got to start."""
    jobs = []
    for file in sorted(root.glob(f"*/{_JOBS}")):
        with reading(file, "Restore it, or delete it."):
            jobs += [Job(**job) for job in json.loads(file.read_bytes())]
    return list({job.name: job for job in jobs}.values())


def _stop_if_asked() -> None:
    if stop_requested.is_set():
        raise KeyboardInterrupt


def _shared_out(jobs: Sequence[Job]) -> Path | None:
    """The `out` that the jobs share, if they have one. No job's folder may be taken."""
    for job in jobs:
        with suppress(SettingError):
            settings = job.settings()
            break
    else:
        return None
    if root := out_of(settings):
        for folder in [root, *(job_folder(root, job.name) for job in jobs)]:
            require_free(folder)
    return root


@contextmanager
def without_flowers_chatter() -> Iterator[None]:
    """Flower's strategies log several lines a round, which would bury the progress."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
