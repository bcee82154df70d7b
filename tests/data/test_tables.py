import numpy as np
import pytest
import torch

from tests.data.loading import load, names
from tests.generated import table, write_table
from tgl_flower.data.encoding import Encoding
from tgl_flower.errors import SettingError

CLEAN = table().to_csv(index=False)
EUROPEAN = table().to_csv(index=False, sep=";", decimal=",")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def load_csv(tmp_path):
    def load_csv(content, **settings):
        text = content.to_csv(index=False) if hasattr(content, "to_csv") else content
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "a.csv", **settings)

    return load_csv


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load(write_table(tmp_path_factory.mktemp("clean") / "a.csv"))


def assert_same(data, clean):
    for split, expected in ((data.train, clean.train), (data.test, clean.test)):
        assert torch.equal(split.inputs, expected.inputs)
        assert names(data, split) == names(clean, expected)


def with_cell(column, value, frame=None):
    """The table, with another value in line 7 of its file."""
    frame = (table() if frame is None else frame).astype(object)
    frame.loc[5, column] = value
    return frame


def test_features_and_a_label_are_scaled_by_the_training_rows_only(tmp_path):
    (tmp_path / "train.csv").write_text(
        "x,ok,same,kind,label\n" + "1,true,.1,b,.5\n5,FALSE,.1,a,4.5\n" * 3
    )
    (tmp_path / "test.csv").write_text("label,kind,same,ok,X\n8.5,new,.1,True,9\n")
    data = load(tmp_path)
    assert np.allclose(data.train.inputs[:2], [[-1, 1, 0, 0, 1], [1, -1, 0, 1, 0]])
    assert np.allclose(data.test.inputs, [[3, 1, 0, 0, 0]])
    assert (data.train.labels[:2].tolist(), data.test.labels.tolist()) == ([-1, 1], [3])
    assert data.test.inputs.dtype == data.test.labels.dtype == torch.float32
    encoding = Encoding.from_json(data.encoding.to_json())
    new = [{"kind": "new", "ok": True, "same": 0.1, "x": 9}]
    assert torch.equal(encoding.encode(new), data.test.inputs)
    assert (encoding.decode(torch.tensor([[3.0]])), encoding.label_std) == ([8.5], 2)


@pytest.mark.parametrize("extension", ["tsv", "parquet", "jsonl"])
def test_every_format_gives_the_same_tensors(tmp_path, clean, extension):
    assert_same(load(write_table(tmp_path / f"a.{extension}")), clean)


SAVED = {
    "semicolons": EUROPEAN,
    "semicolons and points": CLEAN.replace(",", ";"),
    "quoted decimal commas": table().to_csv(index=False, decimal=","),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "empty rows": "\n,,,\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "header": f" Width,HEIGHT , Colour, Label \n{BODY}",
    "title": "Sizes, by label;;;\nExported;today;;\n\n" + EUROPEAN,
    "repeated header": f"{CLEAN}{HEADER}\n",
    "index": table().to_csv(),
    "index read back": table().reset_index(names="Unnamed: 0").to_csv(index=False),
    "row numbers": table().reset_index(names="SampleId").to_csv(index=False),
    "identifier": table().assign(key=[f"k{row}" for row in range(300)]).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_it_is_saved_gives_the_clean_tensors(load_csv, clean, form):
    assert_same(load_csv(SAVED[form]), clean)


@pytest.mark.parametrize("name", [None, "when"])
def test_an_index_saved_in_parquet_is_no_feature(tmp_path, clean, name):
    table().set_axis(np.arange(300.0) ** 2).rename_axis(name).to_parquet(tmp_path / "a.parquet")
    assert_same(load(tmp_path / "a.parquet"), clean)


BAD = {
    "'width' has no value in line 7": with_cell("width", ""),
    "'colour' has no value in line 7": with_cell("colour", " "),
    "'label' has no value in line 7": with_cell("label", "#N/A"),
    "'height' has 'tall' in line 7": with_cell("height", "tall"),
    "'height' has 'inf' in line 7": with_cell("height", "inf"),
    "'height' has '1,5' in line 7": with_cell("height", "1,5"),
    "'height' has 'tall' in line 10": "Title\n\n\n" + with_cell("height", "tall").to_csv(),
    "'label' has 'ten' in line 7": with_cell("label", "ten", table(regression=True)),
    "'LARGE' in line 7 .* 'large' elsewhere": with_cell("label", "LARGE"),
    "'1,200' in line 2": table().assign(width="1,200"),
    r"'5\.1cm' in line 2": table().assign(width="5.1cm"),
    r"'\$5' in line 2": table().assign(width="$5"),
    r"'1\.200' in line 2": table().assign(width="1.200").to_csv(sep=";", decimal=","),
    "Line 7 .* not Unicode": with_cell("colour", "grün").to_csv().encode("cp1252"),
    "line 302 .* 5 cells, and the header has 4": CLEAN + "1,5,2,red,small\n",
    "line 302 .* unexpected end": CLEAN + '1,2,"red,small\n1,2,red,small\n',
    "Line 302 .* is a total": CLEAN + "Total,2,red,small\n",
    "no column 'label'. It has: width, height, colour, size": EUROPEAN.replace("label", "size"),
    "2 columns named 'width'": CLEAN.replace("height", "width"),
    "features=-remark": table().assign(remark=[f"seen on day {row}" for row in range(300)]),
    "no column to learn from": table()[["label"]],
    "the same label": table().assign(label="small"),
    "300 different texts": table().assign(label=[f"k{row}" for row in range(300)]),
    "no rows": HEADER,
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_or_ambiguous_table_is_refused_with_the_cause(load_csv, words):
    with pytest.raises(SettingError, match=words):
        load_csv(BAD[words])


@pytest.mark.parametrize(
    ("line", "words"),
    [("{", "Line 302 .* not a JSON object"), ('{"label": "small"}', "no value in line 302")],
)
def test_a_bad_json_line_is_named(tmp_path, line, words):
    path = write_table(tmp_path / "a.jsonl")
    path.write_text(f"{path.read_text()}\n{line}\n")
    with pytest.raises(SettingError, match=words):
        load(path)


def test_features_names_the_inputs_or_those_to_leave_out(load_csv):
    def columns(**settings):
        return load_csv(CLEAN, **settings).encoding.inputs.columns

    assert columns(features="Colour, width") == ("colour", "width")
    assert columns(features="-height") == ("width", "colour")
    assert columns(column="colour") == ("width", "height")
    for leak in ("label", "colour"):
        with pytest.raises(SettingError, match=f"features names '{leak}'"):
            columns(features=f"width,{leak}", column="colour")


@pytest.mark.parametrize(
    ("labels", "target", "classes"),
    [
        (np.arange(300) % 3 * 5.0, "auto", (0, 5, 10)),
        (np.arange(300) % 50, "auto", tuple(range(50))),
        (["TRUE", "false", "True"] * 100, "auto", (False, True)),
        (["a", "A", "1"] * 100, "auto", ("1", "A", "a")),
        (["1", "2", "other"] * 100, "classes", ("1", "2", "other")),
        ([0.5, 1.5] * 150, "classes", (0.5, 1.5)),
        (np.arange(300) * 7, "auto", None),
        (np.arange(300) % 3, "number", None),
    ],
)
def test_what_a_label_means(load_csv, labels, target, classes):
    assert load_csv(table().assign(label=labels), target=target).encoding.classes == classes


@pytest.mark.parametrize("labels", [np.arange(300) % 40 + 18, np.arange(300) % 150])
def test_many_whole_numbers_need_a_target(load_csv, labels):
    with pytest.raises(SettingError, match="Set target=classes or target=number"):
        load_csv(table().assign(label=labels))


def test_parquet_keeps_its_types_and_its_gaps_are_named(tmp_path, clean):
    frame = table().astype({"colour": "category", "label": "category"})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=7)
    assert_same(load(tmp_path / "a.parquet"), clean)
    frame.loc[5, "width"] = None
    frame.to_parquet(tmp_path / "b.parquet")
    with pytest.raises(SettingError, match="'width' has no value in row 5"):
        load(tmp_path / "b.parquet")


def test_the_user_is_told_what_is_left_out_or_looks_misspelt(load_csv):
    assert load_csv(SAVED["empty columns"]).notes == ()
    assert "without a name" in load_csv(CLEAN.replace("height", "")).notes[0]
    assert "value of its own: key" in load_csv(SAVED["identifier"]).notes[0]
    assert "'Red' in line 7" in load_csv(with_cell("colour", "Red")).notes[0]
