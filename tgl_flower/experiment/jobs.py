"""From a command line, a Flower run config or a preset to the jobs that it asks for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from math import prod
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from tgl_flower.app.settings import Settings
from tgl_flower.errors import SettingError, require_choice
from tgl_flower.experiment.composing import parsed, settings_from
from tgl_flower.experiment.keys import (
    ARGUMENTS,
    FIELDS,
    GROUPS,
    RUN_CONFIG_KEYS,
    applies,
    groups_in,
    protocol_in,
    unknown,
)
from tgl_flower.experiment.presets import Case, chosen_cases, combinations_of, read_preset
from tgl_flower.imports import is_import_path

MAX_JOBS = 10_000

_RUN_CONFIG_LISTS = {"task", "protocol", "seed"}
_PATHS = {"task.data", "task.weights", "protocol.graph", "protocol.gossip_graph"}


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
        return settings_from(self.overrides)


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
        if key == ARGUMENTS:
            pairs = re.split(r"[\s,]+(?=\w+=)", str(value).strip())
            values |= _values([f"protocol.{pair}" for pair in pairs], sweep=True)
        elif key in _RUN_CONFIG_LISTS:
            values[key] = list(dict.fromkeys(part.strip() for part in str(value).split(",")))
        elif isinstance(value, str) and value != "null":
            values[key] = [_quoted(value)]
        else:
            values[key] = [str(value)]
    return _jobs(_over_preset(values, str(run_config.get("preset", ""))), sweep=False)


def single_values(overrides: Sequence[str]) -> dict[str, str]:
    """Each `key=value` as a job would hold it. The keys are not checked."""
    return {key: value for key, [value] in _values(overrides, sweep=False).items()}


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
            if not any(applies(key, protocol) for protocol in chosen):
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
        if not equals and text.endswith((".yaml", ".yml")):
            raise SettingError(f"{text} is not key=value. To run a preset, put --preset before it.")
        if not equals or text.startswith("--"):
            raise SettingError(f"Cannot read {text!r}. Write key=value, such as num_rounds=5.")
        if re.fullmatch(r"\d{1,3}(,000)+", value):
            raise SettingError(f"{text} would be a list. Write the number without commas.")
        is_path = key == "out" or (key in _PATHS and not (sweep and "," in value))
        if is_path and value != "null" and not value.startswith(("'", '"')):
            text = f"{key}={_quoted(value)}"  # or 2027_01 would be read as the number 202701
        override = parsed(text)
        key = override.key_or_group
        if not override.is_sweep_override():
            values[key] = [override.get_value_element_as_str()]
        elif sweep and override.is_discrete_sweep():
            values[key] = list(
                dict.fromkeys(islice(override.sweep_string_iterator(), MAX_JOBS + 1))
            )
        else:
            raise SettingError(
                f"{text} has several values. A sweep takes `tgl run -m` and a list, such as "
                f"seed=1,2,3. If it is one value, quote it: \"{key}='a,b'\"."
            )
    return values


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _jobs(cases: Sequence[Case], sweep: bool) -> list[Job]:
    values = {key: {x for case in cases for x in case.get(key, [])} for key in chain(*cases)}
    has_own = any(map(is_import_path, values.get("protocol", [])))
    for key in values:
        if key not in (*GROUPS, *FIELDS) and not (has_own and key.startswith("protocol.")):
            raise unknown(key)
    # Or the typo would show only after the jobs before it had run.
    for group in GROUPS:
        for name in sorted(values.get(group, [])):
            groups_in({group: name})
    counts = [prod(map(len, case.values())) for case in cases]
    if not all(counts) or sum(counts) > MAX_JOBS:
        raise SettingError(f"A sweep needs from 1 to {MAX_JOBS:,} jobs. Change its lists.")
    varied = [key for key in values if len(values[key]) > 1 or any(key not in c for c in cases)]
    sweep = sweep or bool(varied)
    protocols = [{"protocol": x} for case in cases for x in case.get("protocol", [protocol_in({})])]
    jobs: dict[str, Job] = {}
    for overrides in chain(*map(combinations_of, cases)):
        # In a sweep over protocols, each takes the settings that it has.
        for key in list(overrides):
            if not applies(key, overrides) and any(applies(key, other) for other in protocols):
                del overrides[key]
        own = [key for key in varied if key in overrides]
        if sweep and not own:
            overrides.setdefault("protocol", protocol_in({}))
        job = Job(overrides, own or (["protocol"] if sweep else []))
        jobs.setdefault(job.name, job)
    return list(jobs.values())
