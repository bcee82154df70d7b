"""The memory that a run will need, worked out before it starts."""

from collections.abc import Sequence

import torch

from tgl_flower.app.protocol_settings import (
    AveragingSettings,
    GradientSettings,
    LGASettings,
    RelaySettings,
)
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import first_plan, protocol_of
from tgl_flower.app.workload import Workload, workload_here
from tgl_flower.data.memory import require_memory
from tgl_flower.errors import SettingError
from tgl_flower.protocols import RoundPlan

_OBSERVING = 8  # models: the start, the mean in its forms, and the moments
_IN_TRAINING = 4  # copies of a group: loaded, its gradients, and two waiting to be summed


def require_room(settings: Settings) -> None:
    """Refuse a run whose part on this machine cannot fit in its free memory."""
    if settings.ray_address:
        model = 4 * workload_here(settings).state.size
        what = f"The driver, with {_OBSERVING} models of {model / 1e6:,.1f} MB,"
        require_memory(_OBSERVING * model, what, "Use a smaller model, or a larger machine.")
    else:
        require_memory(*_estimate(settings, torch.get_num_threads()))


def require_cluster_room(settings: Settings, nodes: Sequence[int], jobs: int = 1) -> None:
    """Refuse a run that cannot fit in its share of nodes with these bytes of memory."""
    size, what, way_out = _estimate(settings, cores=len(nodes))
    if size * jobs > sum(nodes):
        shared = f", for {jobs} jobs at once: lower parallel_jobs" if jobs > 1 else ""
        raise SettingError(
            f"{what} would take about {size / 1e9:,.1f} GB of memory, and the {len(nodes)} Ray "
            f"node(s) have {sum(nodes) / 1e9:,.1f} GB{shared}. {way_out}"
        )


def _estimate(settings: Settings, cores: int) -> tuple[int, str, str]:
    """The bytes, what they are for, and how to need fewer."""
    workload, plan = workload_here(settings), first_plan(settings)
    path, batch = workload.sgd.path, workload.sgd.training.batch_size
    model = 4 * workload.state.size
    stored = _stored(settings, plan)
    relays, training = (stored + _OBSERVING) * model, 0
    if settings.device == "cpu":
        leaves = min(settings.num_leaves, cores * path.models_at_once(batch))
        training = leaves * (_IN_TRAINING * model + 4 * batch * path.activations)
    nodes = "num_relays" if plan.tiered else "num_leaves"
    return (
        relays + training,
        f"This run, with {stored:,} stored models of {model / 1e6:,.1f} MB and "
        f"{training / 1e9:,.1f} GB for training,",
        f"Lower {nodes if relays > training else 'batch_size'}, or use a smaller model.",
    )


def _stored(settings: Settings, plan: RoundPlan) -> int:
    """The most models, velocities and gradients that the relays hold at once."""
    # A relay's model of the last stage, and that of the stage being summed.
    stored = 2 * plan.push.shape[0] if isinstance(settings.protocol, RelaySettings) else 2
    stored += _kept_apart(settings, plan)
    if isinstance(settings.protocol, AveragingSettings) and settings.protocol.relay_momentum:
        stored += plan.push.shape[0]
    if isinstance(settings.protocol, GradientSettings):
        # Each agent also has a velocity and a gradient, and under LGA one from each neighbour.
        stored += 2 * settings.num_leaves
        stored += plan.edges if isinstance(settings.protocol, LGASettings) else 0
    return stored


def _kept_apart(settings: Settings, plan: RoundPlan) -> int:
    """About how many leaves' own models are stored at once, because they are late or stranded."""
    faults = settings.faults
    share = faults.stragglers if getattr(settings.protocol, "asynchronous", False) else 0
    if plan.tiered:
        share += faults.message_loss
    if plan.tiered and faults.relay_drop:
        asks_another = faults.retries(protocol_of(settings), plan)
        share += 1 if plan.push.shape[0] == 1 else 0 if asks_another else faults.relay_drop
    return round(min(1, share) * len(set(plan.push.indices))) if share else 0


def relays_fit_on_gpu(settings: Settings, workload: Workload) -> bool:
    """Whether relays in this process may share the leaves' GPU, so that no model leaves it."""
    if settings.engine != "local" or settings.device != "cuda":
        return False
    models = _stored(settings, first_plan(settings)) + _OBSERVING
    # By its whole memory, not what is free, so that one seed gives one result.
    half = torch.cuda.get_device_properties(0).total_memory / 2
    return bool(models * 4 * workload.state.size < half)
