import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
import torch

from tests.data.loading import load
from tests.generated import pictures, table, write_ag_news, write_femnist, write_table
from tgl_flower.data import dataset, versions
from tgl_flower.data.source import Source
from tgl_flower.errors import SettingError

BY_WRITER = {"label": "character", "partition": "column", "column": "writer_id"}


@pytest.fixture(scope="module")
def femnist(tmp_path_factory):
    return write_femnist(tmp_path_factory.mktemp("femnist"))


def rows(examples):
    """Where each of FEMNIST's images is in its file, in which a writer has 20 rows."""
    row_of = {picture.tobytes(): row for row, picture in enumerate(pictures(240, 0)[0])}
    found = np.array([row_of[picture.numpy().tobytes()] for picture in examples.inputs])
    assert np.array_equal(examples.labels, found % 4)
    return found


def test_a_leaf_is_one_writer_and_the_test_set_is_their_fifth(femnist):
    chosen = []
    for seed in (0, 1):
        data = load(femnist, 5, seed, values_per_leaf=1, **BY_WRITER)
        writers = [set(rows(data.train)[shard] // 20) for shard in data.shards]
        chosen.append(set.union(*writers))
        assert (list(map(len, writers)), list(map(len, data.shards))) == ([1] * 5, [16] * 5)
        assert sorted(rows(data.test) // 20) == sorted([*chosen[-1]] * 4)
        assert not set(rows(data.train)) & set(rows(data.test))
    assert chosen[0] != chosen[1]
    assert data.encoding.num_outputs == 62


def test_every_row_is_in_exactly_one_place_and_the_seed_moves_no_split(femnist):
    data, other = (load(femnist, 5, s, validation=0.25, held_out=0.25, **BY_WRITER) for s in (0, 1))
    leaves = [rows(data.train)[np.concatenate(each)] for each in (data.shards, data.held_out)]
    parts = [*leaves, rows(data.validation), rows(data.test)]
    assert list(map(len, parts)) == [108, 36, 48, 48]
    assert sorted(np.concatenate(parts)) == list(range(240))
    assert np.array_equal(rows(other.test), parts[3])
    assert np.array_equal(rows(other.validation), parts[2])


@pytest.mark.parametrize(
    ("files", "sizes"),
    [
        ({"train": table(), "test": table(rows=7), "val": table(rows=9)}, (300, 7)),
        ({"train": table(), "validation": table(rows=9)}, (300, 9)),
        ({"train": table(), "test": table().assign(label=-1), "dev": table(rows=9)}, (300, 9)),
        ({"train": table(), "test": table().drop(columns="label"), "answers": table()}, (240, 60)),
        ({"north": table(), "south": table(), "test": table(rows=7)}, (600, 7)),
    ],
)
def test_which_files_of_a_folder_train_and_which_test(tmp_path, files, sizes):
    for name, frame in files.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    data = load(tmp_path)
    assert (len(data.train), len(data.test)) == sizes


def test_a_folder_saved_by_datasets(tmp_path):
    datasets.Dataset.from_pandas(table()).save_to_disk(tmp_path)
    assert load(tmp_path).train.inputs.shape == (240, 5)


def test_a_pickle_is_never_opened(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    (tmp_path / "train.pkl").write_bytes(pickle.dumps(Marker()))
    for path in (tmp_path, tmp_path / "train.pkl"):
        with pytest.raises(SettingError, match="Cannot"):
            load(path)
    assert not (tmp_path / "opened").exists()


def test_a_second_process_reads_the_cache_and_no_reader(femnist, root):
    script = f"""
import sys
from tgl_flower.data.source import Source
assert "torch" not in sys.modules
from tests.data.loading import load
print(int(load({str(femnist)!r}, label="character").test.inputs.sum()))
assert not {{"pandas", "datasets"}} & sys.modules.keys()
"""
    first = load(femnist, label="character")
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=root)) == int(
        first.test.inputs.sum()
    )
    assert [file.name for file in femnist.iterdir()] == ["train.parquet"]


def test_a_file_rewritten_with_its_size_and_date_is_read_afresh(tmp_path):
    path = write_table(tmp_path / "a.csv")
    before = path.stat()
    assert load(tmp_path).encoding.classes == ("large", "small")
    path.write_text(path.read_text().replace("large", "giant"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(tmp_path).encoding.classes == ("giant", "small")


def test_the_hub_is_asked_once_a_day_and_read_once_a_commit(tmp_path, monkeypatch):
    folder, calls, head = write_ag_news(tmp_path), [], SimpleNamespace(sha="a")
    splits = datasets.load_dataset(str(folder))
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda *_, **__: calls.append("?") or head)
    monkeypatch.setattr(
        datasets, "load_dataset", lambda _, revision: calls.append(revision) or splits
    )
    for _ in range(2):
        dataset._read.cache_clear()
        data = load("someone/news")
    assert calls == ["?", "a"]
    assert data.encoding == load(folder).encoding
    assert torch.equal(data.test.inputs, load(folder).test.inputs)
    monkeypatch.setattr(versions, "HUB_CHECK_SECONDS", -1)
    load("someone/news")
    head.sha = "b"
    load("someone/news")
    assert calls[2:] == ["?", "?", "b"]


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    path = write_table(tmp_path / "a.csv")
    monkeypatch.setenv("HF_HOME", str(path))
    with pytest.raises(SettingError, match=r"Cannot write the cache .* HF_HOME"):
        load(path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("target", "both"),
        ("partition", "column"),
        ("alpha", 0),
        ("test_fraction", 0),
        ("validation", 1),
        ("held_out", float("nan")),
        ("values_per_leaf", 0),
        ("image_size", 0),
        ("pixel_mean", "128"),
        ("pixel_std", "0.2,0"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(SettingError, match=f"{name}={value}"):
        Source(**{name: value})
