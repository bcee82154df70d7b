"""The settings of each protocol."""

from dataclasses import asdict, dataclass
from typing import Any

from tgl_flower.declaration import setting
from tgl_flower.errors import require_choice


@dataclass
class ProtocolSettings:
    """FedAvg's settings, which every protocol has. All but `name` are a strategy's keywords."""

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

    relay_actors: int | None = setting(None, "Ray actors that the relays share; null is 2")
    relay_num_gpus: float = setting(0.0, "the GPU fraction of each relay actor")


@dataclass
class TGLSettings(RelaySettings):
    """Tiered Gossip Learning. Budgets left at null are chosen from the number of leaves."""

    name: str = "tgl"
    num_relays: int | None = setting(None, "n_r; null chooses it: 20 for 100 leaves")
    push_budget: int | None = setting(None, "b_lr, leaves that each relay draws: 10 for 100")
    gossip_budget: int | None = setting(None, "b_rr, relays that each relay sends to: 5 for 100")
    pull_budget: int | None = setting(None, "b_rl, relays that each leaf draws: 1")


@dataclass
class ELLSettings(RelaySettings):
    """EL-Local."""

    name: str = "ell"
    degree: int = setting(4, "others that each leaf sends to")
    direction: str = setting("push", "push, or pull to ask that many others instead")


PROTOCOLS = {"tgl": TGLSettings, "ell": ELLSettings, "fedavg": ProtocolSettings}
