"""Named arrays, the one flat vector that they travel as, and their place in a message."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PlainSerializer, PlainValidator

Array = NDArray[Any]
Arrays = dict[str, Array]
Layout = dict[str, tuple[NonNegativeInt, ...]]
"""The name and shape of each array in a flat vector, in order."""


def size_of(layout: Layout) -> int:
    return sum(math.prod(shape) for shape in layout.values())


def zeros(layout: Layout) -> Arrays:
    return {name: np.zeros(shape) for name, shape in layout.items()}


def flatten(arrays: Mapping[str, Array], layout: Layout) -> Array:
    parts = [np.reshape(arrays[name], math.prod(layout[name])) for name in layout]
    return np.concatenate(parts or [np.empty(0)])


def unflatten(vector: Array, layout: Layout) -> Arrays:
    """Views into `vector`."""
    ends = np.cumsum([math.prod(shape) for shape in layout.values()])
    parts = np.split(vector, ends[:-1]) if layout else []
    return {name: part.reshape(layout[name]) for name, part in zip(layout, parts, strict=True)}


def _codec(dtype: str) -> tuple[PlainValidator, PlainSerializer]:
    def read(value: object) -> Array:
        if not isinstance(value, bytes | np.ndarray):
            raise ValueError("expected a vector")
        vector = np.frombuffer(value, dtype) if isinstance(value, bytes) else value.astype(dtype)
        if vector.ndim != 1 or not np.isfinite(vector).all():
            raise ValueError("expected a flat vector of finite numbers")
        return vector

    return PlainValidator(read), PlainSerializer(lambda vector: vector.tobytes())


_F32, _F64, _U64 = _codec("<f4"), _codec("<f8"), _codec("<u8")
Float32Vector = Annotated[Array, _F32[0], _F32[1]]
Float64Vector = Annotated[Array, _F64[0], _F64[1]]
RingVector = Annotated[Array, _U64[0], _U64[1]]
