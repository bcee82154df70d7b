"""Signals that ask a run to stop."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event

# Set by the first signal that comes while rounds are running. Each job then stops by itself.
stop_requested = Event()

_running: list[object] = []


def stop_like_ctrl_c() -> None:
    """Make `kill` and a closed terminal do as Ctrl-C does, so that clean-up runs."""
    signal.signal(signal.SIGTERM, _stop)
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as `nohup` or a shell's `&` leaves it
            signal.signal(number, _stop)


@contextmanager
def stopping_between_rounds() -> Iterator[None]:
    """In here the first signal only sets `stop_requested`: half a round cannot be saved."""
    _running.append(token := object())
    try:
        yield
    finally:
        _running.remove(token)


def _stop(*_: object) -> None:
    if stop_requested.is_set() or not _running:
        raise KeyboardInterrupt
    stop_requested.set()
    with suppress(OSError):  # the terminal may be gone
        os.write(2, b"\nStopping when this round ends. Press Ctrl-C again to stop at once.\n")
