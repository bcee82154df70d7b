"""The environment in which Ray and Flower keep to this machine, and to a folder of their own."""

import os
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def quiet_environment(attach: bool = False) -> Iterator[Path]:
    """Set it for this process and those that it starts, and yield its temporary home.

    Enter it before importing Ray or Flower, which read some of these variables as they load.
    With `attach`, Ray can still find a running cluster, and the token for it.
    """
    before = dict(os.environ)
    # Ray puts Unix sockets in here, and their paths may be only about 100 characters long.
    with TemporaryDirectory(prefix="tgl-", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file in its home, Ray asks the cloud metadata addresses who hosts it,
        # even when its usage statistics are off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
        if attach:
            _prepare_to_attach()
        else:
            os.environ.pop("RAY_ADDRESS", None)
            os.environ["RAY_TMPDIR"] = home
        os.environ.update(
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this keeps Ray on 127.0.0.1
            RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0",  # or Ray warns at each start
            FLWR_HOME=str(Path(home, ".flwr")),
            FLWR_TELEMETRY_ENABLED="0",
            FLWR_DISABLE_UPDATE_CHECK="1",
            FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
            HF_HUB_DISABLE_TELEMETRY="1",
            # A proxy would take Flower's calls to 127.0.0.1 off this machine.
            no_proxy=",".join(filter(None, ["127.0.0.1,localhost", _no_proxy()])),
        )
        try:
            yield Path(home)
        finally:
            os.environ.clear()
            os.environ.update(before)


def _prepare_to_attach() -> None:
    if (token := Path.home() / ".ray" / "auth_token").is_file():
        os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(token))
    # Ray would offer a wrong token twenty times before it said so.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")


def _no_proxy() -> str | None:
    return os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
