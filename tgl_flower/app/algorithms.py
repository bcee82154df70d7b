"""From an experiment's settings to LGA or one of its baselines."""

from dataclasses import replace
from functools import partial
from typing import Any

from tgl_flower.app.protocol_settings import GradientSettings, LGASettings
from tgl_flower.app.settings import Settings
from tgl_flower.errors import SettingError
from tgl_flower.protocols import Bipartite, Protocol
from tgl_flower.strategy import LGA, GradientGossip
from tgl_flower.updates.cdsgd import CDMSGD, CDSGD
from tgl_flower.updates.sgp import SGP
from tgl_flower.updates.swarm_sgd import SwarmSGD

_BASELINES = {"cdsgd": CDSGD, "cdmsgd": CDMSGD, "sgp": SGP}


def gradient_strategy(
    settings: Settings, given: GradientSettings, graph: str | Protocol, **keywords: Any
) -> GradientGossip:
    """The strategy. The task's `momentum` is the algorithm's, and its `lr_decay` is per epoch."""
    _refuse_unused(settings, given)
    task = settings.task
    graph = graph if given.side is None else Bipartite(given.side)
    schedule = partial(replace(task, lr_decay=1.0).lr_in, num_rounds=settings.num_rounds)
    keywords.update(lr=schedule, lr_decay=task.lr_decay)
    if isinstance(given, LGASettings):
        return LGA(graph, momentum=task.momentum, margin=given.margin, **keywords)
    if given.name == "swarm_sgd":
        return GradientGossip(SwarmSGD(task.momentum, task.local_steps), graph, **keywords)
    return GradientGossip(_BASELINES[given.name](task.momentum), graph, **keywords)


def _refuse_unused(settings: Settings, given: GradientSettings) -> None:
    task, swarm = settings.task, given.name == "swarm_sgd"
    if task.optimiser != "sgd":
        setting, why = f"optimiser={task.optimiser}", "has a step of its own. Set it to sgd"
    elif task.local_steps != 1 and not swarm:
        setting, why = f"local_steps={task.local_steps}", "mixes after every step. Set it to 1"
    elif task.momentum and given.name == "cdsgd":
        setting, why = f"momentum={task.momentum}", "has none. Set it to 0, or use protocol=cdmsgd"
    elif settings.train_all and swarm:
        setting, why = "train_all=true", "trains only the ends of the links drawn. Leave it out"
    elif given.side is not None and given.graph != "bipartite":
        setting, why = f"side={given.side}", "has sides only with graph=bipartite. Leave it out"
    else:
        return
    raise SettingError(f"{setting} does not apply to protocol={given.name}, which {why}.")
