"""Recipes: models that are not stored, but written down as weighted means of stored ones."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tgl_flower.relays.sums import WeightedSum
from tgl_flower.relays.vectors import Vector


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
    total = WeightedSum()
    for key, weight in recipe:
        total.add(stored[key], weight)
    return total.mean()
