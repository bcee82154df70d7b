"""The ServerApp behind `flwr run .`."""

import logging
import os
from dataclasses import replace

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from tgl_flower.app.engines import FlowerEngine
from tgl_flower.errors import SettingError, TGLError
from tgl_flower.experiment.composing import require_changeable
from tgl_flower.experiment.jobs import jobs_from_run_config
from tgl_flower.experiment.resuming import resume_all
from tgl_flower.experiment.sweeps import run_jobs

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the experiment that the run config describes, on Flower's nodes."""
    logging.getLogger("flwr").addFilter(_message_alone)
    jobs = jobs_from_run_config(context.run_config)
    if (address := os.environ.get("RAY_ADDRESS", "")) not in {"", "local"}:
        # Flower attaches by this variable. The run then has a cluster's memory, and records it.
        cluster = {"ray_address": f"'{address}'"}
        jobs = [replace(job, overrides={**job.overrides, **cluster}) for job in jobs]
    if not (folder := str(context.run_config.get("resume", ""))):
        run_jobs(jobs, FlowerEngine(grid))
    elif len(jobs) > 1:
        raise SettingError("resume goes on with the settings in its folder, and takes no list.")
    else:
        require_changeable(jobs[0].overrides)
        resume_all(folder, jobs[0].overrides, FlowerEngine(grid))


def _message_alone(record: logging.LogRecord) -> bool:
    """Only an exception marks a run as failed, and Flower would log it with a traceback."""
    if record.exc_info and isinstance(error := record.exc_info[1], TGLError):
        record.msg, record.args, record.exc_info = "%s", (error,), None
    return True
