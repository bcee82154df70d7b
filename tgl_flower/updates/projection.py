"""The projection of "Gradient Episodic Memory for Continual Learning" (Lopez-Paz and Ranzato,
2017), which LGA applies to cross-gradients."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tgl_flower.vectors import Vector, library_of

_Floats = NDArray[np.float64]

_BLOCK = 1 << 11  # columns; a block stays in the cache, and BLAS starts no threads for it
_GPU_VALUES = 1 << 26  # in a block
_RANK_TOLERANCE = 1e-12


def project(own: Vector, cross: Sequence[Vector], margin: float = 0.0) -> Vector:
    """The z nearest to g = `own` with G z >= 0, where G has the rows `cross`. All must be finite.

    The dual has a variable for each row: z = g + G^T u, for the u >= margin that minimises ||z||.

    >>> project(np.array([1.0, 1.0]), [np.array([0.0, -2.0])]).round(12).tolist()
    [1.0, 0.0]
    """
    peaks = np.array([float(max(each.max(), -each.min())) for each in (own, *cross)])
    vectors = [own, *(row for row, peak in zip(cross, peaks[1:], strict=True) if peak)]
    if len(vectors) == 1:
        return own
    # Each is scaled to a largest value of 1, so that no square overflows or vanishes.
    peaks = np.append(peaks[0] or 1, peaks[1:][peaks[1:] > 0])
    products: Vector = sum(block @ block.T for _, block in _blocks(vectors, peaks))
    gram = np.array(products.tolist())
    shares, lengths = np.append(peaks[0], margin * peaks[1:]), np.sqrt(gram.diagonal()[1:])
    slack = gram[1:] @ shares / lengths
    if slack.min() < 0:
        shares[1:] += _dual(gram[1:, 1:] / np.outer(lengths, lengths), slack) / lengths
    elif not margin:
        return own
    projected, weights = library_of(own).empty_like(own), _beside(own, shares)
    for columns, block in _blocks(vectors, peaks):
        projected[columns] = weights @ block
    return projected


def _dual(cosines: _Floats, slack: _Floats) -> _Floats:
    """The u >= 0 that minimises u^T K u / 2 + c^T u, as a least-squares problem."""
    from scipy.optimize import nnls  # a slow import, which TGL's relays should not wait for

    # Parallel and opposed rows make K singular, so it has no Cholesky factor.
    values, vectors = np.linalg.eigh(cosines)
    kept = values > _RANK_TOLERANCE * values[-1]
    roots, basis, scale = np.sqrt(values[kept]), vectors[:, kept].T, np.abs(slack).max()
    target = -basis @ (slack / scale) / roots
    return np.asarray(nnls(roots[:, None] * basis, target, maxiter=100 * len(slack))[0] * scale)


def _blocks(vectors: Sequence[Vector], peaks: _Floats) -> Iterator[tuple[slice, Vector]]:
    """The scaled vectors as the rows of a float64 matrix, a few columns at a time."""
    first = vectors[0]
    library, scales = library_of(first), _beside(first, peaks[:, None])
    width = _BLOCK if library is np else _GPU_VALUES // len(vectors)
    for start in range(0, len(first), width):
        columns = slice(start, start + width)
        joined = library.concatenate([each[columns] for each in vectors])
        block = library.asarray(joined, dtype=library.float64).reshape(len(vectors), -1)
        block /= scales
        yield columns, block


def _beside(vector: Vector, values: _Floats) -> Vector:
    return library_of(vector).asarray(values, device=vector.device)
