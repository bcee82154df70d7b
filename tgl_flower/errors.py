"""Errors whose message is the whole story, so that a front door can show it alone."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real


class TGLError(Exception):
    """Base of the errors that name their cause and the way out."""


class SettingError(TGLError, ValueError):
    """A setting or an input that no run could use."""


class RunError(TGLError, RuntimeError):
    """A run that started and cannot go on."""


def require_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not least <= int(str(value)) <= (float("inf") if most is None else most):
        span = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise SettingError(f"{name}={value!r} is out of range. Give a whole number {span}.")


def require_fraction(name: str, value: object) -> None:
    """Refuse anything but a number from 0 to 1."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise SettingError(
            f"{name}={value!r} is out of range. Give a number from 0 to 1, such as 0.5 for half."
        )


def require_number(name: str, value: object, zero: bool = False, below: float = inf) -> None:
    """Refuse anything but a positive number under `below`, or with `zero` that too."""
    if not isinstance(value, Real) or not (0 < float(value) < below or (zero and value == 0)):
        span = "of at least 0" if zero else "above 0"
        span += "" if below == inf else f" and below {below:g}"
        raise SettingError(f"{name}={value!r} is out of range. Give a number {span}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse anything but one of `choices`."""
    if value not in choices:
        raise SettingError(f"{name}={value} is unknown. Choose from: {', '.join(choices)}.")


def require_known_format(path: object, version: object, newest: int) -> None:
    """Refuse what a later release wrote."""
    if not isinstance(version, int) or version > newest:
        raise SettingError(
            f"{path} has format version {version}, and this tgl-flower reads up to {newest}. "
            "Upgrade tgl-flower."
        )
