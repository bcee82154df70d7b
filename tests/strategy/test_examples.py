"""The example apps under `flwr run`. They share a SuperLink and a Ray, which are slow to start."""

import re
import shutil

import pytest

from tests.conftest import ROOT
from tgl_flower.experiment.launcher import private_superlink, stream_run

pytestmark = pytest.mark.ray

EXAMPLES = sorted(
    path.parent
    for side in ("strategies", "clients")
    for path in ROOT.glob(f"{side}/*/pyproject.toml")
)


@pytest.fixture(scope="module", autouse=True)
def superlink(ray_up):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", ray_up.get_runtime_context().gcs_address)
        with private_superlink("--simulation", attach=True):
            yield


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_example_learns_after_being_copied_out(example, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(shutil.copytree(example, tmp_path / "copy"))
    completed = stream_run([".", "--federation-config", "num-supernodes=20"])
    log = "".join(capfd.readouterr())
    assert completed, log
    assert not re.search("ERROR|Traceback|leaves out|did not evaluate", log)
    assert float(re.search(r"Accuracy: mean ([\d.]+)%", log)[1]) > 80
