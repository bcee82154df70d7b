"""The example apps, in this process and under `flwr run`."""

import re
import shutil
import tomllib
from pkgutil import resolve_name

import pytest
from flwr.app import Context, RecordDict

from tests.conftest import ROOT
from tgl_flower.app.grids import LocalGrid
from tgl_flower.experiment.launcher import private_superlink, stream_run

EXAMPLES = sorted(
    f"{side}/{path.parent.name}"
    for side in ("strategies", "clients")
    for path in ROOT.glob(f"{side}/*/pyproject.toml")
)
# Each `flwr run` takes half a minute. The others differ from these only in what they call.
ALWAYS_RUN = "strategies/tgl", "clients/numpy-client"
NODES = 20


def assert_learned(log):
    assert not re.search("ERROR|Traceback|leaves out|did not evaluate", log)
    assert float(re.search(r"Accuracy: mean ([\d.]+)%", log)[1]) > 80


@pytest.mark.parametrize("example", [x for x in EXAMPLES if x not in ALWAYS_RUN])
def test_an_example_learns(example, monkeypatch, capsys, caplog):
    monkeypatch.syspath_prepend(ROOT / example)
    project = tomllib.loads((ROOT / example / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    server, client = (resolve_name(project["components"][x]) for x in ("serverapp", "clientapp"))
    server(LocalGrid(client, NODES), Context(1, 1, {}, RecordDict(), project["config"]))
    assert_learned(capsys.readouterr().out + caplog.text)


@pytest.fixture(scope="module")
def superlink(ray_up):
    """The runs share it and its Ray, which are slow to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", ray_up.get_runtime_context().gcs_address)
        with private_superlink("--simulation", attach=True):
            yield


@pytest.mark.ray
@pytest.mark.usefixtures("superlink")
@pytest.mark.parametrize(
    "example", [x if x in ALWAYS_RUN else pytest.param(x, marks=pytest.mark.slow) for x in EXAMPLES]
)
def test_an_example_learns_after_being_copied_out(example, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(shutil.copytree(ROOT / example, tmp_path / "copy"))
    completed = stream_run([".", "--federation-config", f"num-supernodes={NODES}"])
    log = "".join(capfd.readouterr())
    assert completed, log
    assert_learned(log)
