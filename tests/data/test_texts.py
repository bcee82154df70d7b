import pandas as pd
import pytest
import torch

from tests.data.loading import load, names
from tests.generated import write_ag_news
from tgl_flower.data import texts
from tgl_flower.data.encoding import Encoding
from tgl_flower.errors import SettingError


def write_texts(folder, train, test):
    for split, rows in (("train", train), ("test", test)):
        frame = pd.DataFrame({"text": rows, "label": [row % 2 for row in range(len(rows))]})
        frame.to_csv(folder / f"{split}.csv", index=False)
    return folder


def test_basic_english():
    text = 'He said:"Don\'t!" (U.S.-made;<br />$3,5 a"b)?'
    expected = "he said don ' t ! ( u . s . -made $3 , 5 ab ) ?"
    assert texts.words(text) == expected.split()


def test_the_training_set_alone_gives_the_vocabulary_and_the_length(tmp_path):
    data = load(write_texts(tmp_path, ["b c a", "C [PAD]", "; :"], ["a new c b b"]))
    assert data.encoding.inputs.vocabulary[2:] == ("c", "[pad]", "a", "b")
    assert data.train.inputs.tolist() == [[5, 2, 4], [2, 3, 0], [1, 0, 0]]
    assert data.test.inputs.tolist() == [[4, 1, 2]]
    assert (data.test.inputs.dtype, data.encoding.vocabulary_size) == (torch.int32, 6)


def test_the_length_and_the_vocabulary_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "MOST_WORDS", 3)
    data = load(write_texts(tmp_path, ["a " * 600, "b a"], ["b a"]))
    assert (data.encoding.shape, data.test.inputs[0, :3].tolist()) == ((512,), [1, 2, 0])
    assert "cut after 512" in data.notes[0]


def test_a_saved_encoding_repeats_ag_news(tmp_path):
    data = load(write_ag_news(tmp_path))
    encoding = Encoding.from_json(data.encoding.to_json())
    rows = pd.read_parquet(tmp_path / "test.parquet")
    assert (encoding, encoding.kind) == (data.encoding, "text")
    for inputs in (rows["text"].tolist(), rows["text"], rows, rows.to_dict("records")):
        assert torch.equal(encoding.encode(inputs), data.test.inputs)
    assert names(data, data.test)[:2] == encoding.decode(torch.eye(4)[:2]) == ["World", "Sports"]
    with pytest.raises(SettingError, match="in a list"):
        encoding.encode("one text")


def test_text_columns_are_joined_and_an_identifier_is_left_out(tmp_path):
    rows = [
        {"key": f"k{n}", "title": f"no {n}", "body": f"{n} it is", "label": n % 2} for n in range(9)
    ]
    pd.DataFrame(rows).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    encoding = load(tmp_path / "a.jsonl").encoding
    assert torch.equal(encoding.encode(rows[:1]), encoding.encode(["no 0 0 it is"]))


def test_an_empty_text_is_named(tmp_path):
    with pytest.raises(SettingError, match=r"'text' has no value in line 5 of .*train\.csv"):
        load(write_texts(tmp_path, ["two\nlines", "a b", " ", "c d"], ["a b"]))
