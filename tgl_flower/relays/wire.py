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
    def compress(self, model: NDArray[Any], version: int, node: int) -> Compressed:
        """Round a model, in a way that depends only on the seed and on whose it is and when."""
        bits = stream(self.seed, Purpose.ROUNDING, version, node).bit_generator
        pieces: list[tuple[NDArray[Any], Any]] = []
        round_piece = _to_int8 if self.format == "int8" else _to_bf16
        done = 0
        for start, stop in [*self.spans, (len(model), len(model))]:
            if done < start:
                pieces.append((model[done:start].copy(), None))
            values, done = model[start:stop], stop
            pieces += [round_piece(*piece) for piece in _with_noise(values, bits)]
        return Compressed(pieces, model.dtype)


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
                room = part.view(np.uint32) if part.dtype == np.float32 else None
                part[:] = np.left_shift(codes, 16, dtype=np.uint32, out=room).view(np.float32)
            else:
                part[:] = codes
        return model


def _with_noise(
    values: NDArray[Any], bits: np.random.BitGenerator
) -> Iterator[tuple[NDArray[np.float32], NDArray[np.uint16]]]:
    """An array in pieces, each with a uniform number for every value.

    Drawing them all would be half of the work. So later pieces take the first one's, each shifted
    by a draw of its own. Any two are still independent, which is all that the variance depends on.
    """
    first = bits.random_raw((min(len(values), _PIECE) + 3) // 4).view(np.uint16)
    for at in range(0, len(values), _PIECE):
        piece = values[at : at + _PIECE].astype(np.float32, copy=False)
        shift = bits.random_raw() % 2**16 if at else 0
        yield piece, first[: len(piece)] + shift


def _to_bf16(values: NDArray[Any], noise: NDArray[np.uint16]) -> tuple[NDArray[Any], Any]:
    # The lower half carries into the upper one with just the right probability.
    bits = values.view(np.uint32) + noise
    bits >>= 16
    return bits.astype(np.uint16), None


def _to_int8(values: NDArray[Any], noise: NDArray[np.uint16]) -> tuple[NDArray[Any], Any]:
    # The bits of sizes are in the same order as the sizes, and integers are quicker to compare.
    sizes = np.abs(values).view(np.int32)
    largest = np.maximum.reduceat(sizes, np.arange(0, len(values), _SCALED)).view(np.float32)
    scales = np.maximum(largest / 127, _SMALLEST_SCALE)
    steps = values / scales.repeat(_SCALED)[: len(values)]
    steps += noise * np.float32(2**-16)
    return np.floor(steps, out=steps).clip(-127, 127, out=steps).astype(np.int8), scales
