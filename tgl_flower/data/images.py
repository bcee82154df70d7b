"""Labelled images as arrays. Those of Hugging Face `datasets` are decoded once, into its cache."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tgl_flower.errors import SettingError


class Split(NamedTuple):
    """Images as (rows, channels, height, width), and their classes counted from 0."""

    pixels: NDArray[np.uint8]
    labels: NDArray[np.int64]


def read_digits() -> tuple[Split, Split]:
    """The UCI 8x8 digits (Alpaydin and Kaynak), split 1,437 to 360 alike for every seed."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    pixels, labels = pixels.astype(np.uint8).reshape(-1, 1, 8, 8), labels.astype(np.int64)
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [360])
    return Split(pixels[train], labels[train]), Split(pixels[test], labels[test])


def read_images(source: str, label: str) -> tuple[Split, Split]:
    """The `train` and `test` splits of a Hub id or a local folder."""
    import datasets  # takes most of a second, which the digits task need not pay

    if not Path(source).is_dir():
        _go_offline_if_unreachable()
    # Left to guess, the library would take test/train/*, a class named "train", for training data.
    folders = {name: f"{name}/**" for name in ("train", "test") if Path(source, name).is_dir()}
    try:
        splits = datasets.load_dataset(source, data_files=folders if len(folders) == 2 else None)
    except Exception as error:  # the library lets its back ends' many errors through
        what = "folder" if Path(source).is_dir() else "name is not a local folder, and"
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SettingError(
            f"Cannot load the dataset {source}: this {what} could not be read by Hugging Face "
            f"datasets ({reason}). Set data to a Hub id that you can reach, or to a folder with "
            "train and test files."
        ) from error
    if not {"train", "test"} <= splits.keys():
        raise SettingError(
            f"The dataset {source} needs a train and a test split, and has: {', '.join(splits)}. "
            "Name its files or folders so: train.parquet and test.parquet, or train/ and test/."
        )
    train, test = splits["train"], splits["test"]
    images = [name for name, kind in train.features.items() if isinstance(kind, datasets.Image)]
    plain = (datasets.ClassLabel, datasets.Value)
    if len(images) != 1 or not isinstance(train.features.get(label), plain):
        columns = ", ".join(f"{name} ({type(k).__name__})" for name, k in train.features.items())
        raise SettingError(
            f"The dataset {source} needs one Image column, and one class for each row in the "
            f"column {label!r}. It has: {columns}. Set label to the column that holds the "
            "classes. In an image folder, give each class a subfolder in both train/ and test/."
        )
    labels = [_labels(split, label, source) for split in (train, test)]
    classes = np.unique(np.concatenate(labels), return_inverse=True)[1].astype(np.int64)
    train_classes, test_classes = np.split(classes, [len(train)])
    if not np.isin(test_classes, train_classes).any():
        raise SettingError(
            f"No {label} in the test split of {source} occurs in its train split. "
            "Give the test split the same classes."
        )
    pixels = [_pixels(split, images[0], source) for split in (train, test)]
    if pixels[0].shape[2:] != pixels[1].shape[2:]:
        raise SettingError(f"The train and test images of {source} differ in size. Resize them.")
    channels = max(each.shape[1] for each in pixels)
    pixels = [each if each.shape[1] == channels else each.repeat(3, axis=1) for each in pixels]
    return Split(pixels[0], train_classes), Split(pixels[1], test_classes)


def _go_offline_if_unreachable() -> None:
    """The Hub's client would retry aloud for half a minute before it tried its cache."""
    import datasets
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=10)
    except Exception:  # its type depends on which HTTP library the client uses
        constants.HF_HUB_OFFLINE = datasets.config.HF_HUB_OFFLINE = True


def _labels(split: Any, column: str, source: str) -> NDArray[Any]:
    values = split.with_format("pandas")[:][column]
    # A ClassLabel column marks an unknown class with -1.
    missing = values.isna() | (values == -1 if hasattr(split.features[column], "names") else False)
    if missing.any():
        raise SettingError(
            f"Row {missing.argmax()} of the {split.split} split of {source} has no {column}. "
            "Label that row, or remove it."
        )
    return np.asarray(values)


def _pixels(split: Any, column: str, source: str) -> NDArray[np.uint8]:
    # `datasets` names its cache folder after the source files, so this copy cannot go stale.
    decoded = Path(split.cache_files[0]["filename"]).with_suffix(".tgl-pixels.npy")
    if not decoded.exists():
        partial = decoded.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, _decode(split, column, source))
        partial.replace(decoded)
    # Mapped, so that the workers on one machine share a single copy.
    pixels: NDArray[np.uint8] = np.load(decoded, mmap_mode="c")
    return pixels


def _decode(split: Any, column: str, source: str) -> NDArray[np.uint8]:
    """One channel if every image is grey, and RGB otherwise."""
    import datasets

    images: list[NDArray[Any]] = []
    stored = split.select_columns(column).cast_column(column, datasets.Image(decode=False))
    for cell in (cell for batch in stored.iter(batch_size=256) for cell in batch[column]):
        try:
            if cell is None:
                raise ValueError("it is missing")
            image = datasets.Image().decode_example(cell)
            if image.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits a pixel")
            grey = image.mode in {"1", "L", "LA"}
            images.append(np.atleast_3d(image.convert("L" if grey else "RGB")))
            if images[-1].shape[:2] != images[0].shape[:2]:
                raise ValueError(f"it is {images.pop().shape[:2]}, not {images[0].shape[:2]}")
        except (OSError, ValueError) as error:
            file = f" ({cell['path']})" if cell and cell["path"] else ""
            raise SettingError(
                f"The image in row {len(images)} of the {split.split} split of {source}{file} "
                f"cannot be used: {error}. All images must be readable, 8-bit and of one size."
            ) from error
    shape = max(image.shape for image in images)
    pixels = np.stack([np.broadcast_to(image, shape) for image in images])
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))
