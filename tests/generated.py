"""A small learnable dataset in the columns of the Hub's MNIST."""

import datasets
import numpy as np
from PIL import Image


def pictures(rows, seed):
    """Noise, with a bright band whose height gives the class."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 4
    pixels = rng.integers(60, size=(rows, 28, 28), dtype=np.uint8)
    for picture, label in zip(pixels, labels, strict=True):
        picture[7 * label : 7 * label + 7] += 180
    return pixels, labels


def write_images(folder, edit=lambda split, columns: None, splits=("train", "test")):
    for seed, split in enumerate(splits):
        pixels, labels = pictures(240 if split == "train" else 80, seed)
        columns = {"image": [Image.fromarray(p) for p in pixels], "label": labels.tolist()}
        edit(split, columns)
        table = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
        table.to_parquet(folder / f"{split}.parquet")
    return folder
