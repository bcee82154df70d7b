"""The tasks: a dataset, and how a leaf trains on it."""

from dataclasses import dataclass

from tgl_flower.data.source import Source
from tgl_flower.errors import SettingError
from tgl_flower.training.settings import Training


@dataclass
class Task(Training, Source):
    """What the leaves learn, and how."""

    name: str = "digits"

    def __post_init__(self) -> None:
        Source.__post_init__(self)
        Training.__post_init__(self)
        if self.name != "digits" and not self.data:
            raise SettingError(
                f"task={self.name} needs data. Set it to a Hub id, or to a local file or folder."
            )


@dataclass
class CustomTask(Task):
    """A user's own data. The model and the learning rate are chosen once it has been read."""

    name: str = "custom"
    model: str = "auto"
    lr: float | None = None


# The last three of the named tasks are Table 1 and the appendix of the TGL paper.
TASKS: dict[str, Task | type[Task]] = {
    "digits": Task(),
    "mnist": Task(name="mnist", data="ylecun/mnist", model="lenet", lr=0.05),
    "fashion_mnist": Task(name="fashion_mnist", data="zalando-datasets/fashion_mnist", lr=0.05),
    "cifar10": Task(
        name="cifar10",
        data="uoft-cs/cifar10",
        pixel_mean="0.4914,0.4822,0.4465",
        pixel_std="0.2023,0.1994,0.2010",
        augment=True,
        model="resnet20",
        lr=0.05,
        batch_size=128,
    ),
    "femnist": Task(
        name="femnist",
        data="flwrlabs/femnist",
        label="character",
        partition="column",
        column="writer_id",
        values_per_leaf=1,
        pixel_mean="0.1307",
        pixel_std="0.3081",
        model="leaf_cnn",
        lr=0.02,
    ),
    "ag_news": Task(
        name="ag_news",
        data="fancyzhx/ag_news",
        model="transformer",
        lr=0.04,
        local_steps=4,
        batch_size=64,
    ),
    "custom": CustomTask,  # the class, since it is not valid until it is given data
}
