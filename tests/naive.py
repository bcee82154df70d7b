"""The plain way to do what the package does quickly."""

from copy import deepcopy

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters


def flat(module):
    return parameters_to_vector(module.parameters()).detach().numpy().copy()


def flat_record(record):
    return np.concatenate([array.ravel() for array in record.to_numpy_ndarrays()])


def loaded(module, vector):
    module = deepcopy(module)
    vector_to_parameters(torch.tensor(vector, dtype=torch.float32), module.parameters())
    return module


def standardised(examples, rows):
    return (examples.inputs[rows].cpu().float() - examples.mean[0]) / examples.std[0]


def train_leaf(module, vector, examples, batches, lr):
    """One leaf's local steps with torch.optim.SGD: its model and its mean loss."""
    module, losses = loaded(module, vector), []
    optimiser = torch.optim.SGD(module.parameters(), lr=lr)
    for rows in batches:
        optimiser.zero_grad()
        outputs = module(standardised(examples, rows))
        loss = torch.nn.functional.cross_entropy(outputs, examples.labels[rows].cpu())
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return flat(module), np.mean(losses)


def accuracy(module, vector, examples):
    guesses = loaded(module, vector)(standardised(examples, slice(None))).argmax(dim=1)
    return (guesses == examples.labels.cpu()).double().mean().item()


def dense(plan):
    """W_rl W_rr W_lr."""
    mixing = plan.push.toarray()
    for hop in plan.gossip:
        mixing = hop.toarray() @ mixing
    return plan.pull.toarray() @ mixing


def consensus_distance(models):
    models = np.asarray(models, dtype=np.float64)
    return ((models - models.mean(axis=0)) ** 2).sum(axis=1).mean()
