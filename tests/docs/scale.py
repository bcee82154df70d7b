"""The docs' jobs at a scale that a test can afford, on generated data."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from tests import generated
from tgl_flower.app.settings import RAY_ONLY, Settings
from tgl_flower.app.tasks import TASKS
from tgl_flower.imports import import_named

_LEAVES = 20
_PLACEMENT = {"device", "protocol.relay_num_gpus", *RAY_ONLY}


def _write_mnist(folder):
    """Ten classes, so that ten agents can have one each."""

    def relabel(split, columns):
        columns["label"] = np.arange(len(columns["label"])) % 10

    generated.write_images(folder, relabel)


def _write_cifar10(folder):
    generated.write_cifar10(folder, classes=10)


def _write_femnist(folder):
    generated.write_femnist(folder, _LEAVES)


_HUB = {
    "mnist": _write_mnist,
    "fashion_mnist": _write_mnist,
    "cifar10": _write_cifar10,
    "femnist": _write_femnist,
    "ag_news": generated.write_ag_news,
}


def fewer_rounds(rounds):
    """Hundreds stay in order, so that a resumed run still has further to go."""
    return min(1 + int(rounds) // 100, 4)


def small_changes(changes):
    """What a resumed run is told to change."""
    return {k: str(fewer_rounds(v)) if k == "num_rounds" else v for k, v in changes.items()}


def small_jobs(jobs, preset, hub):
    """One seed's, and only a preset's first two: the presets' own tests compose all of theirs."""
    jobs = [job for job in jobs if job.overrides.get("seed") == jobs[0].overrides.get("seed")]
    jobs = jobs[:2] if preset else jobs
    return [_small(_here(job), hub) for job in jobs]


def _here(job):
    """What a job asks of Ray and of GPUs is checked, and then it does without."""
    if _PLACEMENT & job.overrides.keys():
        job.settings()
    away = {"engine", *_PLACEMENT}
    return replace(job, overrides={k: v for k, v in job.overrides.items() if k not in away})


def _small(job, hub):
    given = {key: value.strip("'\"") for key, value in job.overrides.items()}
    churn = re.findall(r"@(\d+)", given.get("faults.join", "") + given.get("faults.leave", ""))
    rounds = fewer_rounds(given.get("num_rounds", Settings.num_rounds))
    more = {"num_rounds": max([rounds, *map(int, churn)])}
    more["task.batch_size"] = min(int(given.get("task.batch_size", 2)), 2)
    task, model = given.get("task", "digits"), given.get("task.model", "")
    if task in _HUB:
        if not (folder := hub / _HUB[task].__name__).exists():
            folder.mkdir()
            _HUB[task](folder)
        more["task.data"] = f"'{folder}'"
        if model in ("", "vgg11", TASKS[task].model):
            more["task.model"] = "bag_of_words" if task == "ag_news" else "mlp"
    elif "task.data" in given:
        _write_own_data(Path(given["task.data"]), given)
    # Enough leaves for the budgets, the degree and any leaf that the job names.
    network = " ".join(v for k, v in given.items() if k.startswith(("protocol.", "faults.")))
    enough = max([_LEAVES, *(int(x) + 1 for x in re.findall(r"(?<![.\d])\d+", network))])
    more["num_leaves"] = min(int(given.get("num_leaves", Settings.num_leaves)), enough)
    if model.startswith("torchvision."):
        import_named("task.model", model)
        more["task.model"] = "lenet"
    return replace(job, overrides={**job.overrides, **{k: str(v) for k, v in more.items()}})


def _write_own_data(path, given):
    """A table with the columns that the job names, or a folder of images."""
    assert not path.is_absolute()
    if not path.suffix:
        for row, (pixels, label) in enumerate(zip(*generated.pictures(40, 0), strict=True)):
            (path / f"kind{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path / f"kind{label}/{row}.png")
        return
    table = generated.table().rename(columns={"label": given.get("task.label", "label")})
    if "task.column" in given:
        table[given["task.column"]] = np.arange(len(table)) % _LEAVES
    writers = {".csv": table.to_csv, ".parquet": table.to_parquet}
    writers[path.suffix](path, index=False)
