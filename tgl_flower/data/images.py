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

    try:
        splits = datasets.load_dataset(source)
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
            "Name its files train.parquet and test.parquet."
        )
    train, test = splits["train"], splits["test"]
    images = [name for name, kind in train.features.items() if isinstance(kind, datasets.Image)]
    if len(images) != 1 or label not in train.features.keys() - images:
        raise SettingError(
            f"The dataset {source} needs one image column and the label column {label!r}, and "
            f"has: {', '.join(train.features)}. Set label to the column that holds the classes."
        )
    pixels = [_pixels(split, images[0], source) for split in (train, test)]
    if pixels[0].shape[1:] != pixels[1].shape[1:]:
        raise SettingError(f"The train and test images of {source} differ in size or channels.")
    labels = [_labels(split, label, source) for split in (train, test)]
    classes = np.unique(np.concatenate(labels), return_inverse=True)[1].astype(np.int64)
    return Split(pixels[0], classes[: len(train)]), Split(pixels[1], classes[len(train) :])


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
    images: list[NDArray[Any]] = []
    try:
        for batch in split.select_columns(column).iter(batch_size=256):
            for image in batch[column]:
                pixels = np.atleast_3d(np.asarray(image))
                if pixels.dtype != np.uint8 or (images and pixels.shape != images[0].shape):
                    raise ValueError(f"it holds {pixels.dtype} pixels of shape {pixels.shape}")
                images.append(pixels)
    except (OSError, ValueError) as error:
        raise SettingError(
            f"An image at or just after row {len(images)} of the {split.split} split of {source} "
            f"cannot be used: {error}. All images must be readable, 8-bit and of one size."
        ) from error
    return np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2))
