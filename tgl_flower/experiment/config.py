"""From Hydra overrides, or a Flower run config, to the settings of each job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from itertools import islice, product
from math import prod
from typing import Any, cast

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tgl_flower.app.protocol_settings import PROTOCOLS, ProtocolSettings
from tgl_flower.app.settings import TASKS, Settings, Task
from tgl_flower.errors import SettingError, require_choice

MAX_JOBS = 10_000

_GROUPS: dict[str, Mapping[str, Any]] = {"task": TASKS, "protocol": PROTOCOLS}
_RUN_CONFIG_LISTS = {"task", "protocol", "seed"}


def _declared(prefix: str, kind: Any) -> dict[str, Any]:
    return {prefix + field.name: field for field in fields(kind) if field.metadata}


# Every key that can be overridden, with the dataclass field that declares it.
FIELDS = _declared("", Settings) | _declared("task.", Task)
for _kind in PROTOCOLS.values():
    FIELDS |= _declared("protocol.", _kind)

# `flwr run` has the same keys, without their group: TOML cannot hold both `task` and `task.lr`.
RUN_CONFIG_KEYS = {
    key.rpartition(".")[2].replace("_", "-"): key for key in [*_GROUPS, *FIELDS] if key != "engine"
}


@dataclass(frozen=True)
class Job:
    """One run: its overrides, and the ones that set it apart from the rest of its sweep."""

    overrides: Mapping[str, str]
    varied: Sequence[str] = ()

    @property
    def name(self) -> str:
        """Such as `protocol=ell,seed=2`. Empty outside a sweep."""
        return ",".join(f"{key}={self.overrides[key]}" for key in self.varied)

    def settings(self) -> Settings:
        """Compose and check the settings."""
        for group, options in _GROUPS.items():
            if group in self.overrides:
                require_choice(group, self.overrides[group], options)
        for key in self.overrides:
            if not _applies(key, self.overrides):
                owners = [name for name in PROTOCOLS if _applies(key, {"protocol": name})]
                raise SettingError(
                    f"{key} is not a setting of protocol={_protocol(self.overrides)}. "
                    f"Leave it out, or use protocol={owners[0]}."
                )
        try:
            with initialize(version_base=None):
                config = compose("tgl", [f"{key}={value}" for key, value in self.overrides.items()])
            return cast(Settings, OmegaConf.to_object(config))
        except (HydraException, OmegaConfBaseException) as error:
            cause = error.__cause__ or error
            key = str(getattr(cause, "full_key", None) or "A setting")
            raise SettingError(f"{key} has a bad value: {str(cause).splitlines()[0]}.") from error


def jobs_from_overrides(overrides: Sequence[str], sweep: bool) -> list[Job]:
    """The jobs of `tgl run [-m] key=value ...`."""
    values: dict[str, list[str]] = {}
    for text in overrides:
        key, _, value = text.partition("=")
        is_path = key == "out" or (key == "task.data" and not (sweep and "," in value))
        if is_path and value != "null" and not value.startswith(("'", '"')):
            text = f"{key}={_quoted(value)}"  # or 2027_01 would be read as the number 202701
        override = _parse(text)
        key = override.key_or_group
        if not override.is_sweep_override():
            values[key] = [override.get_value_element_as_str()]
        elif sweep and override.is_discrete_sweep():
            values[key] = list(
                dict.fromkeys(islice(override.sweep_string_iterator(), MAX_JOBS + 1))
            )
        else:
            raise SettingError(
                f"{text} has several values. Add -m and a list, such as seed=1,2,3, to run a "
                f"sweep. If it is one value, quote it: \"{key}='a,b'\"."
            )
    return _jobs(values, sweep)


def jobs_from_run_config(run_config: Mapping[str, Any]) -> list[Job]:
    """The jobs of `flwr run --run-config ...`."""
    values = {"engine": ["ray"]}
    for name, value in run_config.items():
        require_choice("run-config key", name, RUN_CONFIG_KEYS)
        key = RUN_CONFIG_KEYS[name]
        if value == "":
            continue
        if key in _RUN_CONFIG_LISTS:
            values[key] = list(dict.fromkeys(part.strip() for part in str(value).split(",")))
        elif isinstance(value, str) and value != "null":
            values[key] = [_quoted(value)]
        else:
            values[key] = [str(value)]
    return _jobs(values, sweep=any(len(options) > 1 for options in values.values()))


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _parse(text: str) -> Override:
    try:
        [override] = OverridesParser.create().parse_overrides([text])
    except HydraException as error:
        raise SettingError(
            f"Cannot read {text!r}. Write key=value, and quote a value that has special "
            "characters: \"task.label='kind (short)'\"."
        ) from error
    key, known = override.key_or_group, [*_GROUPS, *FIELDS]
    if key not in known or override.is_delete():
        short = RUN_CONFIG_KEYS.get(key.lower().replace("_", "-"))
        close = [short] if short else get_close_matches(key.lower(), known, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise SettingError(f"{key} is not a setting. {hint}`tgl run --help` lists them all.")
    return override


def _jobs(values: Mapping[str, list[str]], sweep: bool) -> list[Job]:
    if not 0 < prod(map(len, values.values())) <= MAX_JOBS:
        raise SettingError(f"A sweep needs from 1 to {MAX_JOBS:,} jobs. Change its lists.")
    varied = [key for key, options in values.items() if len(options) > 1]
    protocols = [{"protocol": name} for name in values.get("protocol", [_protocol({})])]
    jobs: dict[str, Job] = {}
    for choice in product(*values.values()):
        overrides = dict(zip(values, choice, strict=True))
        # In a sweep over protocols, each takes the settings that it has.
        for key in values:
            if not _applies(key, overrides) and any(_applies(key, other) for other in protocols):
                del overrides[key]
        own = [key for key in varied if key in overrides]
        if sweep and not own:
            overrides.setdefault("protocol", _protocol({}))
        job = Job(overrides, own or (["protocol"] if sweep else []))
        jobs.setdefault(job.name, job)
    return list(jobs.values())


def _protocol(overrides: Mapping[str, str]) -> str:
    return overrides.get("protocol", Settings().protocol.name)


def _applies(key: str, overrides: Mapping[str, str]) -> bool:
    kind = PROTOCOLS.get(_protocol(overrides))
    return not key.startswith("protocol.") or kind is None or key in _declared("protocol.", kind)


def _register() -> None:
    store = ConfigStore.instance()
    for group, options in _GROUPS.items():
        for name, node in options.items():
            store.store(name, node, group)
    store.store("tgl-settings", Settings(protocol=ProtocolSettings()))  # any protocol merges in
    defaults = Settings()
    groups = [{"task": defaults.task.name}, {"protocol": defaults.protocol.name}]
    store.store("tgl", {"defaults": ["tgl-settings", *groups]})


_register()
