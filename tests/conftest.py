import logging
import os
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tgl_flower.app.quiet import quiet_environment
from tgl_flower.relays.host import LocalNetwork

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
BIN = Path(sysconfig.get_path("scripts"))


def pytest_configure(config):
    """No test reaches an outside address, or the user's own settings and caches."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    home = stack.enter_context(quiet_environment())
    os.environ.update(HF_HOME=str(home / "huggingface"), HF_HUB_OFFLINE="1")
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # threads that spin would starve the other worker


@pytest.fixture(scope="module")
def ray_up():
    import ray

    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=1,  # logical, so that placement can be tested on any machine
        include_dashboard=False,
        logging_level=logging.WARNING,
        job_config=ray.job_config.JobConfig(code_search_path=[str(ROOT)]),
    )
    yield ray
    ray.shutdown()


@pytest.fixture(params=[None, "cpu"], ids=["numpy-relays", "tensor-relays"])
def tensors_as_on_a_gpu(request, monkeypatch):
    monkeypatch.setattr("tgl_flower.training.path.Path.as_vectors", lambda _, rows: list(rows))
    monkeypatch.setattr(
        "tgl_flower.strategy.hosting.LocalNetwork", lambda **_: LocalNetwork(2, request.param)
    )


@pytest.fixture
def root():
    return ROOT


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    from tests.generated import write_images

    return write_images(tmp_path_factory.mktemp("images"))
