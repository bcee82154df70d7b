"""What must not have changed when a run is resumed."""

import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tgl_flower.app.settings import Settings
from tgl_flower.app.workload import workload_here
from tgl_flower.experiment.keys import MAY_CHANGE
from tgl_flower.experiment.report.runs import by_whole_key


def identity_of(settings: Settings) -> dict[str, Any]:
    """The settings that shape a run's results, and checksums of the files that they name."""
    facts = {
        k: v for k, v in by_whole_key(asdict(settings)).items() if k not in {*MAY_CHANGE, "out"}
    }
    workload = workload_here(settings)
    data = workload.data
    examples = [rows for rows in (data.train, data.validation, data.test) if rows is not None]
    arrays = [part.numpy() for rows in examples for part in (rows.inputs, rows.labels)]
    arrays += [np.concatenate(data.shards), np.array([len(shard) for shard in data.shards])]
    facts["data_checksum"] = _checksum(arrays)
    facts["model_sizes"] = workload.state.sizes
    for name in ("protocol.graph", "protocol.gossip_graph"):
        if facts.get(name) and Path(facts[name]).is_file():
            facts[f"{name}_checksum"] = zlib.crc32(Path(facts[name]).read_bytes())
    return facts


def _checksum(arrays: list[Any]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
