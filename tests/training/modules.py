"""Models as users write them, each with something that a fast path could get wrong."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Tutorial(nn.Module):
    """Functions in `forward`, and a `view` with a -1 for the batch."""

    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 4, 3), nn.Linear(4 * 7 * 7, num_classes)

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.conv(x)), 2).view(-1, 4 * 7 * 7)
        return functional.log_softmax(self.fc(x), dim=1)


class FrozenAndTied(nn.Module):
    """A frozen layer, a layer used twice, a weight shared by name, and one never used."""

    def __init__(self, in_features, num_classes):
        super().__init__()
        self.frozen = nn.Linear(in_features, 160).requires_grad_(False)
        self.twice, self.tied = nn.Linear(160, 160), nn.Linear(160, 160, bias=False)
        self.tied.weight = self.twice.weight
        self.unused, self.head = nn.Linear(2, 2), nn.Linear(160, num_classes)

    def forward(self, x):
        x = self.twice(self.twice(self.frozen(x.flatten(1))).relu_()).tanh()
        return self.head(self.tied(x) + x @ self.tied.weight)


class LargeAndRead(nn.Module):
    """Two large layers. One's weight is also read directly, after its own use."""

    def __init__(self, in_features, num_classes):
        super().__init__()
        self.first, self.second = nn.Linear(in_features, 1400), nn.Linear(1400, 800)

    def forward(self, x):
        x = self.second(self.first(x.flatten(1)).relu())
        return x[:, :784] @ self.first.weight[:5].T


class Buffers(nn.Module):
    """BatchNorm on rows, an index, and a buffer that is not saved."""

    def __init__(self, in_features, num_classes):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(in_features, 9), nn.BatchNorm1d(9), nn.PReLU())
        self.register_buffer("chosen", torch.arange(num_classes) + 2)
        self.register_buffer("scale", torch.linspace(1, 2, 9), persistent=False)

    def forward(self, x):
        return (self.layers(x.flatten(1)) * self.scale)[:, self.chosen]


def smooth(num_classes):
    """No ReLU, so that a result is continuous in every rounding error."""
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.Tanh(), nn.Conv2d(6, 4, 3, groups=2)),
        *(nn.GroupNorm(2, 4), nn.AvgPool2d(4), nn.Flatten(), nn.Linear(36, num_classes)),
    )


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, errors):
        return -errors


class OwnGradient(nn.Module):
    """Its outputs are right on a stack, and its gradient is not."""

    def __init__(self, in_features, num_classes):
        super().__init__()
        self.first, self.head = nn.Linear(in_features, 8), nn.Linear(8, num_classes)

    def forward(self, x):
        return self.head(_Reverse.apply(self.first(x.flatten(1))))


class HiddenGradient(OwnGradient):
    """The same behind a head of zeros, and only in training, beside a dropout."""

    def __init__(self, in_features, num_classes):
        super().__init__(in_features, num_classes)
        nn.init.zeros_(self.head.weight)

    def forward(self, x):
        x = functional.dropout(self.first(x.flatten(1)), 1e-9, self.training)
        return self.head(_Reverse.apply(x) if self.training else x)


class Constrained(OwnGradient):
    """A constraint that does nothing at first."""

    def forward(self, x):
        self.head.weight.data = self.head.weight.data.clamp(-0.36, 0.36)
        return self.head(self.first(x.flatten(1)))


class Checkpointed(OwnGradient):
    def forward(self, x):
        return self.head(checkpoint(self.dropped, x.flatten(1), use_reentrant=False))

    def dropped(self, x):
        return functional.dropout(self.first(x), 0.3, self.training)


def pruned(in_features, num_classes):
    model = nn.Sequential(nn.Flatten(), nn.Linear(in_features, num_classes))
    model[1].weight.register_hook(torch.triu)
    return model


class Branching(OwnGradient):
    """It looks at its values, so two leaves may take different ways."""

    def forward(self, x):
        x = self.first(x.flatten(1))
        return self.head(x if x.mean() > 0 else -x)


class Noisy(OwnGradient):
    def forward(self, x):
        x = self.first(x.flatten(1))
        return self.head(x + torch.randn(x.shape, device=x.device) * self.training)


class NoisyByNumPy(OwnGradient):
    def forward(self, x):
        return self.head(self.first(x.flatten(1)) + np.random.uniform() * self.training)  # noqa: NPY002


class Dropping(OwnGradient):
    def forward(self, x):
        return self.head(functional.dropout(self.first(x.flatten(1)), 0.3, self.training))


class MeanOfAll(nn.Module):
    """Padding counts in its mean, so it must keep it."""

    def __init__(self, vocabulary_size, num_classes):
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, num_classes)

    def forward(self, tokens):
        return self.words(tokens).mean(dim=1)


class Padded(MeanOfAll):
    """Padding counts in its mean, and its row must not train."""

    def __init__(self, vocabulary_size, num_classes):
        super().__init__(vocabulary_size, num_classes)
        self.words.padding_idx = 0


class Peeking(Tutorial):
    """A ReLU's result is first read without a gradient."""

    def forward(self, x):
        x = functional.relu(self.conv(x))
        with torch.no_grad():
            top = x.amax()
        return self.fc(functional.avg_pool2d(x / top, 2).flatten(1))


class Recurrent(nn.Module):
    def __init__(self, vocabulary_size, num_classes):
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, 6)
        self.lstm = nn.LSTM(6, num_classes, batch_first=True)

    def forward(self, tokens):
        return self.lstm(self.words(tokens))[0][:, -1]


def transformer_without_dropout(shape, num_classes, vocabulary_size):
    from tgl_flower.training.models.text import Transformer

    model = Transformer(shape, num_classes, vocabulary_size)
    for layer in model.layers:
        layer.dropout.p = layer.dropout1.p = layer.dropout2.p = layer.self_attn.dropout = 0.0
    return model
