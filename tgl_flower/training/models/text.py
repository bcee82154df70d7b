"""Models for texts. Padding has no effect on their outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tgl_flower.training.examples import PADDING


class Transformer(nn.Module):
    """The TGL paper's small Transformer: two encoder layers, and the mean over the tokens."""

    def __init__(self, shape: Sequence[int], num_classes: int, vocabulary_size: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary_size, 128, padding_idx=PADDING)
        self.positions = nn.Parameter(torch.zeros(shape[0], 128))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(128, 4, 512, dropout=0.1, batch_first=True) for _ in range(2)
        )
        self.classifier = nn.Linear(128, num_classes)

    def forward(self, tokens: Tensor) -> Tensor:
        padding = tokens == PADDING
        x = self.tokens(tokens) + self.positions[: tokens.shape[1]]
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=padding)
        present = ~padding.unsqueeze(2)
        return self.classifier.forward((x * present).sum(dim=1) / present.sum(dim=1))


class BagOfWords(nn.Module):
    """A linear model of a text's words, weighted by their rarity and scaled to unit length.

    Tokens are numbered from the most frequent, so by Zipf's law the logarithm of a token's number
    is close to its inverse document frequency. It gives the unknown token no weight.
    """

    def __init__(self, num_classes: int, vocabulary_size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, num_classes, padding_idx=PADDING)
        nn.init.zeros_(self.words.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        rarity = nn.functional.normalize(tokens.clamp(min=1).log(), dim=1)
        weighted: Tensor = self.words(tokens) * rarity.unsqueeze(2)
        return weighted.sum(dim=1)
