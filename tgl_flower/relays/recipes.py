"""Recipes: models that are not stored, but written down as weighted means of stored ones."""

import os
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tgl_flower.relays.sums import weighted_mean
from tgl_flower.vectors import Vector, blocks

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
    """Build the model that a recipe describes."""
    return _build(stored, recipe, _room_for(recipe, stored))


def blend_all(recipes: Collection[Recipe], stored: Mapping[Key, Vector]) -> list[Vector]:
    """Each recipe's model. Large ones are built on several cores."""
    # Taken in this thread: glibc gives each thread a heap, which would keep a round's models.
    rooms = [_room_for(recipe, stored) for recipe in recipes]
    if all(room is None for room in rooms):
        return [_build(stored, recipe, room=None) for recipe in recipes]
    with ThreadPoolExecutor(min(_MAX_THREADS, os.process_cpu_count() or 1)) as pool:
        return list(pool.map(partial(_build, stored), recipes, rooms))


def _room_for(recipe: Recipe, stored: Mapping[Key, Vector]) -> Vector:
    """An empty vector, if the model is large enough to be summed piece by piece."""
    first = stored[recipe[0][0]]
    large = isinstance(first, np.ndarray) and len(first) > 2 * _PIECE
    return np.empty_like(first) if large and len(recipe) > 1 else None


def _build(stored: Mapping[Key, Vector], recipe: Recipe, room: Vector) -> Vector:
    if room is None:
        return weighted_mean((stored[key], weight) for key, weight in recipe)
    for piece in blocks(room, _PIECE):
        room[piece] = weighted_mean((stored[key][piece], weight) for key, weight in recipe)
    return room
