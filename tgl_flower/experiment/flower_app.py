"""The ServerApp behind `flwr run .`."""

import logging

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from tgl_flower.app.engines import FlowerEngine
from tgl_flower.errors import TGLError
from tgl_flower.experiment.config import jobs_from_run_config
from tgl_flower.experiment.sweeps import run_jobs

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the experiment that the run config describes, on Flower's nodes."""
    logging.getLogger("flwr").addFilter(_message_alone)
    run_jobs(jobs_from_run_config(context.run_config), FlowerEngine(grid))


def _message_alone(record: logging.LogRecord) -> bool:
    """Only an exception marks a run as failed, and Flower would log it with a traceback."""
    if record.exc_info and isinstance(error := record.exc_info[1], TGLError):
        record.msg, record.args, record.exc_info = "%s", (error,), None
    return True
