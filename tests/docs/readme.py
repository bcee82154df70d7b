"""The table that the README shows under `make run`."""

import re

import pytest

from tests.docs.pages import examples_of

[README_TABLE] = (example for example in examples_of("README.md") if example.kind == "table")


def assert_ends_as_the_readme_shows(output):
    ours, shown = _rows_of(output), _rows_of(README_TABLE.text)
    assert len(shown) == README_TABLE.text.count("protocol=")
    # Another CPU rounds in another way, which can move a few of the test samples.
    assert ours == {k: (pytest.approx(scores, abs=1), *x) for k, (scores, *x) in shown.items()}


def _rows_of(table):
    """Each run's accuracies, and its edges and bytes."""
    rows = re.findall(r"(protocol=\w+) +([\d.]+)% +([\d.]+)% +([\d.]+)% +(\S+) +(\S+ \w+)", table)
    return {name: ([*map(float, scores)], edges, sent) for name, *scores, edges, sent in rows}
