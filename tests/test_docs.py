"""Every example in the docs works, in its page's order, and every link leads somewhere."""

import re
import shlex
import shutil
import sys
from contextlib import chdir, suppress
from functools import cache
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.docs.commands import Shell, dry_make
from tests.docs.pages import PAGES, anchors_of, examples_of, links_of
from tests.docs.readme import README_TABLE, assert_ends_as_the_readme_shows
from tests.docs.snippets import execute, sides_of
from tgl_flower.experiment import launcher
from tgl_flower.experiment.jobs import jobs_from_overrides
from tgl_flower.protocols import read_edge_list

NAMES = [str(page.relative_to(ROOT)) for page in PAGES]
MY_MODELS = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, in_features, num_classes):
        super().__init__(in_features, num_classes)
"""
# What a page takes its reader to have done already.
EARLIER = {"docs/training.md": "tgl run task=custom task.data=a.csv out=runs/first"}


class Reader:
    """Follows one page, in a folder that has the presets and the files that the page shows."""

    def __init__(self, page, folder, shell):
        self._folder, self._shell = folder, shell
        self._earlier, self._to_do = EARLIER.get(page), list(examples_of(page))
        (folder / "simulations").mkdir()
        for preset in ROOT.glob("simulations/*.yaml"):
            shutil.copy(preset, folder / "simulations")
        (folder / "my_models.py").write_text(MY_MODELS)
        for example in self._to_do:
            if example.kind == "edges":
                (folder / "links.csv").write_text(example.text)
            elif named := re.match(r"# (\w+\.py)\n", example.text):
                (folder / named[1]).write_text(example.text)

    def follow(self, example):
        """Try it, after any earlier ones that were not selected."""
        with chdir(self._folder):
            if line := self._earlier:
                self._earlier = None
                self._shell.carry_out(line)
            while example in self._to_do and (earlier := self._to_do.pop(0)) != example:
                with suppress(Exception, pytest.fail.Exception):  # that is its own test's to report
                    self._try(earlier)
            self._try(example)

    def _try(self, example):
        match example.kind:
            case "command" | "mention":
                self._shell.carry_out(example.text, example.output)
            case "python":
                execute(example.text, str(example))
            case "diff":
                for side in sides_of(example.text):
                    execute(side, str(example))
            case "yaml":
                Path("preset.yaml").write_text(example.text)
                for job in jobs_from_overrides(["seed=1"], False, "preset.yaml"):
                    job.settings()
            case "edges":
                read_edge_list("links.csv")
            case _:
                pytest.fail(f"No rule runs or checks a block of {example.kind}.")


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tgl_flower.strategy.membership._SETTLE_SECONDS", 0.001)
        # Matplotlib would take two seconds for each report. The reports' own tests draw with it.
        patch.setattr("tgl_flower.experiment.report.folder.images", lambda chart: {})
        patch.setattr(sys, "path", list(sys.path))
        yield Shell(tmp_path_factory.mktemp("hub"))
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def reader_of(shell, tmp_path_factory):
    return cache(lambda page: Reader(page, tmp_path_factory.mktemp("page"), shell))


EXAMPLES = [example for page in NAMES for example in examples_of(page)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
@pytest.mark.parametrize("example", [x for x in EXAMPLES if x != README_TABLE], ids=str)
def test_an_example_works(example, reader_of):
    reader_of(example.page).follow(example)


def test_make_run_ends_with_the_readmes_table(shell, tmp_path, capsys):
    arguments = dry_make("run").partition(f"-m {launcher.__name__} ")[2]
    with chdir(tmp_path):
        shell.flwr_run(shlex.split(arguments), whole=True)
    assert_ends_as_the_readme_shows(capsys.readouterr().out)


@pytest.mark.parametrize("page", NAMES)
def test_every_link_and_anchor_resolves(page):
    broken = []
    for link in links_of(ROOT / page):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("ls runs", ""),
        ("tgl run num_leafs=3", ""),
        ("tgl run task=mnist task.model=lenet5", ""),
        ("tgl run engine=ray leaf_num_gpus=2", ""),
        ("tgl plan --leaves 4", "Relays\n"),
        ("flwr run . --run-config 'num-leafs=3'", ""),
        ("flwr run . --federation-config 'num-nodes=3'", ""),
        ("python -m simulations.faults --fast", ""),
        ("python -m benchmarks.rounds wire=int4", ""),
        ("make docs", ""),
        ("ray start --leader", ""),
        ("export RAY_TOKEN=1", ""),
        ("pip install -e '.[plots]'", ""),
    ],
)
def test_a_stale_or_unknown_line_would_fail(line, output, shell, tmp_path):
    with chdir(tmp_path), pytest.raises((Exception, pytest.fail.Exception)):
        shell.carry_out(line, output)
