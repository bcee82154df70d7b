"""The checks and choices that come before a run has a folder."""

from dataclasses import replace
from typing import Any

from tgl_flower.app.memory import require_room
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import goal_of, with_budgets
from tgl_flower.app.workload import with_choices, workload_here
from tgl_flower.errors import SettingError
from tgl_flower.files import absolute

_QUICK_PLAN_LEAVES = 20_000


def prepare(settings: Settings) -> Settings:
    """Check the settings against the data, and fill in those left open. Nothing is trained."""
    goal_of(settings)  # refuses values that are out of range
    # Whichever is quicker goes first: the protocol's checks draw a plan, and the data's read it.
    checks = [with_budgets, _with_data]
    for check in checks if settings.num_leaves <= _QUICK_PLAN_LEAVES else checks[::-1]:
        settings = check(settings)
    require_room(settings)
    return settings


def _with_data(settings: Settings) -> Settings:
    # Workers have working directories of their own.
    files = {name: getattr(settings.task, name) for name in ("data", "weights")}
    full = {name: absolute(name, path) for name, path in files.items() if path}
    found: dict[str, Any] = {name: str(path) for name, path in full.items() if path.exists()}
    settings = replace(settings, task=replace(settings.task, **found))
    task = with_choices(settings.task, settings.num_leaves, settings.seed)
    settings = replace(settings, task=task)
    classes = workload_here(settings).data.encoding.classes
    if settings.target_accuracy is not None and classes is None:
        raise SettingError("target_accuracy needs classes, and this is a regression. Leave it out.")
    return settings
