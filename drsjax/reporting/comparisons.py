"""Sorts variants into comparisons. Those in one have the same data and protocol."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from drsjax import settings
from drsjax.store import results
from drsjax.store.migrations import Json
from drsjax.store.results import Results
from drsjax.store.spec import distinctions
from drsjax.store.variants import Variant


class Comparison(NamedTuple):
    """`variants` go by label. `best` has, for each method, the label with the best validation."""

    protocol: Json
    variants: dict[str, Variant]
    best: list[str]

    def runs(self, labels: Iterable[str] | None = None) -> dict[str, Results]:
        chosen = self.variants if labels is None else labels
        return {label: self.variants[label].results for label in chosen}


def _comparison(variants: Sequence[Variant]) -> Comparison:
    """Each is labelled by its method, and by the settings that tell it from the others."""
    distinct = distinctions([variant.spec for variant in variants])

    def order(place: int) -> tuple[str, list[tuple[str, str, object]]]:
        values = [(key, type(v).__name__, v) for key, v in distinct[place].items()]
        return variants[place].spec.method, values

    labelled = {
        settings.label(variants[place].spec.method, distinct[place]): variants[place]
        for place in sorted(range(len(variants)), key=order)
    }
    best: dict[str, str] = {}
    for label in sorted(labelled, key=lambda k: results.merit(labelled[k].results), reverse=True):
        best.setdefault(labelled[label].spec.method, label)
    return Comparison(variants[0].spec.protocol(), labelled, list(best.values()))


def build(variants: Sequence[Variant]) -> list[Comparison]:
    groups: dict[str, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(json.dumps(variant.spec.protocol(), sort_keys=True), []).append(variant)
    return list(map(_comparison, groups.values()))


def paired_differences(first: Results, second: Results, key: str) -> np.ndarray:
    """The first's `key` less the second's, on each seed that both finished."""
    shared = np.intersect1d(
        *(np.array(run["seeds"])[results.sound(run)] for run in (first, second))
    )
    a, b = (results.array(run[key])[np.isin(run["seeds"], shared)] for run in (first, second))
    return a - b
