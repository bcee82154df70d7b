"""`flwr run` on a private SuperLink: `python -m tgl_flower.experiment.launcher APP [OPTION...]`.

Plain `flwr run` leaves a SuperLink behind, writes to the user's Flower settings, calls home, and
exits with 0 when the run failed. This does none of that. With RAY_ADDRESS set, the simulation
runs on that Ray cluster.
"""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tgl_flower.app.cluster import require_reachable
from tgl_flower.app.quiet import quiet_environment
from tgl_flower.app.signals import stop_like_ctrl_c
from tgl_flower.errors import RunError, TGLError

_START_SECONDS = 60
_LOG = "superlink.log"


def flwr_run(arguments: Sequence[str]) -> bool:
    """Run `flwr run ARGUMENTS --stream` in a simulation. Return whether the run completed."""
    if address := os.environ.get("RAY_ADDRESS"):
        require_reachable("RAY_ADDRESS", address)
    with private_superlink("--simulation", attach=bool(address)):
        return stream_run(arguments)


def stream_run(arguments: Sequence[str]) -> bool:
    """Run an app on the current SuperLink, show its log, and return whether it completed."""
    if subprocess.run(["flwr", "run", *arguments, "--stream"], check=False).returncode:
        # The SuperLink refused the run. Only its own log says why, and names an unknown key.
        log = Path.home().joinpath(_LOG).read_text().splitlines()
        print(*[line for line in log if "ERROR" in line][-1:], file=sys.stderr)
        return False
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        listing = subprocess.run(
            ["flwr", "ls", "--format", "json"], capture_output=True, check=True
        )
        latest = max(json.loads(listing.stdout)["runs"], key=lambda run: run["pending-at"])
        if latest["status"].startswith("finished"):
            return bool(latest["status"] == "finished:completed")
    return False


@contextmanager
def private_superlink(*options: str, attach: bool = False) -> Iterator[str]:
    """A SuperLink on a free loopback port, which `flwr` uses inside the block. Yields its address.

    Every process started inside the block ends with it.
    """
    with quiet_environment(attach) as home:
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        os.environ["PYTHONUNBUFFERED"] = "1"
        port, flower_home = free_port(), Path(os.environ["FLWR_HOME"])
        flower_home.mkdir()
        (flower_home / "config.toml").write_text(
            '[superlink]\ndefault = "private"\n\n'
            f'[superlink.private]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        )
        command = ["flower-superlink", "--insecure", "--host", "127.0.0.1", "--port", str(port)]
        try:
            with (log := home / _LOG).open("w") as output:
                superlink = subprocess.Popen([*command, *options], stdout=output, stderr=output)
            _wait_until_listening(superlink, port, log)
            yield f"127.0.0.1:{port}"
        finally:
            _end_processes(home)


def free_port() -> int:
    """A loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _wait_until_listening(superlink: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while superlink.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return
        time.sleep(0.05)
    raise RunError(f"Flower's SuperLink did not start. Its log:\n{log.read_text()}")


def _end_processes(home: Path) -> None:
    # Flower and Ray detach some of theirs, so they are known by the private home that they inherit.
    while True:
        ours = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("HOME") == str(home):
                    ours += [process, *process.children(recursive=True)]
        if not ours:
            return
        for process in ours:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(ours, timeout=0.2)


if __name__ == "__main__":
    stop_like_ctrl_c()
    try:
        sys.exit(0 if flwr_run(sys.argv[1:]) else "The run failed. Its log is above.")
    except TGLError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        print("Interrupted. `tgl resume DIR` goes on with a run folder.", file=sys.stderr)
        sys.exit(130)
