"""A rule for each program that the docs call. None starts Ray or Flower, or installs anything."""

import io
import os
import re
import runpy
import shlex
import subprocess
import tomllib
from argparse import ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest
import typer
from flwr.app import Context, RecordDict
from flwr.cli.app import app as flwr_cli
from flwr.common.config import get_fused_config_from_dir, parse_config_args
from flwr.proto.federation_config_pb2 import SimulationConfig

from tests.conftest import ROOT
from tests.docs.scale import small_changes, small_jobs
from tgl_flower.app import client
from tgl_flower.app.grids import LocalGrid
from tgl_flower.experiment import cli, flower_app, launcher, resume_command, run_command
from tgl_flower.experiment.jobs import Job, jobs_from_overrides, jobs_from_run_config, single_values


class Shell:
    """Runs or checks a line in the working directory. `hub` keeps stand-ins for the Hub's data."""

    def __init__(self, hub):
        self._hub = hub

    def carry_out(self, line, output=""):
        words = shlex.split(line.replace("$PWD", str(Path.cwd())), comments=True)
        words = words[1:] if words[0] == "export" else words
        while words and re.match(r"[A-Z_]+=", words[0]):
            _check_variable(words.pop(0).partition("=")[0])
        match words:
            case ["tgl", *arguments]:
                self.tgl(arguments, output)
            case _ if output:
                pytest.fail(f"No rule compares the output of: {line}")
            case []:
                pass
            case ["flwr", "run", *arguments]:
                self.flwr_run(arguments)
            case ["python", "-m", launcher.__name__, *arguments]:
                self.flwr_run(arguments)
            case ["python", "-m", module, *arguments] if re.match("benchmarks|simulations", module):
                _check_script(module, [word.strip("[]") for word in arguments])
            case ["make", *arguments]:
                assert dry_make(*arguments), "The Makefile has no such target."
            case [".", script]:
                assert f"-m venv {script.removesuffix('/bin/activate')}\n" in dry_make("install")
            case ["pip", "install", "-e", target]:
                project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
                assert target in [".", *(f".[{x}]" for x in project["optional-dependencies"])]
            case ["ray", "start", *arguments]:
                import_module("ray.scripts.scripts").start.make_context("start", arguments)
            case ["tensorboard", "--logdir", folder]:
                assert list(Path(folder).rglob("events.out.tfevents.*"))
            case _:
                pytest.fail(f"No rule runs or checks: {line}")

    def tgl(self, arguments, output=""):
        def to_run(overrides, sweep, preset):
            return small_jobs(jobs_from_overrides(overrides, sweep, preset), preset, self._hub)

        def to_resume(overrides):
            return small_changes(single_values(overrides))

        with (
            patch.object(run_command, "jobs_from_overrides", to_run),
            patch.object(resume_command, "single_values", to_resume),
            redirect_stdout(shown := io.StringIO()),
            redirect_stderr(shown),
        ):
            code = cli.main(arguments)
        refused = output.startswith("Error:")
        assert code == (2 if refused else 0), shown.getvalue()
        if refused:  # a message is one line, which a page may wrap
            output = " ".join(output.splitlines()) + "\n"
        assert output in ("", shown.getvalue()), f"It prints:\n{shown.getvalue()}"

    def flwr_run(self, arguments, whole=False):
        """Flower reads the flags, and the project's two apps run on a `LocalGrid`."""
        command = typer.main.get_command(flwr_cli).commands["run"]
        flags = command.make_context("run", list(arguments)).params
        federation = parse_config_args(list(flags["federation_config_overrides"] or []))
        SimulationConfig(**{key.replace("-", "_"): value for key, value in federation.items()})
        assert (flags["app"], flags["superlink"]) == (".", None)
        given = parse_config_args(list(flags["run_config_overrides"] or []))
        config = get_fused_config_from_dir(ROOT, given)

        def to_run(config):
            jobs = jobs_from_run_config(config)
            if config["resume"]:
                return [Job(small_changes(job.overrides)) for job in jobs]
            return jobs if whole else small_jobs(jobs, config["preset"], self._hub)

        with patch.object(flower_app, "jobs_from_run_config", to_run):
            flower_app.app(LocalGrid(client.app, 2), Context(1, 1, {}, RecordDict(), config))


def dry_make(*arguments):
    """The lines that `make` would run in a fresh checkout."""
    command = ["make", "--dry-run", "--silent", "--always-make", *arguments]
    # Under `make test`, the outer make's variables would come through the environment.
    return subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)


def _check_variable(name):
    ray = Path(find_spec("ray").origin).parent
    files = [
        ray / "_private/ray_constants.py",
        ray / "exceptions.py",
    ]  # the token's are in an error
    assert any(re.search(rf"\b{name}\b", file.read_text()) for file in files), f"Ray has no {name}"


class _Parsed(Exception):
    """Stops a script once it has read its command line."""


def _check_script(module, arguments):
    """Its own parser takes the flags, and any words that it passes on compose as settings."""
    parse = ArgumentParser.parse_known_args

    def strict(parser, _=None):
        options, others = parse(parser, arguments)
        assert not others, f"{module} does not take {others}"
        raise _Parsed(options, [])

    def lenient(parser):
        raise _Parsed(*parse(parser, arguments))

    with (
        patch.multiple(ArgumentParser, parse_args=strict, parse_known_args=lenient),
        pytest.raises(_Parsed) as parsed,
    ):
        runpy.run_module(module, run_name="__main__")
    options, settings = parsed.value.args
    for part in getattr(options, "parts", []):  # functions, which it looks up after parsing
        assert f"\ndef {part}(" in Path(find_spec(module).origin).read_text(), part
    if settings:
        [job] = jobs_from_overrides(settings, sweep=False)
        job.settings()
