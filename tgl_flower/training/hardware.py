"""Choosing the device, and keeping all of it busy."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import torch

from tgl_flower.errors import SettingError, require_choice

Job = TypeVar("Job")
Done = TypeVar("Done")


def find_device(name: str) -> torch.device:
    """The device of that name, if this process has one."""
    require_choice("device", name, ("cpu", "cuda"))
    if name == "cuda" and not torch.cuda.is_available():
        raise SettingError(
            "device=cuda asks for a GPU, but PyTorch finds none where the leaves run. Use "
            "device=cpu. Under `flwr run`, nodes see a GPU only with "
            '--federation-config "client-resources-num-gpus=0.5" or another fraction.'
        )
    return torch.device(name)


def in_groups(count: int, most: int) -> list[range]:
    """0 to `count`, cut into the fewest near-equal runs of at most `most`."""
    groups = -(-count // most)
    cuts = [count * group // max(1, groups) for group in range(groups + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts)]


def run_jobs(
    work: Callable[[Job], Done], jobs: Sequence[Job], device: torch.device
) -> Iterator[Done]:
    """Each job's result, in order. On a CPU, each core takes whole jobs of its own."""
    if device.type == "cuda":
        for job in jobs:
            # By default cuDNN rounds float32 convolutions to a 10-bit mantissa.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                done = work(job)
            yield done
    else:
        yield from (_cores().map if len(jobs) > 1 else map)(work, jobs)


@cache
def _cores() -> ThreadPoolExecutor:
    # glibc returns large freed blocks to the kernel, so each step's activations would land in
    # fresh pages. Once it has freed one block this large, it keeps smaller ones for reuse.
    torch.empty(30_000_000, dtype=torch.uint8)
    return ThreadPoolExecutor(
        torch.get_num_threads(), "tgl-leaves", initializer=torch.set_num_threads, initargs=(1,)
    )
