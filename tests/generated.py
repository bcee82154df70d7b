"""Small learnable datasets, in the columns of those on the Hub."""

import string

import datasets
import numpy as np
import pandas as pd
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


def write_cifar10(folder, classes=4):
    """The first four classes each have a colour, which crops and flips keep."""
    names = [
        "airplane",
        "automobile",
        "bird",
        "cat",
        "deer",
        "dog",
        "frog",
        "horse",
        "ship",
        "truck",
    ]
    colours = np.array([[180, 0, 0], [0, 180, 0], [0, 0, 180], [180, 180, 0]], np.uint8)
    for seed, (split, rows) in enumerate({"train": 160, "test": 40}.items()):
        labels = np.arange(rows) % classes
        noise = np.random.default_rng(seed).integers(60, size=(rows, 32, 32, 3), dtype=np.uint8)
        images = [Image.fromarray(p) for p in noise + colours[labels % 4, None, None]]
        _write(folder / f"{split}.parquet", {"img": images, "label": labels}, "label", names)
    return folder


def write_femnist(folder, writers=12):
    """Twenty rows a writer, and no test split. Four of the 62 classes occur."""
    pixels, labels = pictures(20 * writers, 0)
    columns = {
        "image": [Image.fromarray(p) for p in pixels],
        "writer_id": [f"f{row // 20:04}_14" for row in range(len(labels))],
        "hsf_id": np.arange(len(labels)) // 100,
        "character": labels,
    }
    names = list(string.digits + string.ascii_uppercase + string.ascii_lowercase)
    _write(folder / "train.parquet", columns, "character", names)
    return folder


def write_ag_news(folder):
    """Each class has words of its own."""
    topics = {
        "World": ["treaty", "minister", "border"],
        "Sports": ["goal", "coach", "league"],
        "Business": ["profit", "shares", "merger"],
        "Sci/Tech": ["chip", "orbit", "software"],
    }
    words = [[*each, "the"] for each in topics.values()]
    for seed, (split, rows) in enumerate({"train": 240, "test": 80}.items()):
        rng, labels = np.random.default_rng(seed), np.arange(rows) % 4
        texts = [" ".join(rng.choice(words[k], rng.integers(5, 12))).title() + "." for k in labels]
        _write(folder / f"{split}.parquet", {"text": texts, "label": labels}, "label", list(topics))
    return folder


def table(regression=False, rows=300):
    """The label follows from the width and the height."""
    rng = np.random.default_rng(0)
    width, height = rng.normal(50, 10, rows).round(2), rng.normal(2, 0.5, rows).round(2)
    score = (width - 50) / 10 + (height - 2) / 0.5
    label = (100 + 20 * score).round(2) if regression else np.where(score > 0, "large", "small")
    colour = rng.choice(["blue", "green", "red"], rows)
    return pd.DataFrame({"width": width, "height": height, "colour": colour, "label": label})


def write_table(path, regression=False):
    """`table`, in the format that the path's extension names."""
    frame = table(regression)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index=False)
    return path


def _write(path, columns, label, names):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = datasets.Dataset.from_dict(columns)
    rows.cast_column(label, datasets.ClassLabel(names=names)).to_parquet(path)
