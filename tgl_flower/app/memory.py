"""The memory that a run will need, worked out before it starts."""

import torch

from tgl_flower.app.protocol_settings import GradientSettings, LGASettings, RelaySettings
from tgl_flower.app.settings import Settings
from tgl_flower.app.strategies import protocol_of
from tgl_flower.app.workload import Workload
from tgl_flower.data.memory import require_memory
from tgl_flower.protocols import RoundPlan, draw_plan

_OBSERVING = 8  # models: the start, the mean in its forms, and the moments
_IN_TRAINING = 4  # copies of a group: loaded, its gradients, and two waiting to be summed


def require_room(settings: Settings, workload: Workload, plan: RoundPlan) -> None:
    """Refuse a run that cannot fit in this machine's free memory."""
    path, batch = workload.sgd.path, workload.sgd.training.batch_size
    model = 4 * workload.state.size
    # A relay's model of the last stage, and that of the stage being summed.
    stored = 2 * plan.push.shape[0] if isinstance(settings.protocol, RelaySettings) else 2
    if isinstance(settings.protocol, GradientSettings):
        # Each agent also has a velocity and a gradient, and under LGA one from each neighbour.
        stored += 2 * settings.num_leaves
        stored += plan.edges if isinstance(settings.protocol, LGASettings) else 0
    relays, training = (stored + _OBSERVING) * model, 0
    if settings.device == "cpu":
        leaves = min(settings.num_leaves, torch.get_num_threads() * path.models_at_once(batch))
        training = leaves * (_IN_TRAINING * model + 4 * batch * path.activations)
    nodes = "num_relays" if plan.tiered else "num_leaves"
    require_memory(
        relays + training,
        f"This run, with {stored:,} stored models of {model / 1e6:,.1f} MB and "
        f"{training / 1e9:,.1f} GB for training,",
        f"Lower {nodes if relays > training else 'batch_size'}, or use a smaller model.",
    )


def relays_fit_on_gpu(settings: Settings, workload: Workload) -> bool:
    """Whether relays in this process may share the leaves' GPU, so that no model leaves it."""
    if settings.engine != "local" or settings.device != "cuda":
        return False
    relays = draw_plan(protocol_of(settings), settings.num_leaves, 1, settings.seed).push.shape[0]
    # By its whole memory, not what is free, so that one seed gives one result.
    half = torch.cuda.get_device_properties(0).total_memory / 2
    return bool((2 * relays + _OBSERVING) * 4 * workload.state.size < half)
