"""Texts as tokens, cut by the rules of torchtext's basic English tokeniser, as in the paper."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tgl_flower.data.memory import require_memory
from tgl_flower.training.examples import PADDING

UNKNOWN = 1
RESERVED = ("[PAD]", "[UNK]")  # in capitals, which no word keeps
MOST_TOKENS = 512
MOST_WORDS = 200_000
WORD = re.compile(r"['.,()!?]|[^'.,()!?;:\s]+")


@dataclass(frozen=True)
class Texts:
    """The columns that make a text, its length in tokens, and the word of each token."""

    columns: tuple[str, ...]
    length: int
    vocabulary: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input."""
        return (self.length,)

    @classmethod
    def fit(cls, columns: Sequence[str], train: Sequence[str]) -> Self:
        """The training set's words, commonest first, and the length of its longest text."""
        counts: Counter[str] = Counter()
        length = 1
        for each in map(words, train):
            counts.update(each)
            length = max(length, len(each))
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        return cls(tuple(columns), length, (*RESERVED, *ranked)[:MOST_WORDS])

    def encode(self, texts: Sequence[str]) -> NDArray[np.int32]:
        """Tokens and then padding. A text without a word is one unknown token."""
        require_memory(4 * len(texts) * self.length, f"{len(texts):,} texts", "Use fewer rows.")
        rows, known = np.full((len(texts), self.length), PADDING, np.int32), self._tokens
        for row, text in zip(rows, texts, strict=True):
            tokens = [known.get(word, UNKNOWN) for word in words(text)[: self.length]] or [UNKNOWN]
            row[: len(tokens)] = tokens
        return rows

    @cached_property
    def _tokens(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.vocabulary)}


def words(text: str) -> list[str]:
    """In lower case. Each of '.,()!? is a word, and quotes, colons and semicolons are dropped."""
    return WORD.findall(text.lower().replace('"', "").replace("<br />", " "))[:MOST_TOKENS]
