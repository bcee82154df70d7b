"""Groups the runs that differ only in their seed, names each group, and compares their tasks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tgl_flower.app.settings import INCIDENTAL
from tgl_flower.experiment.report.averages import averaged
from tgl_flower.experiment.report.runs import Run, Table, in_order

# The part of `task` that is tuned for a protocol. The rest says what is to be learned.
_TUNING = {
    *("task.lr", "task.local_steps", "task.batch_size", "task.optimiser", "task.momentum"),
    *("task.weight_decay", "task.clip_norm", "task.schedule", "task.lr_decay"),
}
_BUDGETS = [f"protocol.{n}" for n in ("num_relays", "push_budget", "gossip_budget", "pull_budget")]
_LENGTHS = {"num_rounds", "eval_every"}
_LEADING = {"task.name", "num_leaves"}
_ALWAYS_NAMED = {"protocol.degree", "protocol.graph"}
_MOST_VALUES = 6  # of a setting, in a warning


@dataclass(frozen=True)
class Group:
    """Runs with the same settings and different seeds, which all ended in the same way."""

    label: str
    settings: dict[str, Any]  # without the seed
    runs: list[Run]

    @property
    def protocol(self) -> str:
        """Its name."""
        return str(self.settings.get("protocol.name", ""))

    @property
    def task(self) -> tuple[Any, ...]:
        """Equal for groups whose scores can be compared."""
        return tuple(item for item in self.settings.items() if _is_task(item[0]))

    @cached_property
    def scores(self) -> Table:
        """The mean over the seeds, at the rounds in which all were evaluated."""
        return averaged([run.scores for run in self.runs], "round")

    @cached_property
    def final(self) -> dict[str, float]:
        """The mean of the runs' last scores, and of their edges in a round."""
        last = [
            {name: values[-1:] for name, values in run.scores.items()}
            | {"edges": run.rounds["edges"].mean(keepdims=True)}
            for run in self.runs
            if len(run.scores["round"])
        ]
        return {name: float(values[0]) for name, values in averaged(last).items()} if last else {}


def grouped(runs: Sequence[Run]) -> list[Group]:
    """A run that stopped early, or that repeats a seed, is not averaged with the others."""
    members: dict[tuple[Any, ...], list[Run]] = defaultdict(list)
    repeats: Counter[tuple[Any, ...]] = Counter()
    for run in runs:
        settings = tuple(item for item in run.settings.items() if _shapes_results(item[0]))
        seeded = frozenset(settings), run.state, run.settings.get("seed")
        repeats[seeded] += 1
        members[*seeded[:2], repeats[seeded]].append(run)
    shared = [
        {key: value for key, value in its[0].settings.items() if _shapes_results(key)}
        for its in members.values()
    ]
    groups = [
        Group(_named(label, its), settings, its)
        for label, settings, its in zip(labels_of(shared), shared, members.values(), strict=True)
    ]
    uses = Counter(group.label for group in groups)
    return sorted(
        (
            replace(g, label=f"{g.label} [{g.runs[0].name}]") if uses[g.label] > 1 else g
            for g in groups
        ),
        key=lambda group: (group.protocol, in_order(group.label)),
    )


def labels_of(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each, its protocol and whatever sets it apart: `tgl (20, 10, 5, 1), task.lr=0.2`."""
    varied = list(differences_of(settings))
    distinct = len({_label(each, varied) for each in settings})
    # Settings that only follow from others are dropped, the least telling first.
    needed = set(varied)
    for key in sorted(varied, key=lambda k: (k not in _LENGTHS, k not in _TUNING, k in _LEADING)):
        if len({_label(each, needed - {key}) for each in settings}) == distinct:
            needed.remove(key)
    # Whatever is switched on in the exchange is said, even if nothing else has that protocol.
    details = {key for key in varied if key in _LENGTHS or key.startswith("task.")} - _LEADING
    return [
        _label(each, needed | {key for key in varied if each.get(key) and key not in details})
        for each in settings
    ]


def warnings_of(groups: Sequence[Group]) -> list[str]:
    """What a reader should know before comparing these groups."""
    runs = [run for group in groups for run in group.runs]
    differences = differences_of([group.settings for group in groups])
    tasks = _listed(differences, [key for key in differences if _is_task(key)])
    tuning = _listed(differences, [key for key in differences if key in _TUNING])
    warnings = [
        tasks and f"These runs' tasks differ, so their scores are not comparable: {tasks}.",
        tuning and f"These runs' tasks differ in how a leaf trains: {tuning}.",
    ]
    if unfinished := Counter(run.status for run in runs if run.status != "finished"):
        counts = ", ".join(f"{count} {status}" for status, count in unfinished.items())
        warnings.append(
            f"Not all {len(runs)} runs finished: {counts}. Those have no final score."
            if len(runs) > 1
            else f"This run did not finish: {runs[0].state}."
        )
    return [warning for warning in warnings if warning]


def differences_of(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The values of each setting that has several."""
    values: dict[str, dict[Any, None]] = defaultdict(dict)
    for each in settings:
        for key, value in each.items():
            values[key][value] = None
    return {key: list(options) for key, options in values.items() if len(options) > 1}


def shown(value: Any) -> str:
    """A setting's value, as `tgl run` takes it."""
    return (
        "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )


def _shapes_results(key: str) -> bool:
    return key not in ("seed", "out", *INCIDENTAL) and not key.startswith("theory.")


def _is_task(key: str) -> bool:
    return key == "num_leaves" or (key.startswith("task.") and key not in _TUNING)


def _listed(differences: Mapping[str, list[Any]], keys: Sequence[str]) -> str:
    def values(key: str) -> str:
        every = sorted(map(shown, differences[key]), key=in_order)
        return ", ".join(every[:_MOST_VALUES] + ["…"] * (len(every) > _MOST_VALUES))

    return "; ".join(f"{key} ({values(key)})" for key in keys)


def _label(settings: Mapping[str, Any], varied: Collection[str]) -> str:
    head, said = str(settings.get("protocol.name", "")), ["protocol.name"]
    if all(key in settings for key in _BUDGETS):
        head += f" ({', '.join(shown(settings[key]) for key in _BUDGETS)})"
        said += _BUDGETS
    rest = [
        f"{key.removeprefix('protocol.').removesuffix('.name')}={shown(value)}"
        for key, value in settings.items()
        if key not in said and (key in varied or key in _ALWAYS_NAMED)
    ]
    return ", ".join([head, *rest])


def _named(label: str, runs: Sequence[Run]) -> str:
    """A lone run keeps its folder's name, unless a sweep made that of its settings."""
    first = runs[0]
    from_sweep = first.name.partition("=")[0] in {"task", "protocol", *first.settings}
    if not label or (len(runs) == 1 and not from_sweep):
        label = f"{first.name}: {label}" if label else first.name
    return label if first.status == "finished" else f"{label} ({first.state})"
