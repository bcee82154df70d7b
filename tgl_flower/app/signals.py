"""Signals that ask a run to stop."""

import signal


def stop_like_ctrl_c() -> None:
    """Make `kill` and a closed terminal raise KeyboardInterrupt, so that clean-up runs."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as `nohup` leaves it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
