"""Loading a source whole, to compare it with what a test wrote."""

import torch

from tgl_flower.data.dataset import load_dataset
from tgl_flower.data.source import Source


def load(path, leaves=1, seed=0, **settings):
    return load_dataset(Source(path and str(path), **settings), leaves, seed)


def taken(examples):
    """Every input as a model sees it."""
    return examples.take(torch.arange(len(examples)))[0]


def names(data, examples):
    return [data.encoding.classes[label] for label in examples.labels]
