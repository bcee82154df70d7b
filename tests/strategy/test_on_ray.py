"""Relays as real Ray actors."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from flwr.app import ConfigRecord
from flwr.serverapp.strategy import FedMedian

from tests.strategy.apps import expected_models, models_of, start_arrays, stepping_app, target
from tests.strategy.processes import eventually, relay_processes
from tgl_flower.app.grids import LocalGrid
from tgl_flower.app.ray_grid import RayGrid
from tgl_flower.errors import SettingError
from tgl_flower.protocols import Tiered
from tgl_flower.strategy import TGL, relay_mod
from tgl_flower.strategy.ray_private import free_now

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("ray_up")]

BUDGETS = Tiered(5, 3, 2, 2)


@pytest.mark.parametrize(("actors", "expected"), [(None, 2), (5, 5)])
def test_relays_are_actors_without_pytorch_and_equal_the_dense_loop(actors, expected, mods):
    def look(number, arrays):
        assert eventually(lambda: len(relay_processes()) == expected)
        mapped = {part.path for process in relay_processes() for part in process.memory_maps()}
        assert not any("libtorch" in path for path in mapped)

    strategy = TGL(**vars(BUDGETS), relay_actors=actors)
    strategy.start(LocalGrid(stepping_app(mods), 8), start_arrays(50_000), 3, evaluate_fn=look)
    assert eventually(lambda: not relay_processes())
    assert np.allclose(models_of(strategy), expected_models(BUDGETS, 8, 3, size=50_000))


def test_a_flower_rule_runs_inside_the_actors(mods):
    strategy = TGL(num_relays=3, push_budget=5, relay_strategy=FedMedian())
    strategy.start(LocalGrid(stepping_app(mods), 5), start_arrays(), 1)
    assert np.allclose(models_of(strategy), np.median([target(i) for i in range(5)], axis=0) / 2)


def test_a_leaf_that_times_out_is_left_out_and_its_late_push_is_ignored(mods):
    hang = stepping_app(mods, lambda leaf, content: leaf == 1 and time.sleep(3))
    grid, strategy = RayGrid(hang, 3, num_cpus=0), TGL(push_budget=3, fraction_evaluate=0)
    try:
        TGL(fraction_train=0).start(grid, start_arrays(), 1)  # until the workers are up
        result = strategy.start(grid, start_arrays(), 2, timeout=2)
    finally:
        grid.close()
    assert [m["tgl-leaves-left-out"] for m in result.train_metrics_clientapp.values()] == [1, 1]
    assert np.allclose(models_of(strategy), (target(0) + target(2)) * 3 / 8)


def test_two_runs_at_once_keep_to_their_own_relays():
    in_step = threading.Barrier(2, timeout=60)

    def wait(number, arrays):
        in_step.wait()

    def run(seed):
        strategy = TGL(**vars(BUDGETS), seed=seed)
        grid = LocalGrid(stepping_app([relay_mod]), 8)
        strategy.start(grid, start_arrays(), 4, evaluate_fn=wait)
        return models_of(strategy)

    with ThreadPoolExecutor() as threads:
        for seed, models in enumerate(threads.map(run, range(2))):
            assert np.allclose(models, expected_models(BUDGETS, 8, 4, seed))


@pytest.mark.slow
def test_ten_runs_leave_no_actor_thread_or_memory():
    def run():
        grid = LocalGrid(stepping_app([relay_mod]), 4)
        TGL(relay_actors=1).start(grid, start_arrays(1_000_000), 1)
        gc.collect()
        memory = psutil.Process().memory_info()
        return threading.active_count(), memory.rss - memory.shared

    threads, memory = run()
    *_, (later_threads, later_memory) = (run() for _ in range(9))
    assert eventually(lambda: not relay_processes())
    assert later_threads <= threads
    assert later_memory - memory < 9 * 8_000_000  # under one model a run


def test_relays_end_when_a_run_fails_or_a_hand_driven_strategy_is_dropped():
    grid, failing = LocalGrid(stepping_app([relay_mod]), 4), TGL()
    with pytest.raises(ZeroDivisionError):
        failing.start(grid, start_arrays(), evaluate_fn=lambda number, _: 1 / (number - 1) and None)
    assert eventually(lambda: not relay_processes())

    by_hand = TGL()
    messages = by_hand.configure_train(1, start_arrays(), ConfigRecord(), grid)
    by_hand.aggregate_train(1, grid.send_and_receive(messages))
    assert relay_processes()
    del by_hand
    gc.collect()
    assert eventually(lambda: not relay_processes())


def test_more_gpu_than_there_is_gets_the_arithmetic():
    with pytest.raises(SettingError, match=r"needs 1\.5 GPUs, and Ray has 1 free"):
        TGL(relay_num_gpus=0.75).start(LocalGrid(stepping_app(), 4), start_arrays())


def test_relays_with_a_gpu_fraction_use_the_gpu_or_say_that_there_is_none(ray_up, mods):
    strategy, free = TGL(**vars(BUDGETS), relay_num_gpus=0.25), []
    grid = LocalGrid(stepping_app(mods), 8)
    if not torch.cuda.is_available():
        with pytest.raises(SettingError, match="PyTorch finds none"):
            strategy.start(grid, start_arrays())
        return

    def look(number, arrays):
        free.append(eventually(lambda: ray_up.available_resources().get("GPU") == 0.5))

    strategy.start(grid, start_arrays(), 3, evaluate_fn=look)
    assert all(free)
    assert np.allclose(models_of(strategy), expected_models(BUDGETS, 8, 3))


def test_freed_objects_leave_the_object_store_and_stay_readable_while_held(ray_up):
    parcel = ray_up.put(np.arange(1_000_000))
    held = ray_up.get(parcel)
    free_now([parcel])
    others = [ray_up.put(np.zeros(1_000_000, np.int64)) for _ in range(3)]
    assert (held == np.arange(1_000_000)).all()
    del held, others
    with pytest.raises(ray_up.exceptions.ObjectLostError):
        ray_up.get(parcel, timeout=20)
