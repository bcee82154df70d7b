"""Errors whose message is the whole story, so that a front door can show it alone."""

from collections.abc import Collection
from math import inf, nan
from numbers import Integral, Real
from typing import Self


class TGLError(Exception):
    """Base of the errors that name their cause and the way out."""


class SettingError(TGLError, ValueError):
    """A setting or an input that no run could use."""


class RunError(TGLError, RuntimeError):
    """A run that started and cannot go on."""


class Diverged(RunError):
    """Training that has blown up, and would only do so again if it were resumed."""

    @classmethod
    def at(cls, round_number: int, sign: str, lr: float | None) -> Self:
        """The error for a round in which this `sign` showed it."""
        return cls(f"Training diverged in round {round_number}: {sign}. Lower lr from {lr:g}.")


def require_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not least <= int(str(value)) <= (inf if most is None else most):
        span = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise SettingError(f"{name}={value!r} is out of range. Give a whole number {span}.")


def require_fraction(name: str, value: object) -> None:
    """Refuse anything but a number from 0 to 1."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise SettingError(
            f"{name}={value!r} is out of range. Give a number from 0 to 1, such as 0.5 for half."
        )


def require_number(
    name: str, value: object, zero: bool = False, below: float = inf, most: float = inf
) -> None:
    """Refuse anything but a positive number under `below` and up to `most`, or with `zero` that."""
    number = float(value) if isinstance(value, Real) else nan
    if not ((number > 0 or (zero and number == 0)) and number < below and number <= most):
        span = "of at least 0" if zero else "above 0"
        span += "" if below == inf else f" and below {below:g}"
        span += "" if most == inf else f" and at most {most:g}"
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
