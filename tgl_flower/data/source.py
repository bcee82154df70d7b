"""The settings that say what the data is, and how it is split and dealt to the leaves."""

from dataclasses import dataclass

from tgl_flower.declaration import setting
from tgl_flower.errors import SettingError, require_choice, require_count, require_number

PARTITIONS = ("iid", "dirichlet", "column", "classes")


@dataclass
class Source:
    """A dataset, and its partition."""

    data: str | None = setting(None, "a Hugging Face Hub id, or a local file or folder")
    label: str = setting("label", "the column to predict")
    features: str | None = setting(None, "input columns, as 'a,b', or all but some, as '-a,-b'")
    target: str = setting("auto", "what the label is: auto, classes or number")
    partition: str = setting("dirichlet", "iid, dirichlet, column or classes")
    alpha: float = setting(0.1, "the Dirichlet concentration; smaller is less even")
    column: str | None = setting(None, "the column that says whose a row is, such as its writer")
    values_per_leaf: int | None = setting(None, "values of column on a leaf; null deals them all")
    test_fraction: float = setting(0.2, "the share held out where the data has no test split")
    validation: float = setting(0.0, "the share of the training set held out for tuning")
    held_out: float = setting(0.0, "the share of each leaf's data held out as its own test set")
    image_size: int | None = setting(None, "the side to which images are resized; null chooses")
    pixel_mean: str | None = setting(None, "of each channel, from 0 to 1; null measures it")
    pixel_std: str | None = setting(None, "of each channel, from 0 to 1; null measures it")

    def __post_init__(self) -> None:
        require_choice("target", self.target, ("auto", "classes", "number"))
        require_choice("partition", self.partition, PARTITIONS)
        require_number("alpha", self.alpha, most=1e30)
        if self.partition == "column" and not self.column:
            raise SettingError("partition=column needs column. Name the column to deal rows by.")
        require_number("test_fraction", self.test_fraction, below=1)
        require_number("validation", self.validation, zero=True, below=1)
        require_number("held_out", self.held_out, zero=True, below=1)
        if self.values_per_leaf is not None:
            require_count("values_per_leaf", self.values_per_leaf)
        if self.image_size is not None:
            require_count("image_size", self.image_size, most=4096)
        pixel_values("pixel_mean", self.pixel_mean)
        if 0 in pixel_values("pixel_std", self.pixel_std):
            raise SettingError(f"pixel_std={self.pixel_std} would divide by 0. Give more than 0.")


def listed(text: str | None) -> list[str]:
    """The items of a comma-separated setting."""
    return [] if text is None else [item.strip() for item in str(text).split(",") if item.strip()]


def pixel_values(name: str, text: str | None) -> tuple[float, ...]:
    """A setting on the scale of 0 to 1, brought to the stored pixels' scale of 0 to 255."""
    try:
        values = [float(item) for item in listed(text)]
    except ValueError:
        values = [-1]
    if not all(0 <= value <= 1 for value in values):
        raise SettingError(
            f"{name}={text} is out of range. Give a number from 0 to 1, or one for each channel, "
            "separated by commas."
        )
    return tuple(255 * value for value in values)
