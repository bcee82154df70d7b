"""Start weights from a safetensors file."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from tgl_flower.errors import SettingError


def load_weights(
    model: nn.Module, file: str | Path, num_outputs: int, new_head: bool = False
) -> list[str]:
    """Put a file's weights into the model. Return the names of a head that had to stay new.

    A pretrained model's last layer was made for other classes, so it alone may differ. With
    `new_head` it stays new even if it has the same size.
    """
    try:
        given = load_file(file)
    except (OSError, SafetensorError) as error:
        raise SettingError(
            f"weights={file} cannot be read as safetensors ({error}). Save the state dict with "
            "safetensors.torch.save_model. Pickles, such as .pt files, are never loaded."
        ) from error
    own = model.state_dict(keep_vars=True)
    layer = [name for name, _ in model.named_parameters()][-1].rpartition(".")[0]
    odd = [name for name in own.keys() & given.keys() if own[name].shape != given[name].shape]
    head = [
        n
        for n in (own if new_head else odd)
        if n.rpartition(".")[0] == layer and own[n].shape[:1] == (num_outputs,)
    ]
    covered = {id(own[name]) for name in own.keys() & given.keys()}  # a tied tensor is saved once
    missing = [n for n in own if id(own[n]) not in covered and "num_batches_tracked" not in n]
    for problem, names in (
        ("lacks", missing),
        ("has, unknown to the model,", sorted(given.keys() - own.keys())),
        ("has another shape for", sorted(set(odd) - set(head))),
        ("has NaN or infinity in", [n for n, v in given.items() if not v.float().isfinite().all()]),
    ):
        if names:
            raise SettingError(
                f"weights={file} {problem} {', '.join(names[:3])} ({len(names)} in all). Give the "
                "model that these weights were saved from."
            )
    model.load_state_dict({n: v for n, v in given.items() if n not in head}, strict=False)
    return sorted(head)
