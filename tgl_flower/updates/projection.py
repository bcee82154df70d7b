"""The projection of "Gradient Episodic Memory for Continual Learning" (Lopez-Paz and Ranzato,
2017), which LGA applies to cross-gradients."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tgl_flower.updates.algorithm import Gradient

_Floats = NDArray[np.float64]

_BLOCK = 1 << 11  # columns; a block stays in the cache, and BLAS starts no threads for it
_RANK_TOLERANCE = 1e-12


def project(own: Gradient, cross: Sequence[Gradient], margin: float = 0.0) -> Gradient:
    """The z nearest to g = `own` with G z >= 0, where G has the rows `cross`. All must be finite.

    The dual has a variable for each row: z = g + G^T u, for the u >= margin that minimises ||z||.

    >>> project(np.array([1.0, 1.0]), [np.array([0.0, -2.0])]).round(12).tolist()
    [1.0, 0.0]
    """
    peaks = np.array([max(each.max(), -each.min()) for each in (own, *cross)], np.float64)
    vectors = [own, *(row for row, peak in zip(cross, peaks[1:], strict=True) if peak)]
    if len(vectors) == 1:
        return own
    # Each is scaled to a largest value of 1, so that no square overflows or vanishes.
    peaks = np.append(peaks[0] or 1, peaks[1:][peaks[1:] > 0])
    gram = np.zeros((len(vectors), len(vectors)))
    for _, block in _blocks(vectors, peaks):
        gram += block @ block.T
    shares, lengths = np.append(peaks[0], margin * peaks[1:]), np.sqrt(gram.diagonal()[1:])
    slack = gram[1:] @ shares / lengths
    if slack.min() < 0:
        shares[1:] += _dual(gram[1:, 1:] / np.outer(lengths, lengths), slack) / lengths
    elif not margin:
        return own
    projected = np.empty_like(own)
    for columns, block in _blocks(vectors, peaks):
        projected[columns] = shares @ block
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


def _blocks(vectors: Sequence[Gradient], peaks: _Floats) -> Iterator[tuple[slice, _Floats]]:
    """The scaled vectors as the rows of a float64 matrix, a few columns at a time."""
    for start in range(0, len(vectors[0]), _BLOCK):
        columns = slice(start, start + _BLOCK)
        block = np.array([each[columns] for each in vectors], np.float64)
        block /= peaks[:, None]
        yield columns, block
