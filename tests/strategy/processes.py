"""Ray's processes, as the operating system sees them."""

import time
from contextlib import suppress

import psutil


def relay_processes():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if "RelayActor" in " ".join(process.cmdline()) else []
    return found


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()
