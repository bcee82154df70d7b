"""From one job's Hydra overrides, or a run's record of them, to its settings."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import Container, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tgl_flower.app.protocol_settings import OwnSettings, settings_class
from tgl_flower.app.settings import Settings
from tgl_flower.errors import SettingError
from tgl_flower.experiment.keys import (
    GROUPS,
    MAY_CHANGE,
    applies,
    declared,
    groups_in,
    not_its_setting,
    protocol_in,
    unknown,
)

_HINTS = {
    "to Float": " Give a plain number, with no unit.",
    "to Int": " Give a whole number in digits, with no unit.",
    "'list' to string": " Quote it as one value, with commas: \"key='a,b'\".",
}

OmegaConf.register_new_resolver("now", time.strftime, replace=True, use_cache=True)  # as Hydra does


def settings_from(overrides: Mapping[str, str]) -> Settings:
    """Compose and check the settings."""
    (task, kind), name = groups_in(overrides), protocol_in(overrides)
    for key in overrides:
        if not applies(key, overrides):
            raise not_its_setting(key, name)
    values = {key: value for key, value in overrides.items() if key not in GROUPS}
    shared = declared("protocol.", kind)
    own = [key for key in values if key.startswith("protocol.") and key not in shared]
    arguments = {key.removeprefix("protocol."): _value(key, values.pop(key)) for key in own}
    with _naming_the_bad_value():
        config = OmegaConf.structured(Settings(protocol=kind()))
        config.task = task
        settings = _overridden(config, {**kind.task_defaults, **values})
    if not isinstance(settings.protocol, OwnSettings):
        return settings
    return replace(settings, protocol=replace(settings.protocol, name=name, arguments=arguments))


def require_changeable(changes: Mapping[str, str]) -> None:
    """Refuse changes that no run could be resumed with."""
    schema = OmegaConf.structured(Settings())
    for key, text in changes.items():
        if key not in MAY_CHANGE:
            raise SettingError(
                f"{key} cannot change when a run is resumed. These can: {', '.join(MAY_CHANGE)}. "
                "For anything else, start a new run."
            )
        with _naming_the_bad_value():
            OmegaConf.update(schema, key, _value(key, text))


def recorded_settings(
    recorded: Mapping[str, Any], changes: Mapping[str, str], out: Path
) -> Settings:
    """The settings in a run's config.yaml, with those that its resumption changes."""
    with _naming_the_bad_value():
        kind = settings_class(str(recorded.get("protocol", {}).get("name")))
        schema = OmegaConf.structured(Settings(protocol=kind()))
        return _overridden(OmegaConf.merge(schema, dict(recorded, out=str(out))), changes)


def parsed(text: str) -> Override:
    """One `key=value`."""
    try:
        [override] = OverridesParser.create().parse_overrides([text])
    except HydraException as error:
        raise SettingError(
            f"Cannot read {text!r}. Write key=value, and quote a value that has special "
            "characters: \"task.label='kind (short)'\"."
        ) from error
    if override.is_delete():
        raise unknown(override.key_or_group)
    return override


def _value(key: str, text: str) -> Any:
    return parsed(f"{key}={text}").value()


def _overridden(config: Container, overrides: Mapping[str, str]) -> Settings:
    """Hydra's own `compose` does the same, but copies every task and protocol first."""
    for key, text in overrides.items():
        OmegaConf.update(config, key, _value(key, text))
    return cast(Settings, OmegaConf.to_object(config))


@contextmanager
def _naming_the_bad_value() -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        cause = error.__cause__ or error
        key = str(getattr(cause, "full_key", None) or "A setting")
        said = str(cause).splitlines()[0]
        hint = "".join(its for words, its in _HINTS.items() if words in said)
        raise SettingError(f"{key} has a bad value: {said}.{hint}") from error
