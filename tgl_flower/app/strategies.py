"""From an experiment's settings to its protocol and its strategy."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from numpy.random import Generator

from tgl_flower import protocols
from tgl_flower.app.algorithms import gradient_strategy
from tgl_flower.app.protocol_settings import (
    AveragingSettings,
    FrugalSettings,
    GradientSettings,
    GraphSettings,
    OwnSettings,
    RelaySettings,
    TGLSettings,
)
from tgl_flower.app.settings import Settings
from tgl_flower.errors import SettingError, TGLError, require_count
from tgl_flower.imports import import_named, is_import_path, signature_of
from tgl_flower.protocols import GraphFamily, Protocol, RoundPlan, Tiered, draw_plan, read_edge_list
from tgl_flower.protocols.graph import as_protocol
from tgl_flower.protocols.relay_gossip import BUDGETED, FIXED
from tgl_flower.strategy import TGL, FrugalTGL, Gossip
from tgl_flower.strategy.goal import Goal
from tgl_flower.strategy.hosting import MAX_ACTORS
from tgl_flower.updates.graphs import GRAPHS

_BUILT_IN: dict[str, Callable[..., Protocol]] = {
    "ell": protocols.EpidemicLocal,
    "el_oracle": protocols.EpidemicOracle,
    "erdos_renyi": protocols.ErdosRenyi,
    "exponential": protocols.Exponential,
    "base_graph": protocols.BaseGraph,
    "ring": protocols.Ring,
    "torus": protocols.Torus,
    "complete": protocols.Complete,
    "bipartite": protocols.Bipartite,
    "hierarchical": protocols.Hierarchical,
}
_RELAY_GRAPHS = [*BUDGETED, *FIXED]
_FILE_ENDINGS = ".csv", ".edgelist", ".edges", ".tsv", ".txt"


class _OneServer:
    """FedAvg as a protocol, for any number of leaves."""

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        return Tiered(1, num_leaves, 0, 1).plan(num_leaves, round_number, rng)


def runs_on_relays(settings: Settings) -> bool:
    """FedAvg is Flower's own, unless it must compress or fail, which takes a relay as server."""
    simulated = settings.wire != "fp32" or settings.faults.change_plans
    return simulated or isinstance(settings.protocol, RelaySettings)


def protocol_of(settings: Settings) -> Protocol:
    """The protocol that the settings describe. FedAvg's is one relay that draws every leaf."""
    if isinstance(settings.protocol, RelaySettings):
        return gossip_strategy(settings).protocol_for(settings.num_leaves)
    return Tiered(1, settings.num_leaves, 0, 1)


def first_plan(settings: Settings) -> RoundPlan:
    """The plan of round 1, which stands for the size of them all."""
    return draw_plan(protocol_of(settings), settings.num_leaves, 1, settings.seed)


def goal_of(settings: Settings) -> Goal:
    """What may end the run before its last round."""
    return Goal(settings.target_accuracy, settings.max_bytes)


def with_budgets(settings: Settings) -> Settings:
    """The settings with open budgets and full paths filled in. Refuses what cannot run."""
    if not runs_on_relays(settings):
        return settings
    given, strategy = settings.protocol, gossip_strategy(settings)
    strategy.require_fit(settings.num_leaves)
    protocol = strategy.protocol_for(settings.num_leaves)
    filled: dict[str, Any] = {}
    steady = not (settings.faults.join or settings.faults.leave)  # or budgets follow the members
    if isinstance(given, TGLSettings):
        filled = vars(protocol) | {"gossip_graph": given.gossip_graph} if steady else {}
        if given.gossip_graph and given.gossip_graph not in _RELAY_GRAPHS:
            filled["gossip_graph"] = _file(given.gossip_graph) or given.gossip_graph
    elif isinstance(given, GradientSettings) and given.graph in GRAPHS:
        filled = {}
    elif isinstance(given, GraphSettings | GradientSettings) and given.graph:
        filled = {"graph": _file(given.graph) or given.graph}
    elif steady and given.name == "hierarchical" and isinstance(protocol, protocols.Hierarchical):
        filled = {"num_relays": protocol.relays_for(settings.num_leaves)}
    return replace(settings, protocol=replace(given, **filled))


def gossip_strategy(settings: Settings, **more: Any) -> Gossip:
    """The strategy of a protocol that runs on relays, with `more` of its keywords."""
    given, own = settings.protocol, settings.protocol.keywords()
    keywords = {f.name: own.pop(f.name) for f in fields(AveragingSettings) if f.name in own} | more
    keywords.update(seed=settings.seed, wire=settings.wire)
    keywords.update(faults=settings.faults, network=settings.network)
    if keywords.get("relay_actors") is not None:
        require_count("relay_actors", keywords["relay_actors"], most=MAX_ACTORS)
    if settings.engine == "local":
        keywords["relay_actors"] = 0  # even if an earlier job of the sweep started Ray
    if isinstance(given, TGLSettings):
        if given.gossip_graph and given.gossip_graph not in _RELAY_GRAPHS:
            own["gossip_graph"] = _graph(
                "gossip_graph", given.gossip_graph, settings.seed, _RELAY_GRAPHS
            )
        return (FrugalTGL if isinstance(given, FrugalSettings) else TGL)(**own | keywords)
    if isinstance(given, GraphSettings):
        return Gossip(_graph("graph", given.graph or "", settings.seed), **keywords)
    if isinstance(given, GradientSettings):
        named = given.graph in GRAPHS
        graph = given.graph if named else _graph("graph", given.graph, settings.seed, GRAPHS)
        return gradient_strategy(settings, given, graph, **keywords)
    if isinstance(given, OwnSettings):
        return Gossip(_own("protocol", given.name, given.arguments), **keywords)
    return Gossip(_BUILT_IN.get(given.name, _OneServer)(**own), **keywords)


def _graph(setting: str, source: str, seed: int, known: Collection[str] = ()) -> Protocol:
    """The graph in an edge list, or the one that a function or a protocol's class makes."""
    if path := _file(source):
        return read_edge_list(path)
    if not is_import_path(source):
        names = f"{', '.join(known)}, or " if known else ""
        raise SettingError(
            f"{setting}={source or 'null'} names no graph. Give {names}an edge-list file or a "
            "function such as networkx.wheel_graph."
        )
    found = import_named(setting, source)
    return _own(setting, source, {}) if hasattr(found, "plan") else GraphFamily(found, seed)


def _file(source: str) -> str | None:
    """The full path, if this is meant as a file and not as an import path."""
    path = Path(source).expanduser() if source.startswith("~/") else Path(source)
    meant = "/" in source or path.suffix.lower() in _FILE_ENDINGS
    with suppress(OSError):  # a name that no file can have
        meant = meant or path.is_file()
    return str(path.absolute()) if meant else None


def _own(setting: str, path: str, arguments: Mapping[str, Any]) -> Protocol:
    make = import_named(setting, path)
    try:
        return as_protocol(make(**arguments))
    except TGLError:
        raise
    except Exception as error:  # the user's own code
        call = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        raise SettingError(
            f"{path}({call}) failed ({type(error).__name__}: {error}). It takes "
            f"{signature_of(make)}. Give each argument as protocol.NAME=VALUE."
        ) from error
