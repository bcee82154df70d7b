"""Starting a Ray or attaching to one, and refusing a cluster that cannot run this package."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from tgl_flower import __version__
from tgl_flower.app.quiet import quiet_environment
from tgl_flower.app.signals import stop_like_ctrl_c
from tgl_flower.errors import SettingError

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 60


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Be a driver of the cluster at `address`, or else of a private Ray on loopback."""
    own_home = str(Path.home())
    if address:
        require_reachable("ray_address", address)
    with quiet_environment(attach=bool(address)):
        import ray

        try:
            if address:
                _attach(address)
            else:
                ray.init(address="local", include_dashboard=False, logging_level=logging.WARNING)
            stop_like_ctrl_c()  # Ray has just put its own handler in place
            os.environ["HOME"] = own_home  # only Ray's own processes needed the other one
            if address:
                require_package_everywhere()
            yield
        finally:
            ray.shutdown()


def require_reachable(setting: str, address: str) -> None:
    """Refuse at once what Ray would keep trying for minutes."""
    if address != "auto":
        try:
            socket.create_connection(_host_and_port(setting, address), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise SettingError(
                f"{setting}={address} cannot be reached ({error}). Give the address that "
                "`ray start --head` printed, and check that the cluster is up."
            ) from None
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise SettingError(
            f"{setting}={address} needs a node of that cluster on this machine, and none is "
            "running. Run this on the head node, or first join the cluster with "
            "`ray start --address=HOST:PORT --num-cpus=0`."
        )


def _host_and_port(setting: str, address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    raise SettingError(
        f"{setting}={address} is not the address of a Ray head node. Give HOST:PORT (the port is "
        "usually 6379), or auto. Ray Client's ray:// and the dashboard's http:// will not do."
    )


def _attach(address: str) -> None:
    import ray

    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        lines = [line.strip() for line in str(error.__cause__ or error).strip().splitlines()]
        said = lines[-1] if "Traceback" in lines[0] else " ".join(lines)
        raise SettingError(
            f"Cannot attach to ray_address={address}. It must be a head node with this Ray and "
            "Python version. If it asks for a token, set RAY_AUTH_MODE=token, and put the token "
            f"in RAY_AUTH_TOKEN or ~/.ray/auth_token. Ray says: {said}"
        ) from None


def require_package_everywhere() -> None:
    """Refuse a cluster in which some node lacks this version of the package."""
    import ray

    from tgl_flower.strategy.placement import on_node, ray_nodes

    def installed() -> str:
        # Nested, so that it travels whole to a node that could not import this module.
        try:
            import tgl_flower
        except ImportError:
            return "no tgl-flower"
        return f"tgl-flower {getattr(tgl_flower, '__version__', 'of no version')}"

    ask, nodes = ray.remote(num_cpus=0)(installed), ray_nodes()
    calls = [ask.options(scheduling_strategy=on_node(node.id)).remote() for node in nodes]
    ray.wait(calls, num_returns=len(calls), timeout=_ANSWER_SECONDS)
    odd = []
    for node, call in zip(nodes, calls, strict=True):
        try:
            found = ray.get(call, timeout=0.5)
        except ray.exceptions.RayError as error:
            found = f"not answered ({type(error).__name__})"
        if found != f"tgl-flower {__version__}":
            odd.append(f"{node.address} (node {str(node.id)[:8]}) has {found}")
    if odd:
        raise SettingError(
            f"Every Ray node needs tgl-flower {__version__}, and {len(odd)} of {len(nodes)} lack "
            f"it: {'; '.join(odd[:5])}. Install it in the environment that `ray start` runs in."
        )
