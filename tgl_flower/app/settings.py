"""Every setting of an experiment, declared once for `tgl run` and `flwr run`."""

from dataclasses import dataclass, field

from tgl_flower.app.protocol_settings import ProtocolSettings, TGLSettings
from tgl_flower.declaration import setting
from tgl_flower.errors import SettingError, require_choice, require_count


@dataclass
class Task:
    """What the leaves learn, and how."""

    name: str = "digits"
    data: str | None = setting(None, "a Hugging Face Hub id or a local folder")
    label: str = setting("label", "the column that holds the classes")
    model: str = setting("mlp", "mlp or lenet")
    partition: str = setting("dirichlet", "iid or dirichlet")
    alpha: float = setting(0.1, "the Dirichlet concentration; smaller is less even")
    lr: float = setting(0.1, "the learning rate")
    local_steps: int = setting(3, "SGD steps in a round")
    batch_size: int = setting(32, "samples in a step")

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
class Settings:
    """One experiment."""

    task: Task = field(default_factory=Task)
    protocol: ProtocolSettings = field(default_factory=TGLSettings)
    num_leaves: int = setting(100, "leaves, each with its own share of the training set")
    num_rounds: int = setting(30, "rounds of training and mixing")
    eval_every: int = setting(10, "rounds between evaluations; the last round always has one")
    seed: int = setting(0, "fixes the partition, start model, batches and graphs")
    device: str = setting("cpu", "cpu or cuda, for the leaves")
    engine: str = setting("local", "local (in this process) or ray")
    out: str | None = setting(None, "the run folder; null makes a new one under runs/")

    def __post_init__(self) -> None:
        require_count("num_leaves", self.num_leaves, most=1_000_000)
        require_count("num_rounds", self.num_rounds)
        require_count("eval_every", self.eval_every)
        require_count("seed", self.seed, least=0)
        require_choice("engine", self.engine, ["local", "ray"])
