import pytest

from tgl_flower.strategy import relay_mod


@pytest.fixture(params=["carried", "direct"])
def mods(request):
    """A test that takes this runs once for each way in which a model can travel."""
    return [relay_mod] if request.param == "direct" else []


@pytest.fixture(autouse=True)
def no_wait_for_nodes(monkeypatch):
    monkeypatch.setattr("tgl_flower.strategy.membership._SETTLE_SECONDS", 0.001)
