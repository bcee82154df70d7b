"""What a run shows: a heading, its progress, and the table at the end."""

import time
from collections.abc import Iterable, Iterator, Mapping
from math import inf, isnan

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress
from rich.table import Table

from tgl_flower.app.protocol_settings import AveragingSettings
from tgl_flower.app.server import Round
from tgl_flower.app.settings import Settings
from tgl_flower.app.workload import workload_here
from tgl_flower.experiment.summary import Summary

_QUIET_SECONDS = 10
_FORMATS = {
    "accuracy": ".1%",
    "rmse": ".4g",
    "validation_accuracy": ".1%",
    "validation_rmse": ".4g",
}


class Display:
    """Prints to standard output, which `flwr run --stream` passes on."""

    def __init__(self, label: str = "") -> None:
        """A job that runs beside others has a `label` on each of its lines, and no bar."""
        self._label = label
        # Users' paths and names stay text, and a path is never broken across lines.
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        if not self._console.is_terminal:
            self._console.width = 200

    def say(self, text: str) -> None:
        """Print a line."""
        self._console.print(f"[{self._label}] {text.strip()}" if self._label else text)

    def heading(self, settings: Settings) -> None:
        """Say what is about to run."""
        task, protocol = settings.task, settings.protocol
        usual = [(name, getattr(AveragingSettings, name)) for name in ("relay_timeout", "quorum")]
        keywords = [pair for pair in protocol.keywords().items() if pair not in usual]
        given = [
            f"{key}={value}" for key, value in keywords if value or (value == 0 and "budget" in key)
        ]
        name = f"{protocol.name} ({', '.join(given)})" if given else protocol.name
        self.say(
            f"\n{name} on {task.name}: {settings.num_leaves} leaves, {task.model}, "
            f"{task.partition} split, seed {settings.seed}"
        )
        for note in workload_here(settings).notes:
            self.say(f"  {note}")

    def progress(self, rounds: Iterable[Round], total: int) -> Iterator[Round]:
        """Pass the rounds on, with a bar on a terminal, and a line now and then anywhere."""
        if self._console.is_terminal and not self._label:
            rounds = self._with_bar(rounds, total)
        shown = time.monotonic()
        for done in rounds:
            yield done
            if done.evaluation or done.number == 1 or time.monotonic() - shown > _QUIET_SECONDS:
                shown = time.monotonic()
                spreads = done.evaluation.spreads() if done.evaluation else {}
                shown_scores = (name for name in _FORMATS if name in spreads)
                score = "".join(f"  {n} {spreads[n]['mean']:{_FORMATS[n]}}" for n in shown_scores)
                loss = (
                    "no leaf trained" if isnan(done.train_loss) else f"loss {done.train_loss:.3f}"
                )
                self.say(
                    f"  round {done.number:>{len(str(total))}}/{total}  {loss}"
                    f"  consensus distance {done.mixing.cd_before:.1e} -> "
                    f"{done.mixing.cd_after:.1e}{score}"
                )

    def _with_bar(self, rounds: Iterable[Round], total: int) -> Iterator[Round]:
        with Progress(console=self._console, transient=True) as bar:
            task = bar.add_task("Training", total=total)
            for done in rounds:
                bar.update(task, completed=done.number)  # a resumed run does not start at 1
                yield done

    def table(self, summaries: Mapping[str, Summary]) -> None:
        """The runs side by side."""
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        table.add_column("Run", overflow="fold")
        measure = "RMSE" if any("rmse" in run.scores for run in summaries.values()) else "Accuracy"
        for name in (f"{measure}\nmean", "\nworst", "\nbest", "Edges\na round", "\nSent", "\nTime"):
            table.add_column(name, justify="right", no_wrap=True)
        for name, run in summaries.items():
            if run.status != "finished":
                table.add_row(name, run.status)
                continue
            if run.accuracy:
                scores = [f"{run.accuracy[key]:.1%}" for key in ("mean", "min", "max")]
            else:
                errors = run.scores.get("rmse", {})
                scores = [f"{errors.get(key, inf):.4g}" for key in ("mean", "max", "min")]
            cost = f"{run.edges_per_round:,.0f}", decimal(run.bytes_sent), f"{run.seconds:.1f} s"
            table.add_row(name, *scores, *cost)
        self.say("")
        self._console.print(table, soft_wrap=False)
        self.say("")
