"""Choosing the device, and keeping all of it busy."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import islice, pairwise

import torch

from tgl_flower.errors import SettingError
from tgl_flower.training.allocator import reuse_freed_memory


def find_device(name: str) -> torch.device:
    """The device of that name, if this process has one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise SettingError(
            "device=cuda asks for a GPU, but PyTorch finds none where the leaves run. Use "
            "device=cpu. Under `flwr run`, nodes see a GPU only with "
            '--federation-config "client-resources-num-gpus=0.5" or another fraction.'
        )
    return torch.device(name)


def stops_at_avx2() -> bool:
    """Whether this CPU has AVX2 and no AVX-512. MKL's products then use its whole vector width."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def in_groups(count: int, most: int) -> list[range]:
    """0 to `count`, cut into the fewest near-equal runs of at most `most`."""
    return _cut(count, -(-count // most))


def in_jobs(count: int, most: int, device: torch.device) -> list[range]:
    """`in_groups`, but if there are several, then as many for each core."""
    cores, groups = _cores()[0] if device.type == "cpu" else 1, -(-count // most)
    return _cut(count, min(count, -(-groups // cores) * cores) if groups > 1 else groups)


def _cut(count: int, groups: int) -> list[range]:
    cuts = [count * group // max(1, groups) for group in range(groups + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts)]


@contextmanager
def exact_float32() -> Iterator[None]:
    """By default cuDNN rounds float32 convolutions to a 10-bit mantissa."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def run_jobs[Job, Done](
    work: Callable[[Job], Done], jobs: Sequence[Job], device: torch.device, concurrent: bool = True
) -> Iterator[Done]:
    """Each job's result, in order. On a CPU, each core takes whole jobs of its own."""
    cores, pool = _cores()
    if device.type == "cuda" or not concurrent or len(jobs) == 1:
        for job in jobs:
            with exact_float32() if device.type == "cuda" else nullcontext():
                done = work(job)
            yield done
        return
    # Only a few jobs run ahead of the reader, or their results would fill the memory.
    waiting = iter(jobs)
    running = deque(pool.submit(work, job) for job in islice(waiting, 2 * cores))
    try:
        while running:
            done = running.popleft().result()
            running.extend(pool.submit(work, job) for job in islice(waiting, 1))
            yield done
    finally:
        for future in running:
            future.cancel()


def on_one_core[Done](work: Callable[[], Done]) -> Done:
    """A result that does not depend on how many cores there are."""
    return _cores()[1].submit(work).result()


@cache
def _cores() -> tuple[int, ThreadPoolExecutor]:
    reuse_freed_memory()
    cores = torch.get_num_threads()
    return cores, ThreadPoolExecutor(cores, "tgl-leaves", torch.set_num_threads, (1,))
