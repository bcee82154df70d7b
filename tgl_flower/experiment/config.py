"""From Hydra overrides, or a Flower run config, to the settings of each job."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from itertools import chain, islice
from math import prod
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tgl_flower.app.protocol_settings import (
    PROTOCOLS,
    OwnSettings,
    ProtocolSettings,
    settings_class,
)
from tgl_flower.app.settings import RAY_ONLY, Settings, Theory
from tgl_flower.app.tasks import TASKS, Task
from tgl_flower.errors import SettingError, require_choice
from tgl_flower.experiment.presets import Case, chosen_cases, combinations_of, read_preset
from tgl_flower.imports import import_named, is_import_path
from tgl_flower.protocols.faults import Faults
from tgl_flower.protocols.timing import Links

MAX_JOBS = 10_000

_GROUPS: dict[str, Mapping[str, Any]] = {"task": TASKS, "protocol": PROTOCOLS}
_RUN_CONFIG_LISTS = {"task", "protocol", "seed"}
_PATHS = {"task.data", "task.weights", "protocol.graph", "protocol.gossip_graph"}
# Under `flwr run`, Flower's own federation config says where the nodes run.
_TGL_RUN_ONLY = "engine", *RAY_ONLY
# What a resumed run may change: when it ends, what it records, and where it runs.
MAY_CHANGE = [
    *("num_rounds", "target_accuracy", "max_bytes", "eval_every", "checkpoints", "timeout"),
    *("device", *_TGL_RUN_ONLY, "protocol.relay_actors", "protocol.relay_num_gpus"),
    *("protocol.relay_timeout", "tensorboard"),
]
_OWN = "own"  # Hydra's name for every class of a user's
# The keys of `flwr run` are fixed, so this one carries all of such a class's: "spokes=3 hub=0".
_ARGUMENTS = "protocol.arguments"


def declared(prefix: str, kind: Any) -> dict[str, Any]:
    """The settings that a dataclass declares, by key."""
    return {prefix + field.name: field for field in fields(kind) if field.metadata}


# Every key that can be overridden, with the dataclass field that declares it.
FIELDS = declared("", Settings) | declared("task.", Task) | declared("theory.", Theory)
FIELDS |= declared("faults.", Faults) | declared("network.", Links)
for _kind in PROTOCOLS.values():
    FIELDS |= declared("protocol.", _kind)

# `flwr run` has the same keys, without their group: TOML cannot hold both `task` and `task.lr`.
RUN_CONFIG_KEYS = {
    key.rpartition(".")[2].replace("_", "-"): key
    for key in [*_GROUPS, *FIELDS, _ARGUMENTS, "preset", "resume"]
    if key not in _TGL_RUN_ONLY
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
        if "task" in self.overrides:
            require_choice("task", self.overrides["task"], TASKS)
        name = _protocol(self.overrides)
        kind = settings_class(name)
        for key in self.overrides:
            if not _applies(key, self.overrides):
                raise _not_its_setting(key, name)
        if kind is not OwnSettings:
            return _compose({**kind.task_defaults, **self.overrides})
        shared = declared("protocol.", kind)
        own = [key for key in self.overrides if key.startswith("protocol.") and key not in shared]
        rest = {key: value for key, value in self.overrides.items() if key not in own}
        settings = _compose(rest | {"protocol": _OWN})
        arguments = {
            key.removeprefix("protocol."): _parse(f"{key}={self.overrides[key]}").value()
            for key in own
        }
        protocol = replace(cast(OwnSettings, settings.protocol), name=name, arguments=arguments)
        return replace(settings, protocol=protocol)


def jobs_from_overrides(
    overrides: Sequence[str], sweep: bool, preset: str | None = None
) -> list[Job]:
    """The jobs of `tgl run [-m] [--preset FILE] key=value ...`."""
    return _jobs(_over_preset(_values(overrides, sweep), preset), sweep)


def jobs_from_run_config(run_config: Mapping[str, Any]) -> list[Job]:
    """The jobs of `flwr run --run-config ...`."""
    values = {"engine": ["ray"]}
    for name, value in run_config.items():
        require_choice("run-config key", name, RUN_CONFIG_KEYS)
        key = RUN_CONFIG_KEYS[name]
        if value == "" or key in ("preset", "resume"):
            continue
        if key == _ARGUMENTS:
            pairs = re.split(r"[\s,]+(?=\w+=)", str(value).strip())
            values |= _values([f"protocol.{pair}" for pair in pairs], sweep=True)
        elif key in _RUN_CONFIG_LISTS:
            values[key] = list(dict.fromkeys(part.strip() for part in str(value).split(",")))
        elif isinstance(value, str) and value != "null":
            values[key] = [_quoted(value)]
        else:
            values[key] = [str(value)]
    return _jobs(_over_preset(values, str(run_config.get("preset", ""))), sweep=False)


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
            OmegaConf.update(config, key, _parse(f"{key}={value}").value())
        return cast(Settings, OmegaConf.to_object(config))


def _over_preset(given: Case, preset: str | None) -> list[Case]:
    """A preset's cases, and over each the values given."""
    cases = [
        {key: list(dict.fromkeys(map(_as_override, options))) for key, options in case.items()}
        for case in (read_preset(preset) if preset else [{}])
    ]
    # Choosing among a preset's protocols also drops the settings that only the others have.
    chosen = [{"protocol": name} for name in given.get("protocol", [])]
    for values in cases if chosen else ():
        for key in values.keys() & FIELDS.keys():
            if not any(_applies(key, protocol) for protocol in chosen):
                del values[key]
    return chosen_cases(cases, given)


def _as_override(value: Any) -> str:
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    return value if re.fullmatch(r"[A-Za-z][\w.]*", value) else _quoted(value)


def _values(overrides: Sequence[str], sweep: bool) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for text in overrides:
        key, equals, value = text.partition("=")
        if not equals or text.startswith("--"):
            raise SettingError(f"Cannot read {text!r}. Write key=value, such as num_rounds=5.")
        if re.fullmatch(r"\d{1,3}(,000)+", value):
            raise SettingError(f"{text} would be a list. Write the number without commas.")
        is_path = key == "out" or (key in _PATHS and not (sweep and "," in value))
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
    return values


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
    if override.is_delete():
        raise _unknown(override.key_or_group)
    return override


def _unknown(key: str) -> SettingError:
    if key == "resume":
        return SettingError("resume is not a setting of `tgl run`. Use `tgl resume DIR`.")
    short = RUN_CONFIG_KEYS.get(key.lower().rpartition(".")[2].replace("_", "-"))
    known = [*_GROUPS, *FIELDS]
    close = [short] if short in known else get_close_matches(key.lower(), known, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    return SettingError(f"{key} is not a setting. {hint}`tgl run --help` lists them all.")


def _not_its_setting(key: str, protocol: str) -> SettingError:
    if protocol in PROTOCOLS:
        owners = [name for name in PROTOCOLS if _applies(key, {"protocol": name})]
        way_out = f"Leave it out, or use protocol={owners[0]}." if owners else "Leave it out."
    else:
        way_out = f"Its arguments are: {', '.join(_arguments_of(protocol) or ['none'])}."
    return SettingError(f"{key} is not a setting of protocol={protocol}. {way_out}")


def _jobs(cases: Sequence[Case], sweep: bool) -> list[Job]:
    values = {key: {x for case in cases for x in case.get(key, [])} for key in chain(*cases)}
    has_own = any(map(is_import_path, values.get("protocol", [])))
    for key in values:
        if key not in (*_GROUPS, *FIELDS) and not (has_own and key.startswith("protocol.")):
            raise _unknown(key)
    counts = [prod(map(len, case.values())) for case in cases]
    if not all(counts) or sum(counts) > MAX_JOBS:
        raise SettingError(f"A sweep needs from 1 to {MAX_JOBS:,} jobs. Change its lists.")
    varied = [key for key in values if len(values[key]) > 1 or any(key not in c for c in cases)]
    sweep = sweep or bool(varied)
    protocols = [{"protocol": x} for case in cases for x in case.get("protocol", [_protocol({})])]
    jobs: dict[str, Job] = {}
    for overrides in chain(*map(combinations_of, cases)):
        # In a sweep over protocols, each takes the settings that it has.
        for key in list(overrides):
            if not _applies(key, overrides) and any(_applies(key, other) for other in protocols):
                del overrides[key]
        own = [key for key in varied if key in overrides]
        if sweep and not own:
            overrides.setdefault("protocol", _protocol({}))
        job = Job(overrides, own or (["protocol"] if sweep else []))
        jobs.setdefault(job.name, job)
    return list(jobs.values())


def _protocol(overrides: Mapping[str, str]) -> str:
    # Hydra keeps a value's quotes, and escapes the colon of module:Class.
    return overrides.get("protocol", Settings().protocol.name).replace("\\", "").strip("'\"")


def _applies(key: str, overrides: Mapping[str, str]) -> bool:
    name = _protocol(overrides)
    if not key.startswith("protocol."):
        return True
    if name in PROTOCOLS:
        return key in declared("protocol.", PROTOCOLS[name])
    if key in declared("protocol.", OwnSettings):
        return True
    arguments = _arguments_of(name) if is_import_path(name) else None
    return arguments is None or key.removeprefix("protocol.") in arguments


def _arguments_of(path: str) -> list[str] | None:
    """The keywords of a user's class. None if it takes any, or if its job will fail anyway."""
    try:
        parameters = inspect.signature(import_named("protocol", path)).parameters.values()
    except ValueError:
        return None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [parameter.name for parameter in parameters]


def _register() -> None:
    store = ConfigStore.instance()
    for group, options in _GROUPS.items():
        for name, node in options.items():
            store.store(name, node, group)
    store.store(_OWN, OwnSettings, "protocol")
    store.store("tgl-settings", Settings(protocol=ProtocolSettings()))  # any protocol merges in
    defaults = Settings()
    groups = [{"task": defaults.task.name}, {"protocol": defaults.protocol.name}]
    store.store("tgl", {"defaults": ["tgl-settings", *groups]})


_register()
