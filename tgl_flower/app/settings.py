"""Every setting of an experiment, declared once for `tgl run` and `flwr run`."""

from dataclasses import dataclass, field
from importlib.util import find_spec

from tgl_flower.app.protocol_settings import ProtocolSettings, TGLSettings
from tgl_flower.app.tasks import Task
from tgl_flower.declaration import setting
from tgl_flower.errors import (
    SettingError,
    require_choice,
    require_count,
    require_fraction,
    require_number,
)
from tgl_flower.protocols.faults import Faults
from tgl_flower.protocols.timing import Links
from tgl_flower.relays.wire import FORMATS

RAY_ONLY = "ray_address", "num_workers", "leaf_num_gpus", "parallel_jobs"
# These say where a run goes and what it keeps, and leave its results as they are.
INCIDENTAL = [
    *("checkpoints", "tensorboard", "timeout", "device", "engine", *RAY_ONLY),
    *("protocol.relay_actors", "protocol.relay_num_gpus", "protocol.relay_timeout"),
]


@dataclass
class Theory:
    """The constants of the problem in TGL's Theorem 4.4. They only set the reported step size."""

    smoothness: float = setting(1.0, "L, for the step size of Theorem 4.4 in summary.json")
    noise: float = setting(1.0, "sigma, likewise")
    heterogeneity: float = setting(1.0, "H, likewise")
    initial_gap: float = setting(1.0, "the start model's loss above the least, likewise")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_number(name, value, zero=name in {"noise", "heterogeneity"})


@dataclass
class Settings:
    """One experiment."""

    task: Task = field(default_factory=Task)
    protocol: ProtocolSettings = field(default_factory=TGLSettings)
    faults: Faults = field(default_factory=Faults)
    network: Links = field(default_factory=Links)
    theory: Theory = field(default_factory=Theory)
    num_leaves: int = setting(100, "leaves, each with its own share of the training set")
    num_rounds: int = setting(30, "rounds of training and mixing")
    eval_every: int = setting(10, "rounds between evaluations; the last round always has one")
    target_accuracy: float | None = setting(None, "stop at this mean accuracy, from 0 to 1")
    max_bytes: float | None = setting(None, "stop before sending more in all, such as 1e8")
    train_all: bool = setting(False, "also train the leaves that no relay drew, for cd_before")
    seed: int = setting(0, "fixes the partition, start model, batches and graphs")
    device: str = setting("cpu", "cpu or cuda, for the leaves")
    precision: str = setting("fp32", "fp32, or bf16 for products; weights and sums stay fp32")
    wire: str = setting("fp32", "fp32, bf16 or int8: the form in which models travel")
    engine: str = setting("local", "local (in this process) or ray")
    ray_address: str | None = setting(None, "a Ray cluster to attach to; null starts a Ray here")
    num_workers: int | None = setting(None, "Ray workers that share the leaves; null chooses")
    leaf_num_gpus: float | None = setting(None, "the GPU fraction of each worker; null chooses")
    parallel_jobs: int | None = setting(None, "a sweep's jobs at once on Ray; null is all that fit")
    timeout: float = setting(3600.0, "seconds after which a silent worker counts as hung")
    checkpoints: bool = setting(True, "keep checkpoints, for `tgl resume`")
    tensorboard: bool = setting(False, "also log the metrics to tensorboard/ in the run folder")
    out: str | None = setting(None, "the run folder; null makes a new one under runs/")

    def __post_init__(self) -> None:
        require_count("num_leaves", self.num_leaves, most=1_000_000)
        require_count("num_rounds", self.num_rounds)
        require_count("eval_every", self.eval_every)
        require_count("seed", self.seed, least=0)
        require_number("timeout", self.timeout)
        require_choice("device", self.device, ["cpu", "cuda"])
        require_choice("precision", self.precision, ["fp32", "bf16"])
        require_choice("wire", self.wire, FORMATS)
        require_choice("engine", self.engine, ["local", "ray"])
        self._check_ray()
        if self.tensorboard and find_spec("tensorboard") is None:
            raise SettingError(
                "tensorboard=true needs TensorBoard, which is not installed. Run "
                "`pip install 'tgl-flower[tensorboard]'`, or set it to false."
            )

    def _check_ray(self) -> None:
        for name in RAY_ONLY:
            if (value := getattr(self, name)) is None:
                continue
            if self.engine != "ray":
                raise SettingError(f"{name}={value} is for Ray. Add engine=ray, or set it to null.")
            if name == "leaf_num_gpus":
                require_fraction(name, value)
            elif name != "ray_address":
                require_count(name, value)
        share = self.leaf_num_gpus
        if share is not None and share < 0.01 and (share or self.device == "cuda"):
            raise SettingError(
                f"leaf_num_gpus={share:g} is too little of a GPU. Give 0.01 to 1, or null to "
                "choose."
            )
