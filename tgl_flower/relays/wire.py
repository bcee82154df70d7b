"""Models in the compressed form in which they travel.

Rounding is stochastic, so a value is right on average however small its last change was. A
compressed model stands alone: it is never a difference from one that the receiver may lack.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tgl_flower.randomness import Purpose, stream

FORMATS = {"fp32": 4, "bf16": 2, "int8": 1}  # bytes for each value

Spans = list[tuple[int, int]]  # the start and stop of some arrays in a vector

_SCALED = 128  # int8 values that share a scale. They never span two arrays.
_PIECE = 512 * _SCALED  # values whose temporaries fit in the cache
_SMALLEST_SCALE = np.finfo(np.float32).tiny


@dataclass(frozen=True)
class Wire:
    """How a run's models are compressed. Whatever lies outside `spans` travels as it is."""

    format: str
    spans: Spans
    seed: int

    @property
    def num_bytes(self) -> int:
        """The size of what lies inside `spans`, once compressed."""
        sizes = [stop - start for start, stop in self.spans]
        scales = sum(-(-size // _SCALED) for size in sizes) if self.format == "int8" else 0
        return FORMATS[self.format] * sum(sizes) + 4 * scales

    @np.errstate(over="ignore", invalid="ignore")  # what is not finite stays so
    def compress(self, model: NDArray[Any], version: int, node: int) -> "Compressed":
        """Round a model, in a way that depends only on the seed and on whose it is and when."""
        bits = stream(self.seed, Purpose.ROUNDING, version, node).bit_generator
        pieces: list[tuple[NDArray[Any], Any]] = []
        round_piece = _to_int8 if self.format == "int8" else _to_bf16
        for start, stop, exact in self._pieces(len(model)):
            if exact:
                pieces.append((model[start:stop].copy(), None))
            else:
                noise = bits.random_raw((stop - start + 3) // 4).view(np.uint16)[: stop - start]
                pieces.append(round_piece(model[start:stop].astype(np.float32, copy=False), noise))
        return Compressed(pieces, model.dtype)

    def _pieces(self, size: int) -> Iterator[tuple[int, int, bool]]:
        done = 0
        for start, stop in [*self.spans, (size, size)]:
            if done < start:
                yield done, start, True
            yield from ((at, min(at + _PIECE, stop), False) for at in range(start, stop, _PIECE))
            done = stop


@dataclass(frozen=True)
class Compressed:
    """A model in pieces: values as they were, the upper halves of floats, or int8 with scales."""

    pieces: list[tuple[NDArray[Any], NDArray[np.float32] | None]]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        """Its size."""
        return sum(part.nbytes for piece in self.pieces for part in piece if part is not None)

    @np.errstate(invalid="ignore")
    def expanded(self) -> NDArray[Any]:
        """The model as a vector, which can be summed."""
        model, start = np.empty(sum(len(codes) for codes, _ in self.pieces), self.dtype), 0
        for codes, scales in self.pieces:
            part = model[start : (start := start + len(codes))]
            if scales is not None:
                np.multiply(codes, scales.repeat(_SCALED)[: len(codes)], out=part)
            elif codes.dtype == np.uint16:
                part[:] = np.left_shift(codes, 16, dtype=np.uint32).view(np.float32)
            else:
                part[:] = codes
        return model


def _to_bf16(values: NDArray[Any], noise: NDArray[np.uint16]) -> tuple[NDArray[Any], Any]:
    # The lower half carries into the upper one with just the right probability.
    bits = values.view(np.uint32) + noise
    bits >>= 16
    return bits.astype(np.uint16), None


def _to_int8(values: NDArray[Any], noise: NDArray[np.uint16]) -> tuple[NDArray[Any], Any]:
    largest = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), _SCALED))
    scales = np.maximum(largest / 127, _SMALLEST_SCALE)
    steps = values / scales.repeat(_SCALED)[: len(values)]
    steps += noise * np.float32(2**-16)
    return np.floor(steps, out=steps).clip(-127, 127, out=steps).astype(np.int8), scales
