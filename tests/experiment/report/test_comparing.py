"""`tgl report` on made-up folders, whose right answers can be worked out on paper."""

import csv
import io
import json
import subprocess
import sys
from html.parser import HTMLParser
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from tgl_flower.experiment.cli import main
from tgl_flower.experiment.report import folder
from tgl_flower.experiment.report.chart import Areas, Scale
from tgl_flower.experiment.report.figures import figure_of, images
from tgl_flower.experiment.report.groups import grouped
from tgl_flower.experiment.report.plots import charts_of
from tgl_flower.experiment.report.runs import read_runs

HOSTILE = '=cmd|"<script>alert(1)<x>" $\\frac{ $ & ;=2'


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_images(monkeypatch):
    """Matplotlib takes most of a report's time."""
    monkeypatch.setattr(folder, "images", lambda chart: {})


def write_run(name, means=(0.2, 0.6), status="finished", measure="accuracy", line=(), **settings):
    """A run with one round for each of `means`, 100 edges and 1,000 bytes in each."""
    (path := Path(name)).mkdir(parents=True)
    config = {"format_version": 1, "task": {"name": "digits", "alpha": 0.1}, "num_leaves": 10}
    config |= {"protocol": {"name": "ring"}, "seed": 0, "out": name} | settings
    (path / "config.yaml").write_text(yaml.safe_dump(config))
    (path / "summary.json").write_text(json.dumps({"format_version": 1, "status": status}))
    offsets = {"mean": 0, "min": -0.2, "q25": -0.1, "median": 0, "q75": 0.05, "max": 0.1}
    lines = [
        {"round": number, "seconds": 1, "edges": 100, "bytes_sent": 1000, "train_loss": 1.0}
        | {"cd_ratio": 10.0**-number, "mean_model": {measure: mean}, **dict(line)}
        | {measure: {key: mean + offset for key, offset in offsets.items()}}
        for number, mean in enumerate(means, 1)
    ]
    (path / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines))
    return path


def sheet(name):
    return list(csv.DictReader(io.StringIO(Path("report", f"{name}.csv").read_text("utf-8"))))


def column(name, key):
    return [float(row[key]) for row in sheet(name)]


def charts(*folders):
    return {chart.name: chart for chart in charts_of(grouped(read_runs(folders)))}


class Page(HTMLParser):
    def __init__(self, path="report/report.html"):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_seeds_are_averaged_and_their_spread_is_given(no_images):
    for seed, last in enumerate([0.5, 0.6, 0.7]):
        write_run(f"sweep/seed={seed}", [0.2, last], seed=seed, engine=["local", "ray"][seed % 2])
    assert main(["report", "sweep", "sweep/seed=0"]) == 0

    assert column("accuracy-by-round", "mean") == pytest.approx([0.2, 0.6])
    assert column("accuracy-by-round", "seeds_sd") == pytest.approx([0, 0.1])
    assert column("accuracy-by-bytes", "bytes_sent") == [1000, 2000]
    assert column("cdr", "mean") == pytest.approx([1, 2])
    [candle] = sheet("accuracy-by-edges")
    numbers = [float(candle[key]) for key in ("edges", "seeds", "min", "q25", "q75", "max")]
    assert numbers == pytest.approx([100, 3, 0.4, 0.5, 0.65, 0.7])
    assert "60.0% ± 10.0%" in Page().text
    assert "differ" not in Page().text


def test_a_killed_run_is_shown_as_far_as_it_got_and_stays_out_of_the_average(no_images):
    write_run("runs/whole", [0.2, 0.4, 0.6], seed=1)
    killed = write_run("runs/killed", [0.1, 0.3, 0.9], "interrupted", seed=2) / "metrics.jsonl"
    killed.write_bytes(killed.read_bytes()[:-20])
    Path("runs/unread").mkdir()
    failure = {"format_version": 1, "status": "failed", "error": "lr=-1 is out of range"}
    Path("runs/unread/summary.json").write_text(json.dumps(failure))
    assert main(["report", "runs"]) == 0

    assert [(row["series"], float(row["mean"])) for row in sheet("accuracy-by-round")][:3] == [
        ("killed: ring (interrupted after round 2)", 0.1),
        ("killed: ring (interrupted after round 2)", 0.3),
        ("whole: ring", 0.2),
    ]
    assert column("accuracy-by-edges", "mean") == [0.6]
    statuses = {row["run"]: (row["status"], row["rounds"]) for row in sheet("runs")}
    assert statuses == {
        "whole": ("finished", "3"),
        "killed": ("interrupted", "2"),
        "unread": ("failed", "0"),
    }
    assert "lr=-1 is out of range" in Page().text


def test_a_repeated_seed_does_not_count_as_another():
    write_run("a/seed=0")
    write_run("b/seed=0")
    labels = [group.label for group in grouped(read_runs(["a", "b"]))]
    assert labels == ["a/seed=0: ring", "b/seed=0: ring"]


def test_a_label_has_what_was_swept_and_not_what_only_follows_from_it():
    for name, momentum in [("lga", 0.9), ("sgp", 0)]:
        for lr in (0.1, 0.02):
            task = {"momentum": momentum, "lr": lr}
            write_run(f"runs/protocol={name},task.lr={lr}", protocol={"name": name}, task=task)
    assert [group.label for group in grouped(read_runs(["runs"]))] == [
        f"{name}, task.lr={lr}" for name in ("lga", "sgp") for lr in (0.02, 0.1)
    ]


def test_runs_whose_tasks_differ_are_flagged_and_regressions_get_their_own_plots(no_images, capsys):
    write_run("runs/classes")
    nulls = {"train_loss": None, "cd_ratio": None}
    write_run("runs/prices", [9, 4], measure="rmse", line=nulls, task={"name": "custom"})
    assert main(["report", "runs"]) == 0
    for text in (Page().text, capsys.readouterr().out):
        assert (
            "tasks differ, so their scores are not comparable: task.name (custom, digits)" in text
        )
    assert column("rmse-by-round", "mean") == [9, 4]
    assert column("accuracy-by-round", "mean") == [0.2, 0.6]
    assert {row["series"] for row in sheet("cdr")} == {"classes: ring, task=digits"}


def test_accuracy_by_drop_rate_has_a_curve_for_each_other_setting(no_images):
    for retry in (False, True):
        for rate in (0.5, 0.0):
            faults = {"relay_drop": rate, "retry": retry}
            write_run(f"runs/{retry}{rate}", [0.9 - rate * (not retry)], faults=faults)
    assert main(["report", "runs"]) == 0
    assert [(r["series"], r["relay_drop"], r["mean"]) for r in sheet("accuracy-by-relay-drop")] == [
        ("ring, faults.retry=false", "0", "0.9"),
        ("ring, faults.retry=false", "0.5", "0.4"),
        ("ring, faults.retry=true", "0", "0.9"),
        ("ring, faults.retry=true", "0.5", "0.9"),
    ]


def test_a_name_stays_text_in_the_page_the_sheets_and_the_figures(no_images):
    write_run(HOSTILE)
    assert main(["report", HOSTILE]) == 0
    assert HOSTILE in Page().text
    assert not Page().tags & {"script", "x", "link", "img"}
    assert sheet("runs")[0]["run"] == f"'{HOSTILE}"
    assert sheet("cdr")[0]["series"] == f"'{HOSTILE}: ring"
    assert images(charts(HOSTILE)["cdr"])  # as mathematics, the name would not parse


def test_many_runs_with_long_names_keep_their_labels_and_candles_apart():
    for number in range(30):
        write_run(f"runs/{number}{'long name ' * 12}", protocol={"name": "ell", "degree": number})
    parts = [chart for name, chart in charts("runs").items() if "by-edges" in name]
    assert [len(chart.legend) for chart in parts] == [15, 15]
    assert len({(style.colour, style.marker) for _, style in parts[0].legend}) == 15

    bodies = sorted(m.paths[0, :2, 0].tolist() for m in parts[0].marks if isinstance(m, Areas))
    assert all(first[1] < second[0] for first, second in pairwise(bodies))
    figure = figure_of(parts[0])
    figure.draw_without_rendering()
    [axes] = figure.axes
    texts = [*axes.get_legend().get_texts(), *axes.get_xticklabels(), axes.xaxis.label]
    extents = [text.get_window_extent() for text in texts]
    assert not any(first.overlaps(second) for first, second in combinations(extents, 2))


def test_a_long_run_is_thinned_in_the_page_and_whole_in_the_sheet(no_images):
    write_run("long", np.linspace(0.2, 0.8, 5000).tolist(), line={"cd_ratio": 0.1})
    assert main(["report", "long"]) == 0
    assert column("accuracy-by-round", "round") == list(range(1, 5001))
    assert Path("report/report.html").stat().st_size < 100_000


@pytest.mark.parametrize("values", [[0, 0], [3, 3], [0.91, 0.9101], [1, 20_000], [1e3, 1e12]])
def test_an_axis_holds_its_values_and_has_a_few_distinct_ticks(values):
    axis = Scale("", may_be_log=True).fit(np.array(values, dtype=float))
    assert all(0 < place < 1 for place in axis.place(values))
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 9


def test_a_report_replaces_an_earlier_one_and_no_other_file(no_images, capsys):
    write_run("classes")
    write_run("prices", measure="rmse")
    assert main(["report", "classes"]) == 0
    Path("report/notes.txt").write_text("mine")
    assert main(["report", "prices"]) == 0
    assert not Path("report/accuracy-by-round.csv").exists()

    Path("report/accuracy-by-round.csv").write_text("mine")
    before = {path: path.read_bytes() for path in Path("report").iterdir()}
    assert main(["report", "classes"]) == 2
    assert "accuracy-by-round.csv is not from `tgl report`" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path("report").iterdir()} == before
    assert Path("report/notes.txt") in before


@pytest.mark.parametrize(
    ("file", "text", "arguments", "words"),
    [
        ("other/config.yaml", "name: mine", "other", "other holds no run"),
        ("other/a", "", "nowhere", "nowhere holds no run"),
        ("run/config.yaml", "format_version: 2", "run", "format version 2"),
        ("run/config.yaml", "format_version: [", "run", "Cannot read"),
        ("run/metrics.jsonl", "{\n{}\n", "run", "metrics.jsonl"),
        ("other/a", "", "run --out other/a", "Cannot write a report"),
    ],
)
def test_bad_input_gets_one_message_and_no_report(file, text, arguments, words, capsys):
    write_run("run")
    Path("other").mkdir()
    Path(file).write_text(text)
    assert main(["report", *arguments.split()]) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert words in message
    assert not Path("report").exists()


def test_the_command_draws_every_figure_without_pytorch_ray_or_flower():
    write_run("run", line={"train_loss": None, "cd_ratio": 0})
    script = (
        "import sys; from tgl_flower.experiment.cli import main; code = main(['report', 'run']);"
        "sys.exit(code or ' '.join({'torch', 'ray', 'flwr'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    for name in ("accuracy-by-round", "accuracy-by-bytes", "accuracy-by-edges"):
        assert Path(f"report/{name}.pdf").read_bytes().startswith(b"%PDF")
        pixels = np.asarray(Image.open(f"report/{name}.png").convert("RGB"))
        assert (pixels[: len(pixels) // 2] == (0x00, 0x72, 0xB2)).all(axis=-1).any()
