import pytest

from tgl_flower.relays.host import LocalNetwork
from tgl_flower.training.path import Path


@pytest.fixture(params=[None, "cpu"], ids=["numpy-relays", "tensor-relays"])
def tensors_as_on_a_gpu(request, monkeypatch):
    monkeypatch.setattr(Path, "as_vectors", lambda _, rows: list(rows))
    monkeypatch.setattr(
        "tgl_flower.strategy.hosting.LocalNetwork", lambda **_: LocalNetwork(2, request.param)
    )
