"""The plain way to do what the package does quickly."""

from copy import deepcopy

import numpy as np
import torch
from torchvision.transforms.functional import crop, hflip, normalize, pad


def moving(module):
    """The trainable parameters, and then the saved buffers."""
    buffers = [b for name, b in module.named_buffers() if name in module.state_dict()]
    return [p for p in module.parameters() if p.requires_grad] + buffers


def flat(module):
    return np.concatenate([t.detach().numpy().ravel() for t in moving(module)], dtype=np.float32)


def loaded(module, vector):
    module = deepcopy(module)
    values = torch.tensor(vector).split([tensor.numel() for tensor in moving(module)])
    with torch.no_grad():
        for tensor, value in zip(moving(module), values, strict=True):
            tensor.copy_((value if tensor.is_floating_point() else value.round()).view_as(tensor))
    return module


def standardised(examples, stored):
    if not examples.mean:
        return stored
    return normalize(stored.float(), examples.mean, examples.std)


def batches(sgd, leaf, round_number):
    """A leaf's batches, cropped and flipped one image at a time by torchvision."""
    inputs, labels = sgd.examples.inputs.cpu(), sgd.examples.labels.cpu()
    for step, rows in enumerate(sgd.batches(leaf, round_number)):
        stored = inputs[rows]
        if sgd.training.augment:
            for index, (top, left, flip) in enumerate(sgd.crops(leaf, round_number)[step]):
                image = pad(stored[index], min(stored.shape[2:]) // 8)
                image = crop(image, top, left, *stored.shape[2:])
                stored[index] = hflip(image) if flip else image
        yield standardised(sgd.examples, stored), labels[rows]


def usual_loss(outputs, labels):
    if labels.is_floating_point():
        return torch.nn.functional.mse_loss(outputs[:, 0], labels)
    return torch.nn.functional.cross_entropy(outputs, labels)


def train_leaf(module, vector, batches, training, loss_of=usual_loss):
    """One leaf's local steps with torch.optim: its model and its mean loss."""
    module, losses = loaded(module, vector).train(), []
    options = {"lr": training.lr, "weight_decay": training.weight_decay}
    if training.optimiser == "adamw":
        optimiser = torch.optim.AdamW(module.parameters(), **options)
    else:
        optimiser = torch.optim.SGD(module.parameters(), momentum=training.momentum, **options)
    for inputs, labels in batches:
        optimiser.zero_grad()
        loss = loss_of(module(inputs), labels)
        loss.backward()
        if training.clip_norm:
            torch.nn.utils.clip_grad_norm_(module.parameters(), training.clip_norm)
        optimiser.step()
        losses.append(loss.item())
    return flat(module), np.mean(losses)


@torch.no_grad()
def scores(module, vector, examples, rows=slice(None)):
    """The loss, and the accuracy or the mean squared error."""
    outputs = loaded(module, vector).eval()(standardised(examples, examples.inputs.cpu()[rows]))
    labels = examples.labels.cpu()[rows]
    loss = usual_loss(outputs, labels).item()
    right = (outputs.argmax(dim=1) == labels).double().mean().item()
    return loss, loss if labels.is_floating_point() else right
