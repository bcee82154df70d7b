import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from tests.data.loading import load, names, taken
from tests.generated import pictures, write_cifar10, write_images
from tgl_flower.data.encoding import Encoding
from tgl_flower.errors import SettingError


def write_folder(folder, images):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name)
    return folder


def two_classes(size=lambda index: (8, 8), prefix=""):
    return {
        f"{prefix}{colour}/{index}.png": Image.new("RGB", size(index), colour)
        for colour in ("blue", "red")
        for index in range(5)
    }


def test_digits_are_split_and_standardised():
    data = load(None)
    assert (len(data.train), len(data.test), data.encoding.num_outputs) == (1437, 360, 10)
    assert data.encoding.shape == (1, 8, 8)
    assert (taken(data.train).mean(), taken(data.train).std()) == pytest.approx((0, 1), abs=1e-4)


def test_a_folder_gives_its_pixels(image_folder):
    data = load(image_folder)
    for seed, split in enumerate([data.train, data.test]):
        pixels, labels = pictures(len(split), seed)
        assert np.array_equal(split.inputs, pixels[:, None])
        assert np.array_equal(split.labels, labels)


def test_cifar10_is_scaled_by_channel_as_measured_or_as_given(tmp_path):
    data = load(write_cifar10(tmp_path))
    assert (data.encoding.shape, data.encoding.num_outputs) == ((3, 32, 32), 10)
    assert names(data, data.test)[:3] == ["airplane", "automobile", "bird"]
    assert taken(data.train).mean((0, 2, 3)).tolist() == pytest.approx([0] * 3, abs=1e-4)
    assert taken(data.train).std((0, 2, 3)).tolist() == pytest.approx([1] * 3, abs=1e-4)
    given = load(tmp_path, pixel_mean="0.1, 0.2,0.3", pixel_std="0.5")
    expected = (data.test.inputs / 255 - torch.tensor([0.1, 0.2, 0.3])[:, None, None]) / 0.5
    assert torch.allclose(taken(given.test), expected, atol=1e-5)
    with pytest.raises(SettingError, match=r"pixel_mean has 2 numbers.* 3 channel"):
        load(tmp_path, pixel_mean="0.1,0.2")


def test_parquet_with_plain_image_structs(tmp_path):
    pixels, labels = pictures(20, 0)
    files = [io.BytesIO() for _ in pixels]
    for picture, file in zip(pixels, files, strict=True):
        Image.fromarray(picture).save(file, "png")
    cells = [{"bytes": file.getvalue(), "path": None} for file in files]
    pd.DataFrame({"photo": cells, "label": labels}).to_parquet(tmp_path / "a.parquet")
    data = load(tmp_path / "a.parquet")
    found = {
        (picture.numpy().tobytes(), int(label))
        for split in (data.train, data.test)
        for picture, label in zip(split.inputs, split.labels, strict=True)
    }
    assert found == {(p.tobytes(), label) for p, label in zip(pixels, labels, strict=True)}
    cells[3] = {"bytes": None, "path": "elsewhere.png"}
    pd.DataFrame({"photo": cells, "label": labels}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(SettingError, match="a path but no bytes in row 3"):
        load(tmp_path / "b.parquet")


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("label", None, "'label' has no value in row 5 of .*train.parquet"),
        ("image", None, "row 5 of .*train.parquet cannot be used: it is missing"),
        ("image", Image.new("I;16", (28, 28)), "row 5 .* more than 8 bits"),
    ],
)
def test_a_bad_row_is_named(tmp_path, column, value, words):
    write_images(tmp_path, lambda split, columns: columns[column].__setitem__(5, value))
    with pytest.raises(SettingError, match=words):
        load(tmp_path)


@pytest.mark.parametrize(
    ("labels", "words"),
    [(lambda split: [1, 2], "one number or text in each row"), (len, "same classes")],
)
def test_labels_that_cannot_be_learnt_are_refused(tmp_path, labels, words):
    def relabel(split, columns):
        columns["label"] = [labels(split)] * len(columns["label"])

    with pytest.raises(SettingError, match=words):
        load(write_images(tmp_path, relabel))


def test_an_image_folder_with_mixed_modes_and_a_class_named_train(tmp_path):
    picture = Image.fromarray(np.eye(12, dtype=np.uint8) * 255)
    modes = [picture, picture.convert("RGB").quantize(2), picture.convert("1")]
    for kind in ("bus", "train"):
        write_folder(tmp_path / "train" / kind, {f"{i}.png": each for i, each in enumerate(modes)})
        write_folder(tmp_path / "test" / kind, {"0.png": picture})
    data = load(tmp_path)
    assert (data.train.inputs.shape, data.test.inputs.shape) == ((6, 3, 12, 12), (2, 3, 12, 12))
    assert (data.train.inputs.numpy() == np.asarray(picture)).all()
    assert names(data, data.train) == ["bus"] * 3 + ["train"] * 3
    assert load(tmp_path / "train").encoding.classes == ("bus", "train")


@pytest.mark.parametrize(
    ("size", "image_size", "shape"),
    [
        (lambda index: (20, 10), None, (3, 10, 20)),
        (lambda index: (20 + index, 10), None, (3, 22, 22)),
        (lambda index: (400, 300), None, (3, 64, 64)),
        (lambda index: (20, 10), 32, (3, 32, 32)),
    ],
)
def test_images_are_brought_to_one_size_as_new_ones_will_be(tmp_path, size, image_size, shape):
    data = load(write_folder(tmp_path, two_classes(size)), image_size=image_size)
    assert data.test.inputs.shape == (2, *shape)
    assert data.test.inputs[:, :, 0, 0].tolist() == [[0, 0, 255], [255, 0, 0]]
    new = [tmp_path / "blue/0.png", Image.new("RGB", (7, 90), "red")]
    assert torch.equal(Encoding.from_json(data.encoding.to_json()).encode(new), taken(data.test))


def test_a_photo_is_turned_the_way_that_its_camera_noted(tmp_path, image_folder):
    upright = Image.fromarray(pictures(1, 0)[0][0])
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save(tmp_path / "turned.png", exif=exif)
    assert torch.equal(*load(image_folder).encoding.encode([upright, tmp_path / "turned.png"]))


@pytest.mark.parametrize("kept", [0, 50])
def test_an_unreadable_file_is_named(tmp_path, kept):
    broken = write_folder(tmp_path, two_classes()) / "red/3.png"
    broken.write_bytes(broken.read_bytes()[:kept])
    with pytest.raises(SettingError, match=r"file red/3\.png of .* cannot be used"):
        load(tmp_path)


@pytest.mark.parametrize("folders", [("train", "test"), ("a/cat", "b/cat"), (".", ".")])
def test_folders_that_are_not_classes_are_refused(tmp_path, folders):
    write_folder(tmp_path, {f"{folder}/0.png": Image.new("L", (4, 4)) for folder in folders})
    with pytest.raises(SettingError, match="which class each image has"):
        load(tmp_path)


def test_images_that_cannot_fit_are_refused_with_the_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**8))
    with pytest.raises(SettingError, match=r"about 0\.5 GB .* 0\.1 GB is free\. Lower image_size"):
        load(write_folder(tmp_path, two_classes()), image_size=4096)


def test_a_folder_whose_metadata_file_holds_the_labels(tmp_path):
    images = two_classes()
    kinds = [name.partition("/")[0].upper() for name in images]
    write_folder(tmp_path, images)
    pd.DataFrame({"file_name": list(images), "kind": kinds}).to_csv(
        tmp_path / "metadata.csv", index=False
    )
    data = load(tmp_path, label="kind")
    assert names(data, data.test) == ["BLUE", "RED"]
    assert data.test.inputs[:, :, 0, 0].tolist() == [[0, 0, 255], [255, 0, 0]]
