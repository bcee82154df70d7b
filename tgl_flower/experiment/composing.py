"""From one job's Hydra overrides, or a run's record of them, to its settings."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tgl_flower.app.protocol_settings import (
    OwnSettings,
    ProtocolSettings,
    settings_class,
)
from tgl_flower.app.settings import Settings
from tgl_flower.app.tasks import TASKS
from tgl_flower.errors import SettingError, require_choice
from tgl_flower.experiment.keys import (
    GROUPS,
    MAY_CHANGE,
    applies,
    declared,
    not_its_setting,
    protocol_in,
    unknown,
)

_OWN = "own"  # Hydra's name for every class of a user's


def settings_from(overrides: Mapping[str, str]) -> Settings:
    """Compose and check the settings."""
    if "task" in overrides:
        require_choice("task", overrides["task"], TASKS)
    name = protocol_in(overrides)
    kind = settings_class(name)
    for key in overrides:
        if not applies(key, overrides):
            raise not_its_setting(key, name)
    if kind is not OwnSettings:
        return _compose({**kind.task_defaults, **overrides})
    shared = declared("protocol.", kind)
    own = [key for key in overrides if key.startswith("protocol.") and key not in shared]
    rest = {key: value for key, value in overrides.items() if key not in own}
    settings = _compose(rest | {"protocol": _OWN})
    arguments = {
        key.removeprefix("protocol."): parsed(f"{key}={overrides[key]}").value() for key in own
    }
    protocol = replace(cast(OwnSettings, settings.protocol), name=name, arguments=arguments)
    return replace(settings, protocol=protocol)


def recorded_settings(
    recorded: Mapping[str, Any], changes: Mapping[str, str], out: Path
) -> Settings:
    """The settings in a run's config.yaml, with those that its resumption changes."""
    for key in changes:
        if key not in MAY_CHANGE:
            raise SettingError(
                f"{key} cannot change when a run is resumed. These can: {', '.join(MAY_CHANGE)}. "
                "For anything else, start a new run."
            )
    with _naming_the_bad_value():
        kind = settings_class(str(recorded.get("protocol", {}).get("name")))
        schema = OmegaConf.structured(Settings(protocol=kind()))
        config = OmegaConf.merge(schema, dict(recorded, out=str(out)))
        for key, value in changes.items():
            OmegaConf.update(config, key, parsed(f"{key}={value}").value())
        return cast(Settings, OmegaConf.to_object(config))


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


def _compose(overrides: Mapping[str, str]) -> Settings:
    with _naming_the_bad_value():
        with initialize(version_base=None):
            config = compose("tgl", [f"{key}={value}" for key, value in overrides.items()])
        return cast(Settings, OmegaConf.to_object(config))


@contextmanager
def _naming_the_bad_value() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ or error
        key = str(getattr(cause, "full_key", None) or "A setting")
        said = str(cause).splitlines()[0]
        hint = " Give a plain number, with no unit." if re.search("to (Float|Int)", said) else ""
        raise SettingError(f"{key} has a bad value: {said}.{hint}") from error


def _register() -> None:
    store = ConfigStore.instance()
    for group, options in GROUPS.items():
        for name, node in options.items():
            store.store(name, node, group)
    store.store(_OWN, OwnSettings, "protocol")
    store.store("tgl-settings", Settings(protocol=ProtocolSettings()))  # any protocol merges in
    defaults = Settings()
    groups = [{"task": defaults.task.name}, {"protocol": defaults.protocol.name}]
    store.store("tgl", {"defaults": ["tgl-settings", *groups]})


_register()
