"""Recipes: models that are not stored, but written down as weighted means of stored ones."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tgl_flower.relays.sums import weighted_mean
from tgl_flower.relays.vectors import Vector, blocks

_PIECE = 1 << 18  # values: a sum of this size stays in the cache, and outweighs a thread's switch
_MAX_THREADS = 8  # summing is bound by the memory, not by the cores


class Key(NamedTuple):
    """The name of a stored model. Each stage of each round makes a new version."""

    version: int
    relay: int


Recipe = tuple[tuple[Key, float], ...]

START = Key(version=0, relay=0)


def recipe_of(terms: Iterable[tuple[Key, float]]) -> Recipe:
    """The recipe of a weighted mean, in one form, so that equal recipes compare equal."""
    ordered = sorted(terms)
    total = sum(weight for _, weight in ordered)
    return tuple((key, weight / total) for key, weight in ordered)


def recipe_from(terms: Iterable[Any]) -> Recipe:
    """A recipe that JSON has turned into lists."""
    return tuple((Key(*key), weight) for key, weight in terms)


def keys_of(recipes: Iterable[Recipe]) -> set[Key]:
    """The stored models that these recipes need."""
    return {key for recipe in recipes for key, _ in recipe}


def blend(recipe: Recipe, stored: Mapping[Key, Vector]) -> Vector:
    """Build the model that a recipe describes. A large one is summed piece by piece."""
    terms = [(stored[key], weight) for key, weight in recipe]
    if len(terms) == 1 or not _is_large(first := terms[0][0]):
        return weighted_mean(terms)
    mean = np.empty_like(first)
    for piece in blocks(mean, _PIECE):
        mean[piece] = weighted_mean((model[piece], weight) for model, weight in terms)
    return mean


def blend_all(recipes: Iterable[Recipe], stored: Mapping[Key, Vector]) -> list[Vector]:
    """Each recipe's model. Large ones are built on several cores."""
    if not any(map(_is_large, stored.values())):
        return [blend(recipe, stored) for recipe in recipes]
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(lambda recipe: blend(recipe, stored), recipes))


def _is_large(model: Vector) -> bool:
    return isinstance(model, np.ndarray) and len(model) > 2 * _PIECE
