"""Copies a run's metrics to TensorBoard's event files, as its rounds end."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tgl_flower.app.server import Round
from tgl_flower.experiment.report.runs import by_whole_key, lines_of
from tgl_flower.experiment.summary import line_of

_FLUSH_SECONDS = 10


@contextmanager
def tensorboard_log(path: Path, wanted: bool) -> Iterator[Callable[[Round], None]]:
    """A function that logs a round, after those that the run folder has."""
    if not wanted:
        yield lambda _: None
        return
    from torch.utils.tensorboard.writer import SummaryWriter

    # A run that was killed has logged rounds that it will now repeat.
    for events in (path / "tensorboard").glob("events.out.tfevents.*"):
        events.unlink()
    writer = SummaryWriter(str(path / "tensorboard"), max_queue=1000, flush_secs=_FLUSH_SECONDS)
    with closing(writer):
        for line in lines_of(path):
            _log(writer, line)
        yield lambda done: _log(writer, line_of(done))


def _log(writer: Any, line: Mapping[str, Any]) -> None:
    for tag, number in by_whole_key(line, "/").items():
        if number is not None and tag != "round":
            writer.add_scalar(tag, number, line["round"])
