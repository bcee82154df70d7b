"""The settings of each protocol."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from tgl_flower.declaration import setting
from tgl_flower.errors import SettingError, require_choice
from tgl_flower.imports import is_import_path
from tgl_flower.protocols.frugal import RELAY_MOMENTUM


@dataclass
class ProtocolSettings:
    """FedAvg's settings, which every protocol has. All but `name` are a strategy's keywords."""

    # Hydra overrides that take the place of the task's own values, unless the user gives others.
    task_defaults: ClassVar[dict[str, str]] = {}

    name: str = "fedavg"
    weighted_by_key: str | None = setting(None, "num-examples, or null for equal weights")

    def __post_init__(self) -> None:
        if self.weighted_by_key is not None:
            require_choice("weighted_by_key", self.weighted_by_key, ["num-examples"])

    def keywords(self) -> dict[str, Any]:
        """The settings, as keyword arguments."""
        return {key: value for key, value in asdict(self).items() if key != "name"}


@dataclass
class RelaySettings(ProtocolSettings):
    """The settings of every protocol that runs on relays."""

    relay_actors: int | None = setting(None, "Ray actors that the relays share; null chooses")
    relay_num_gpus: float = setting(0.0, "the GPU fraction of each relay actor")
    relay_timeout: float = setting(30.0, "seconds after which a silent relay actor is restarted")


@dataclass
class AveragingSettings(RelaySettings):
    """The settings of every protocol whose relays only average."""

    relay_momentum: float = setting(0.0, "mu: a relay serves z + mu (z - last round's z)")
    pull_on_demand: bool = setting(False, "a leaf pulls only to train, and once after the run")
    asynchronous: bool = setting(False, "go on without slow leaves; their models count later")
    quorum: float = setting(1.0, "the share of its models with which a relay then has enough")
    deadline: float | None = setting(
        None, "simulated seconds that it waits; null adapts to the leaves"
    )


@dataclass
class TGLSettings(AveragingSettings):
    """Tiered Gossip Learning. Budgets left at null are chosen from the number of leaves."""

    name: str = "tgl"
    num_relays: int | None = setting(None, "n_r; null chooses it: 20 for 100 leaves")
    push_budget: int | None = setting(None, "b_lr, leaves that each relay draws: 10 for 100")
    gossip_budget: int | None = setting(None, "b_rr, relays that each relay sends to: 5 for 100")
    pull_budget: int | None = setting(None, "b_rl, relays that each leaf draws: 1")
    gossip_graph: str | None = setting(None, "a flat graph for the relays; null is the paper's")
    gossip_hops: int = setting(1, "times that the relays gossip in a round")
    sampling: str = setting("random", "random, the paper's, or balanced for equal loads")


@dataclass
class FrugalSettings(TGLSettings):
    """TGL with every saving of traffic."""

    task_defaults: ClassVar[dict[str, str]] = {"wire": "int8"}

    name: str = "tgl_frugal"
    num_relays: int | None = setting(None, "n_r; null chooses it: 5 for 100 leaves")
    push_budget: int | None = setting(
        None, "b_lr; null has about 2 sqrt(n) leaves train: 4 for 100"
    )
    gossip_budget: int | None = setting(None, "b_rr; null is every other relay")
    sampling: str = setting("balanced", "as for tgl")
    relay_momentum: float = setting(RELAY_MOMENTUM, "as above")
    pull_on_demand: bool = setting(True, "as above; and wire is int8")


@dataclass
class ELLSettings(AveragingSettings):
    """EL-Local."""

    name: str = "ell"
    degree: int = setting(4, "others that each leaf sends to")
    direction: str = setting("push", "push, or pull to ask that many others instead")


@dataclass
class OracleSettings(AveragingSettings):
    """EL-Oracle."""

    name: str = "el_oracle"
    degree: int = setting(4, "neighbours of each leaf")


@dataclass
class ErdosRenyiSettings(AveragingSettings):
    """A fresh Erdos-Renyi graph in each round."""

    name: str = "erdos_renyi"
    degree: int = setting(4, "neighbours of a leaf, on average")


@dataclass
class ExponentialSettings(AveragingSettings):
    """The exponential graph."""

    name: str = "exponential"
    one_peer: bool = setting(False, "true to use one of the log2(n) peers a round, in turn")


@dataclass
class BaseGraphSettings(AveragingSettings):
    """The Base-(k+1) Graph."""

    name: str = "base_graph"
    degree: int = setting(4, "k, the most neighbours of a leaf")


@dataclass
class RingSettings(AveragingSettings):
    """A ring."""

    name: str = "ring"


@dataclass
class TorusSettings(AveragingSettings):
    """A grid that wraps round."""

    name: str = "torus"
    rows: int | None = setting(None, "rows of the grid; null is as square as can be")


@dataclass
class CompleteSettings(AveragingSettings):
    """The complete graph."""

    name: str = "complete"


@dataclass
class BipartiteSettings(AveragingSettings):
    """The complete bipartite graph."""

    name: str = "bipartite"
    side: int | None = setting(None, "leaves on the first side; null is half")


@dataclass
class HierarchicalSettings(AveragingSettings):
    """Hierarchical federated learning."""

    name: str = "hierarchical"
    num_relays: int | None = setting(None, "edge servers; null is about sqrt(num_leaves)")
    cloud_every: int = setting(2, "rounds between the cloud's averages; 1 is FedAvg")


@dataclass
class GraphSettings(AveragingSettings):
    """A graph of the user's."""

    name: str = "graph"
    graph: str | None = setting(None, "an edge-list file, or a function: networkx.wheel_graph")


@dataclass
class GradientSettings(RelaySettings):
    """The settings of LGA and of its baselines, whose round is one minibatch."""

    task_defaults: ClassVar[dict[str, str]] = {"task.local_steps": "1"}

    graph: str = setting("ring", "ring, complete, bipartite, ..., an edge list or a function")
    side: int | None = setting(None, "leaves on the first side of bipartite; null is 2")


@dataclass
class CDSGDSettings(GradientSettings):
    """Consensus SGD."""

    name: str = "cdsgd"


@dataclass
class CDMSGDSettings(GradientSettings):
    """Consensus SGD with momentum. The tasks' own rates are for plain SGD, so one is chosen."""

    task_defaults: ClassVar[dict[str, str]] = GradientSettings.task_defaults | {
        "task.momentum": "0.9",
        "task.lr": "null",
    }

    name: str = "cdmsgd"


@dataclass
class LGASettings(CDMSGDSettings):
    """Local Gradient Aggregation."""

    name: str = "lga"
    margin: float = setting(0.0, "the least share of each cross-gradient in a step")


@dataclass
class SGPSettings(GradientSettings):
    """Stochastic Gradient Push."""

    name: str = "sgp"


@dataclass
class SwarmSGDSettings(GradientSettings):
    """SwarmSGD. The task's `local_steps` are those of each end of an interaction."""

    name: str = "swarm_sgd"


@dataclass
class OwnSettings(AveragingSettings):
    """A class of the user's. `name` is its import path."""

    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)


PROTOCOLS: dict[str, type[ProtocolSettings]] = {
    kind.name: kind
    for kind in (
        TGLSettings,
        FrugalSettings,
        ELLSettings,
        ProtocolSettings,
        OracleSettings,
        ErdosRenyiSettings,
        ExponentialSettings,
        BaseGraphSettings,
        RingSettings,
        TorusSettings,
        CompleteSettings,
        BipartiteSettings,
        HierarchicalSettings,
        GraphSettings,
        LGASettings,
        CDSGDSettings,
        CDMSGDSettings,
        SGPSettings,
        SwarmSGDSettings,
    )
}


def settings_class(name: str) -> type[ProtocolSettings]:
    """The class that holds the settings of `protocol=name`, as config.yaml records them."""
    if name not in PROTOCOLS and not is_import_path(name):
        raise SettingError(
            f"protocol={name} is unknown. Choose from: {', '.join(PROTOCOLS)}. "
            "Or name a class of your own, as module.Class."
        )
    return PROTOCOLS.get(name, OwnSettings)
