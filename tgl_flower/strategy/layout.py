"""Between a user's named arrays and the one flat vector that relays average."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from tgl_flower.errors import RunError, SettingError
from tgl_flower.relays.wire import Spans
from tgl_flower.vectors import Vector

# Up to here, float32's rounding errors stay far below the half that would change an integer.
_SMALL_INTEGER = 1 << 16
_STATISTICS = "running_mean", "running_var", "moving_mean", "moving_variance"


class UnusableReply(RunError):
    """A leaf's reply that must not enter an average."""


@dataclass(frozen=True)
class Layout:
    """The name, shape and dtype of each array, and the dtype in which they are averaged."""

    arrays: list[tuple[str, list[int], str]]
    dtype: str

    @classmethod
    def of(cls, record: ArrayRecord) -> Self:
        """The layout of a run's initial arrays, if they can be averaged."""
        arrays, dtype, learnable = [], "float32", False
        for name, array in record.items():
            values = _numbers(array)
            if values is None or not np.isfinite(values).all():
                raise SettingError(
                    f"The initial array {name!r} does not hold finite real numbers, so it cannot "
                    "be averaged. Leave it out of the arrays that the leaves exchange."
                )
            arrays.append((name, list(values.shape), values.dtype.name))
            if values.dtype.kind == "f":
                learnable = learnable or values.size > 0
                wide = values.itemsize > 4
            else:
                wide = bool((np.abs(values.astype(np.float64)) > _SMALL_INTEGER).any())
            dtype = "float64" if wide else dtype
        if not learnable:
            raise SettingError(
                "The initial arrays hold no floating-point parameters, so they cannot be averaged. "
                "Pass the model's weights. A model sent as bytes, as XGBoost's is, needs a "
                "strategy of its own."
            )
        return cls(arrays, dtype)

    @property
    def num_bytes(self) -> int:
        """The size of one model on a network."""
        return sum(prod(shape) * np.dtype(dtype).itemsize for _, shape, dtype in self.arrays)

    def buffers(self, named: Collection[str]) -> set[str]:
        """The arrays that are not learnt: those named, integers, and BatchNorm's statistics."""
        names = [name for name, _, _ in self.arrays]
        if unknown := sorted(set(named) - set(names)):
            raise SettingError(
                f"buffers names {unknown[0]!r}, which is not one of the initial arrays. Give a "
                f"list of their names, such as {names[-3:]}."
            )
        found = {*named, *(name for name in names if name.endswith(_STATISTICS))}
        for place, (name, shape, dtype) in enumerate(self.arrays):
            if np.dtype(dtype).kind != "f":
                found.add(name)
                # Among numbered arrays, PyTorch's mean and variance stand before their counter.
                shapes = [its for _, its, _ in self.arrays[max(0, place - 2) : place]]
                if name.isdigit() and not shape and [len(its) for its in shapes] == [1, 1]:
                    found.update(names[place - 2 : place] if shapes[0] == shapes[1] else ())
        return found

    def spans(self, names: Collection[str]) -> Spans:
        """Where these arrays lie in a vector, but for empty ones."""
        stops = accumulate(prod(shape) for _, shape, _ in self.arrays)
        places = zip(self.arrays, pairwise([0, *stops]), strict=True)
        return [span for (name, _, _), span in places if name in names and span[0] < span[1]]

    def pack(self, record: ArrayRecord) -> Vector:
        """A record as a vector, if it is a finite model of this layout."""
        names = [name for name, _, _ in self.arrays]
        if set(record) != set(names):
            # A NumPyClient, or an ArrayRecord made from a list, numbers its arrays.
            if list(record) != [str(place) for place in range(len(names))]:
                odd = sorted(set(record) ^ set(names))
                raise UnusableReply(f"its arrays are not the model's: they differ in {odd[:5]}")
            record = ArrayRecord(dict(zip(names, record.values(), strict=True)))
        vector = np.empty(sum(prod(shape) for _, shape, _ in self.arrays), self.dtype)
        for name, slot, dtype in self._slots(vector):
            values = _numbers(record[name])
            if values is None or values.shape != slot.shape:
                found = "no numbers" if values is None else f"shape {values.shape}"
                raise UnusableReply(f"its array {name!r} has {found}, not shape {slot.shape}")
            with np.errstate(over="ignore"):  # what overflows the model's own dtype is infinite
                slot[...] = values.astype(dtype, copy=False) if dtype.kind == "f" else values
            if not np.isfinite(slot).all():
                raise UnusableReply(f"its array {name!r} holds NaN or infinity")
        return vector

    def unpack(self, vector: Vector) -> ArrayRecord:
        """A vector as a record with the original names, order, shapes and dtypes."""
        record = ArrayRecord()
        for name, slot, dtype in self._slots(vector):
            if dtype.kind != "f":  # such as BatchNorm's step counter
                slot = np.rint(slot, dtype=np.float64)
            if dtype.kind in "iu":
                slot = np.clip(slot, np.iinfo(dtype).min, np.iinfo(dtype).max)
            record[name] = Array(np.asarray(slot, dtype))
        return record

    def _slots(self, vector: Vector) -> Iterator[tuple[str, NDArray[Any], np.dtype[Any]]]:
        start = 0
        for name, shape, dtype in self.arrays:
            yield (
                name,
                vector[start : (start := start + prod(shape))].reshape(shape),
                np.dtype(dtype),
            )


def _numbers(array: Array) -> NDArray[Any] | None:
    """A read-only view of an array's numbers. `Array.numpy()` would copy them."""
    header = BytesIO(array.data)
    try:
        np.lib.format.read_magic(header)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(header)
        values = np.frombuffer(array.data, dtype, prod(shape), header.tell())
    except ValueError:
        return None
    return values.reshape(shape, order="F" if fortran else "C") if dtype.kind in "fiub" else None
