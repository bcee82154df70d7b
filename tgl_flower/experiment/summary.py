"""A run's lines in `metrics.jsonl`, and the summary that they add up to."""

from dataclasses import dataclass, field
from math import isfinite
from typing import Any

from rich.filesize import decimal

from tgl_flower.app.server import Round
from tgl_flower.experiment.report.runs import FORMAT_VERSION


@dataclass
class Target:
    """Whether a run reached its target accuracy, and if so what that took."""

    accuracy: float
    reached: bool = False
    rounds: int | None = None
    bytes_sent: int | None = None
    seconds: float | None = None
    estimated_seconds: float | None = None

    def __str__(self) -> str:
        if not self.reached:
            return f"The target of {self.accuracy:.1%} was not reached."
        return (
            f"Reached {self.accuracy:.1%} after {self.rounds} rounds, "
            f"{decimal(self.bytes_sent or 0)} and {self.seconds:.1f} s "
            f"({self.estimated_seconds:,.1f} s on the modelled network)."
        )


@dataclass
class Summary:
    """The contents of `summary.json`. Until a run ends, it says what a kill would make true."""

    format_version: int = FORMAT_VERSION
    status: str = "interrupted"
    error: str | None = None
    ended_by: str | None = None  # num_rounds, target_accuracy or max_bytes
    rounds: int = 0
    seconds: float = 0.0
    estimated_seconds: float = 0.0
    edges: int = 0
    edges_delivered: int = 0
    edges_per_round: float = 0
    bytes_sent: int = 0
    accuracy: dict[str, float] | None = None
    target: Target | None = None
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # the other measures
    theory: dict[str, Any] = field(default_factory=dict)

    def add(self, line: dict[str, Any]) -> None:
        """Take in the next round."""
        self.rounds = line["round"]
        self.estimated_seconds += sum(line["estimated_seconds"].values())
        for name in ("seconds", "edges", "edges_delivered", "bytes_sent"):
            setattr(self, name, getattr(self, name) + line[name])
        whole, rest = divmod(self.edges, self.rounds)
        self.edges_per_round = self.edges / self.rounds if rest else whole
        if "mean_model" in line:
            spreads = {k: v for k, v in line.items() if isinstance(v, dict) and "median" in v}
            self.accuracy = spreads.pop("accuracy", None)
            self.scores = spreads | {"mean_model": line["mean_model"]}

    def end(self, ended_by: str) -> None:
        """Note what made the latest round the last."""
        self.ended_by = ended_by
        if self.target and ended_by == "target_accuracy":
            spent = self.rounds, self.bytes_sent, self.seconds, self.estimated_seconds
            self.target = Target(self.target.accuracy, True, *spent)


def line_of(done: Round) -> dict[str, Any]:
    """A round, for `metrics.jsonl`."""
    cost, mixing = done.cost, done.mixing
    line = {
        "round": done.number,
        "seconds": done.seconds,
        "train_loss": json_number(done.train_loss),
        "edges": cost.edges,
        "edges_delivered": cost.delivered,
        "bytes_sent": cost.bytes_sent,
        "edges_at": vars(cost.attempted),
        "bytes_at": {name: count * cost.model_bytes for name, count in vars(cost.moved).items()},
        "estimated_seconds": cost.seconds,
        "cd_before": mixing.cd_before,
        "cd_after": mixing.cd_after,
        "cd_ratio": mixing.cd_after / mixing.cd_before if mixing.cd_before else None,
        **mixing.counts,
    }
    if done.evaluation is None:
        return line
    mean_model = {name: json_number(x) for name, x in done.evaluation.mean_model.items()}
    return line | done.evaluation.spreads() | {"mean_model": mean_model}


def json_number(value: float) -> float | None:
    """JSON has no NaN."""
    return value if isfinite(value) else None
