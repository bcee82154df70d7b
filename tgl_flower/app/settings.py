"""Every setting of an experiment, declared once for `tgl run` and `flwr run`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tgl_flower.errors import SettingError, require_choice, require_count


def _setting(default: Any, meaning: str) -> Any:
    return field(default=default, metadata={"meaning": meaning})


@dataclass
class Task:
    """What the leaves learn, and how."""

    name: str = "digits"
    data: str | None = _setting(None, "a Hugging Face Hub id or a local folder")
    label: str = _setting("label", "the column that holds the classes")
    model: str = _setting("mlp", "mlp or lenet")
    partition: str = _setting("dirichlet", "iid or dirichlet")
    alpha: float = _setting(0.1, "the Dirichlet concentration; smaller is less even")
    lr: float = _setting(0.1, "the learning rate")
    local_steps: int = _setting(3, "SGD steps in a round")
    batch_size: int = _setting(32, "samples in a step")

    def __post_init__(self) -> None:
        for name, value in (("alpha", self.alpha), ("lr", self.lr)):
            if not 0 < value <= 1e30:
                raise SettingError(f"{name}={value} is out of range. Give a number in (0, 1e30].")
        if self.name != "digits" and not self.data:
            raise SettingError(f"task={self.name} needs data. Give a Hub id or a local folder.")
        require_count("local_steps", self.local_steps, most=10_000)
        require_count("batch_size", self.batch_size, most=16_384)


TASKS = {
    "digits": Task(),
    "mnist": Task("mnist", "ylecun/mnist", model="lenet", lr=0.05),
    "fashion_mnist": Task("fashion_mnist", "zalando-datasets/fashion_mnist", lr=0.05),
}


@dataclass
class ProtocolSettings:
    """FedAvg's settings, which every protocol has. All but `name` are a strategy's keywords."""

    name: str = "fedavg"
    weighted_by_key: str | None = _setting(None, "num-examples, or null for equal weights")

    def __post_init__(self) -> None:
        if self.weighted_by_key is not None:
            require_choice("weighted_by_key", self.weighted_by_key, ["num-examples"])

    def keywords(self) -> dict[str, Any]:
        """The settings, as keyword arguments."""
        return {key: value for key, value in asdict(self).items() if key != "name"}


@dataclass
class RelaySettings(ProtocolSettings):
    """The settings of every protocol that runs on relays."""

    relay_actors: int | None = _setting(None, "Ray actors that the relays share; null is 2")
    relay_num_gpus: float = _setting(0.0, "the GPU fraction of each relay actor")


@dataclass
class TGLSettings(RelaySettings):
    """Tiered Gossip Learning. Budgets left at null are chosen from the number of leaves."""

    name: str = "tgl"
    num_relays: int | None = _setting(None, "n_r; null chooses it: 20 for 100 leaves")
    push_budget: int | None = _setting(None, "b_lr, leaves that each relay draws: 10 for 100")
    gossip_budget: int | None = _setting(None, "b_rr, relays that each relay sends to: 5 for 100")
    pull_budget: int | None = _setting(None, "b_rl, relays that each leaf draws: 1")


@dataclass
class ELLSettings(RelaySettings):
    """EL-Local."""

    name: str = "ell"
    degree: int = _setting(4, "others that each leaf sends to")
    direction: str = _setting("push", "push, or pull to ask that many others instead")


PROTOCOLS = {"tgl": TGLSettings, "ell": ELLSettings, "fedavg": ProtocolSettings}


@dataclass
class Settings:
    """One experiment."""

    task: Task = field(default_factory=Task)
    protocol: ProtocolSettings = field(default_factory=TGLSettings)
    num_leaves: int = _setting(100, "leaves, each with its own share of the training set")
    num_rounds: int = _setting(30, "rounds of training and mixing")
    eval_every: int = _setting(10, "rounds between evaluations; the last round always has one")
    seed: int = _setting(0, "fixes the partition, start model, batches and graphs")
    device: str = _setting("cpu", "cpu or cuda, for the leaves")
    engine: str = _setting("local", "local (in this process) or ray")
    out: str | None = _setting(None, "the run folder; null makes a new one under runs/")

    def __post_init__(self) -> None:
        require_count("num_leaves", self.num_leaves, most=1_000_000)
        require_count("num_rounds", self.num_rounds)
        require_count("eval_every", self.eval_every)
        require_count("seed", self.seed, least=0)
        require_choice("engine", self.engine, ["local", "ray"])
