"""Images as uint8 arrays of one size: (rows, channels, height, width)."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from tgl_flower.data.memory import require_memory
from tgl_flower.errors import SettingError

Pixels = NDArray[np.uint8]
Place = Callable[[int], str]

LARGEST_KEPT = 128
LARGEST_CHOSEN = 64


class Split(NamedTuple):
    """Images, and their classes counted from 0."""

    pixels: Pixels
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class Images:
    """The shape of an image, and each channel's mean and deviation on the scale of 0 to 255."""

    shape: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]


def read_digits() -> tuple[Split, Split]:
    """The UCI 8x8 digits (Alpaydin and Kaynak), split 1,437 to 360 alike for every seed."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    pixels, labels = pixels.astype(np.uint8).reshape(-1, 1, 8, 8), labels.astype(np.int64)
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [360])
    return Split(pixels[train], labels[train]), Split(pixels[test], labels[test])


def choose_shape(
    images: Iterable[Any], place: Place, side: int | None, notes: list[str]
) -> tuple[int, ...]:
    """One channel if every image is grey. Small images of one size keep it."""
    seen = Counter(_each(images, place, lambda im: (im.mode in {"1", "L", "LA"}, *im.size[::-1])))
    channels = 1 if all(grey for grey, _, _ in seen) else 3
    sizes = {(height, width) for _, height, width in seen}
    if side is None:
        if len(sizes) == 1 and max(size := sizes.pop()) <= LARGEST_KEPT:
            return (channels, *size)
        sides = np.repeat([max(height, width) for _, height, width in seen], list(seen.values()))
        side = min(LARGEST_CHOSEN, int(np.median(sides)))
        notes.append(f"The images are resized to {side}x{side}. image_size sets another side.")
    return channels, side, side


def decode(
    images: Iterable[Any], place: Place, shape: tuple[int, ...], order: NDArray[np.int64]
) -> Pixels:
    """The images in a shape, with image `order[i]` in row i."""
    channels, height, width = shape
    what = f"{len(order):,} images of {channels}x{height}x{width}"
    require_memory(len(order) * channels * height * width, what, "Lower image_size.")

    def fit(image: Image.Image) -> Pixels:
        if image.getexif().get(0x0112, 1) != 1:  # a camera's note of which way is up
            image = ImageOps.exif_transpose(image)
        image = image.convert("L" if channels == 1 else "RGB")
        return np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))

    pixels = np.empty((len(order), *shape), np.uint8)
    for row, image in zip(np.argsort(order), _each(images, place, fit), strict=True):
        pixels[row] = image.transpose(2, 0, 1)
    return pixels


def measure(train: Pixels) -> Images:
    """Each channel's mean and deviation, from a count of its values, which needs no large copy."""
    means, stds = [], []
    for channel in range(train.shape[1]):
        pieces = np.array_split(train[:, channel], 1 + train.size // 1_000_000)
        counts = np.sum([np.bincount(piece.ravel(), minlength=256) for piece in pieces], axis=0)
        counts = np.trim_zeros(counts, "b")
        values = np.arange(len(counts))
        means.append(float(np.average(values, weights=counts)))
        stds.append(float(np.sqrt(np.average((values - means[-1]) ** 2, weights=counts))) or 1.0)
    return Images(train.shape[1:], tuple(means), tuple(stds))


def _each[Seen](
    images: Iterable[Any], place: Place, look: Callable[[Image.Image], Seen]
) -> Iterator[Seen]:
    for row, given in enumerate(images):
        try:
            image = _open(given)
            if image.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits a pixel")
            seen = look(image)
            if image is not given:
                image.close()
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            reason = "it is not an image" if type(error) is UnidentifiedImageError else error
            raise SettingError(
                f"The image in {place(row)} cannot be used: {reason}. Replace it with a readable "
                "8-bit image, or remove it."
            ) from error
        yield seen


def _open(given: Any) -> Image.Image:
    """An image, a path, or a cell of the form that `datasets` stores."""
    if isinstance(given, dict):
        given = io.BytesIO(given["bytes"]) if given["bytes"] else given["path"]
    if isinstance(given, str) and "://" in given:  # as the Hub's archives are
        from datasets.utils.file_utils import xopen

        with xopen(given, "rb") as file:
            given = io.BytesIO(file.read())
    if not isinstance(given, Image.Image | io.BytesIO | str | Path):
        raise ValueError("it is missing")
    return given if isinstance(given, Image.Image) else Image.open(given)
