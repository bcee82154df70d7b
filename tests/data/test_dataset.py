import numpy as np
import pytest
import torch
from PIL import Image

from tests.generated import pictures, write_images
from tgl_flower.data.dataset import load_dataset
from tgl_flower.data.images import read_images
from tgl_flower.errors import SettingError


def test_digits_are_split_and_standardised():
    data = load_dataset(None)
    inputs, _ = data.train.take(torch.arange(len(data.train)))
    assert (len(data.train), len(data.test), data.num_classes) == (1437, 360, 10)
    assert data.shape == (1, 8, 8)
    assert (inputs.mean(), inputs.std()) == pytest.approx((0, 1), abs=1e-4)


def test_a_folder_gives_its_pixels_and_is_decoded_only_once(image_folder, monkeypatch):
    read_images(str(image_folder), "label")
    monkeypatch.delattr(Image, "open")
    for seed, split in enumerate(read_images(str(image_folder), "label")):
        pixels, labels = pictures(len(split.labels), seed)
        assert np.array_equal(split.pixels, pixels[:, None])
        assert np.array_equal(split.labels, labels)


def test_a_rewritten_folder_is_read_afresh(tmp_path):
    read_images(str(write_images(tmp_path)), "label")
    write_images(tmp_path, lambda split, columns: columns["image"].reverse())
    train, _ = read_images(str(tmp_path), "label")
    assert np.array_equal(train.pixels[:, 0], pictures(240, 0)[0][::-1])


def test_classes_may_be_names_in_any_column(tmp_path):
    def rename(split, columns):
        columns["kind"] = ["abcd"[label] for label in columns.pop("label")]

    train, _ = read_images(str(write_images(tmp_path, rename)), "kind")
    assert np.array_equal(train.labels, pictures(240, 0)[1])


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("label", None, "Row 5 of the train split .* has no label"),
        ("image", Image.new("L", (9, 9)), "row 5 of the train split .* of one size"),
        ("image", None, "row 5 of the train split"),
    ],
)
def test_a_bad_row_is_named(tmp_path, column, value, words):
    write_images(tmp_path, lambda split, columns: columns[column].__setitem__(5, value))
    with pytest.raises(SettingError, match=words):
        read_images(str(tmp_path), "label")


def test_a_missing_split_or_column_is_named(tmp_path, image_folder):
    with pytest.raises(SettingError, match="needs a train and a test split, and has: train"):
        read_images(str(write_images(tmp_path, splits=["train"])), "label")
    with pytest.raises(SettingError, match=r"'digit'. It has: image \(Image\), label"):
        read_images(str(image_folder), "digit")


@pytest.mark.parametrize(
    ("labels", "words"),
    [(lambda split: [1, 2], "one class for each row"), (lambda split: len(split), "same classes")],
)
def test_labels_that_cannot_be_learnt_are_refused(tmp_path, labels, words):
    def relabel(split, columns):
        columns["label"] = [labels(split)] * len(columns["label"])

    with pytest.raises(SettingError, match=words):
        read_images(str(write_images(tmp_path, relabel)), "label")


def test_an_image_folder_with_mixed_modes_and_a_class_named_train(tmp_path):
    picture = Image.fromarray(np.eye(12, dtype=np.uint8) * 255)
    palette = picture.convert("RGB").quantize(2)
    for split, images in ("train", [picture, palette, picture.convert("1")]), ("test", [picture]):
        for kind in ("bus", "train"):
            (tmp_path / split / kind).mkdir(parents=True)
            for index, image in enumerate(images):
                image.save(tmp_path / split / kind / f"{index}.png")
    train, test = read_images(str(tmp_path), "label")
    assert (train.pixels.shape, test.pixels.shape) == ((6, 3, 12, 12), (2, 3, 12, 12))
    assert (train.pixels == np.asarray(picture)).all()
    assert (sorted(train.labels), sorted(test.labels)) == ([0, 0, 0, 1, 1, 1], [0, 1])
